"""`Row`: a line of a table that is yet to be measured. Notebooks define their tables with it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from mi_lib.datasets import ImageSet
from mi_lib.experiments.jobs import Images, Invert, MembershipInference
from mi_lib.experiments.study import CEILING, FLOOR, Study
from mi_lib.inversion import Attack
from mi_lib.metrics.extractors import PRETRAINED
from mi_lib.store import Job


@dataclass(frozen=True)
class Row:
    """A value, so that its jobs can be listed or sent elsewhere before any of them runs."""

    study: Study
    source: str | Attack  # an attack, or CEILING or FLOOR
    setting: str = "default"
    membership: bool = False  # infer it too, for a target trained on its data's "members"

    @property
    def images(self) -> Images:
        return self.study.images(self.source)

    @property
    def heading(self) -> dict[str, str]:
        study, images = self.study, self.images
        dataset = study.evaluator.data.title
        if study.classes:
            names = study.evaluator.data.load().class_names
            dataset += f": {', '.join(names[label] for label in study.classes)}"
        return {
            "dataset": dataset,
            "aux": study.aux.title,
            "target": study.target.name,
            "attack": images.attack.name if isinstance(images, Invert) else str(self.source),
            "setting": self.setting,
        }

    def jobs(self) -> list[Job]:
        study = self.study
        accuracies = map(study.held_out, (study.target, study.evaluator))
        return [*accuracies, study.scoring(self.images), *self._membership()]

    def _membership(self) -> list[Job]:
        if not (self.membership and isinstance(images := self.images, Invert)):
            return []
        non_members = replace(self.study.target.data, part="others", per_class=None)
        return [MembershipInference(images, non_members)]

    def measure(self) -> dict[str, Any]:
        """Every metric, with all that its meaning depends on."""
        study, images = self.study, self.images
        row: dict[str, Any] = self.heading | asdict(study.scoring(images).scores())
        for job in self._membership():
            row |= job.result().info["scores"]
        attacked = images.result().info if isinstance(images, Invert) else {}
        extractor = PRETRAINED.get(study.features)
        return row | {
            "features": extractor.space if extractor else study.features,
            "evaluator": study.evaluator.name,
            "evaluator_acc": study.accuracy(study.evaluator),
            "target_acc": study.accuracy(study.target),
            "passes": attacked.get("passes", 0),
            "seconds": attacked.get("seconds", 0.0),
            "seed": study.seed,
            "hardware": attacked.get("hardware"),
        }


def and_controls(rows: Iterable[Row]) -> list[Row]:
    """The rows of each choice of data and classes, and after them its ceiling and its floor."""
    groups: dict[object, list[Row]] = {}
    for row in rows:
        study = row.study
        groups.setdefault((study.evaluator, study.classes, study.per_class), []).append(row)
    return [
        row
        for group in groups.values()
        for row in (*group, *(Row(group[0].study, name, "control") for name in (CEILING, FLOOR)))
    ]


def with_controls(
    study: Study, attacks: Iterable[str | Attack] | Mapping[str, str | Attack]
) -> list[Row]:
    """A row for each attack, or for each setting → attack, then the two control rows."""
    if isinstance(attacks, Mapping):
        return and_controls(Row(study, attack, setting) for setting, attack in attacks.items())
    return and_controls(Row(study, attack) for attack in attacks)


def reconstructions(rows: Iterable[Row], name: str) -> dict[str, ImageSet]:
    """Each attack's images, under `name` filled in from its row, as in "{attack}: {setting}"."""
    attacked = [row for row in rows if row.source not in (CEILING, FLOOR)]
    return {name.format(**row.heading): row.images.load() for row in attacked}
