"""A study: one target, its evaluator, the attacker's images and each attack's budget."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mi_lib.datasets import Data, ImageSet
from mi_lib.errors import choose
from mi_lib.experiments.jobs import (
    Features,
    HeldOutAccuracy,
    Images,
    Invert,
    MemberTests,
    Score,
    Unrelated,
)
from mi_lib.inversion import Attack, Reconstructions, make_attack
from mi_lib.metrics.features import INCEPTION
from mi_lib.models import TrainClassifier
from mi_lib.store import Job

CEILING, FLOOR = "held-out real", "auxiliary"


@dataclass(frozen=True, kw_only=True)
class Study:
    target: TrainClassifier
    evaluator: TrainClassifier  # its data is the private set that every score refers to
    aux: Data
    attacks: tuple[Attack, ...]
    per_class: int
    features: Features
    ablation_scale: float = 1.0  # the share of the usual steps that ablations and sweeps get
    seed: int = 0  # of the attacks; the classifiers keep their own

    def seeded(self, seed: int) -> "Study":
        return replace(self, seed=seed)

    def attack(self, attack: str | Attack, scale: float = 1, **settings: Any) -> Attack:
        """The named attack on `scale` times this study's steps, with some settings changed."""
        if isinstance(attack, str):
            attack = choose({known.name: known for known in self.attacks}, attack, "attack")
        if scale != 1:
            settings["steps"] = max(2, round(scale * vars(attack)["steps"]))
        return make_attack(attack, **settings)

    def job(self, attack: str | Attack) -> Invert:
        return Invert(self.target, self.aux, self.attack(attack), self.per_class, self.seed)

    def invert(self, attack: str | Attack) -> Reconstructions:
        """Run an attack, or fetch its stored result."""
        return self.job(attack).reconstructions()

    def held_out(self, classifier: TrainClassifier) -> HeldOutAccuracy:
        return HeldOutAccuracy(classifier, replace(self.evaluator.data, split="test"))

    def accuracy(self, classifier: TrainClassifier) -> float:
        """A classifier's accuracy on the private data's test split."""
        return self.held_out(classifier).result().info["acc1"]

    def private(self, split: str = "train") -> ImageSet:
        """As many real images as an attack draws. Only the metrics ever see these."""
        return self._sample(split).load()

    def controls(self) -> dict[str, ImageSet]:
        """The best and the worst that a row can score: real images, and unrelated ones."""
        return {name: self.images(name).load() for name in (CEILING, FLOOR)}

    def images(self, source: str | Attack) -> Images:
        """What a control or an attack puts before the evaluator."""
        test = self._sample("test")
        if source in (CEILING, FLOOR):
            return test if source == CEILING else Unrelated(self.aux, test)
        return self.job(source)

    def scoring(self, images: Images) -> Score:
        return Score(images, self._sample("train"), self.evaluator, self.features)

    def score(self, images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """Every metric of any images."""
        return self.scoring(ImageSet("judged", images, labels)).result().info["scores"]

    def row(self, attack: str | Attack, setting: str = "default") -> dict[str, Any]:
        """One table row: the attack is run if need be, and scored."""
        return Row(self, attack, setting).measure()

    def _sample(self, split: str) -> Data:
        data, side = self.evaluator.data, self.target.size
        return replace(data, split=split, per_class=self.per_class, side=side)


@dataclass(frozen=True)
class Row:
    """A table row that is yet to be measured, so that its jobs can be listed or sent elsewhere."""

    study: Study
    source: str | Attack  # an attack, or CEILING or FLOOR
    setting: str = "default"
    member_tests: bool = False  # for a target that was trained on its data's "members"

    @property
    def images(self) -> Images:
        return self.study.images(self.source)

    @property
    def heading(self) -> dict[str, str]:
        return {
            "dataset": self.study.evaluator.data.title,
            "aux": self.study.aux.title,
            "target": self.study.target.name,
            "attack": self.source if isinstance(self.source, str) else self.source.name,
            "setting": self.setting,
        }

    def jobs(self) -> list[Job]:
        study = self.study
        return [study.held_out(study.target), study.held_out(study.evaluator), *self._scorings()]

    def _scorings(self) -> list[Job]:
        study, images = self.study, self.images
        if self.member_tests and isinstance(images, Invert):
            others = replace(study.target.data, part="others", per_class=None)
            return [study.scoring(images), MemberTests(images, others)]
        return [study.scoring(images)]

    def measure(self) -> dict[str, Any]:
        """Every metric, with all that its meaning depends on."""
        study, images = self.study, self.images
        row: dict[str, Any] = self.heading
        for job in self._scorings():
            row |= job.result().info["scores"]
        attacked = images.result().info if isinstance(images, Invert) else {}
        return row | {
            "features": INCEPTION if study.features == "inception" else "evaluator",
            "evaluator": study.evaluator.name,
            "evaluator_acc": study.accuracy(study.evaluator),
            "target_acc": study.accuracy(study.target),
            "passes": attacked.get("passes", 0),
            "seconds": attacked.get("seconds", 0.0),
            "seed": study.seed,
            "hardware": attacked.get("hardware"),
        }
