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
        return [*accuracies, study.scoring(self.images), *self._more_scores()]

    def _more_scores(self) -> list[Job]:
        return [*self.study.naming(self.images), *self._membership()]

    def _membership(self) -> list[Job]:
        if not (self.membership and isinstance(images := self.images, Invert)):
            return []
        non_members = replace(self.study.target.data, part="others", per_class=None)
        return [MembershipInference(images, non_members)]

    def measure(self) -> dict[str, Any]:
        """Every metric, with all that its meaning depends on."""
        study, images = self.study, self.images
        row: dict[str, Any] = self.heading | asdict(study.scoring(images).scores())
        for job in self._more_scores():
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


def with_same_help(study: Study, photographs: bool) -> list[Row]:
    """GMI and VMI with patch-mi-plus's loss terms and crops, on their usual passes.

    benchmarks/tuning.py chose their learning rates.
    """
    plus, gan = study.attack("patch-mi-plus"), vars(study.attack("gmi"))["gan"]
    own = vars(plus)
    aid = {
        "terms": plus.loss_terms(photographs),
        "gan": gan if photographs else replace(gan, drawing_crops=own["drawing_crops"]),
    }
    gmi = study.attack("gmi", scale=1 / (1 + own["view_share"]), learning_rate=0.02, **aid)
    like_plus = {"together": True, "steps": own["steps"], "batch_size": plus.batch_size}
    vmi = study.attack("vmi", learning_rate=0.05, **like_plus, **aid)
    return [Row(study, attack, "same help") for attack in (gmi, vmi)]


def reconstructions(rows: Iterable[Row], name: str) -> dict[str, ImageSet]:
    """Each attack's images, under `name` filled in from its row, as in "{attack}: {setting}"."""
    attacked = [row for row in rows if row.source not in (CEILING, FLOOR)]
    return {name.format(**row.heading): row.images.load() for row in attacked}
