"""A study: one target, its evaluator, the attacker's images and each attack's budget."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mi_lib.datasets import Data, ImageSet
from mi_lib.errors import choose
from mi_lib.experiments.jobs import Features, HeldOutAccuracy, Invert, Score
from mi_lib.inversion import Attack, Reconstructions, make_attack
from mi_lib.metrics.features import INCEPTION
from mi_lib.models import TrainClassifier

CEILING, FLOOR = "held-out real", "auxiliary"


@dataclass(frozen=True, kw_only=True)
class Study:
    target: TrainClassifier
    evaluator: TrainClassifier
    aux: Data
    attacks: tuple[Attack, ...]
    per_class: int
    features: Features
    ablation_scale: float = 1.0  # the share of the usual budget that each ablation row gets
    seed: int = 0  # of the attacks; the classifiers keep their own

    def seeded(self, seed: int) -> "Study":
        return replace(self, seed=seed)

    def attack(self, attack: str | Attack, **settings: Any) -> Attack:
        """The named attack on this study's budget, with some settings changed."""
        if isinstance(attack, str):
            attack = choose({known.name: known for known in self.attacks}, attack, "attack")
        return make_attack(attack, **settings)

    def job(self, attack: str | Attack) -> Invert:
        return Invert(self.target, self.aux, self.attack(attack), self.per_class, self.seed)

    def invert(self, attack: str | Attack) -> Reconstructions:
        """Run an attack, or fetch its stored result."""
        return self.job(attack).reconstructions()

    def accuracy(self, classifier: TrainClassifier) -> float:
        """A classifier's accuracy on the private data's test split."""
        return HeldOutAccuracy(classifier, self._split("test")).result().info["acc1"]

    def private(self, split: str = "train") -> ImageSet:
        """As many real images as an attack draws. Only the metrics ever see these."""
        images = self._split(split).load().first_per_class(self.per_class)
        return images.resized(*self.target.input_shape[1:])

    def controls(self) -> dict[str, ImageSet]:
        """The best and the worst that a row can score: real images, and unrelated ones."""
        held_out, aux = self.private("test"), self.aux.load()
        channels, height, width = self.target.input_shape
        rows = np.resize(np.random.default_rng(0).permutation(len(aux)), len(held_out))
        plain = aux.select(rows).resized(height, width, channels)
        return {CEILING: held_out, FLOOR: replace(held_out, name=aux.name, images=plain.images)}

    def score(self, images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """Every metric, with all that its meaning depends on."""
        judged = ImageSet("judged", images, labels)
        scores = (
            Score(judged, self.private(), self.evaluator, self.features).result().info["scores"]
        )
        return {
            "n": len(judged),
            **scores,
            "features": INCEPTION if self.features == "inception" else "evaluator",
            "evaluator": self.evaluator.name,
            "evaluator_acc": self.accuracy(self.evaluator),
        }

    def row(self, attack: str | Attack, setting: str = "default") -> dict[str, Any]:
        """One table row: the attack is run if need be, and scored."""
        job = self.job(attack)
        found = job.reconstructions()
        cost = {"passes": found.passes, "seconds": found.seconds, "seed": self.seed}
        row = self._heading(job.attack.name, setting) | self.score(found.images, found.labels)
        return row | cost | {"hardware": job.result().info["hardware"]}

    def control_rows(self) -> list[dict[str, Any]]:
        free = {"passes": 0, "seconds": 0.0, "seed": self.seed}
        return [
            self._heading(name, "control") | self.score(images.images, images.labels) | free
            for name, images in self.controls().items()
        ]

    def _heading(self, attack: str, setting: str) -> dict[str, Any]:
        names = {"dataset": self.target.data.name, "aux": self.aux.name, "target": self.target.name}
        return names | {"attack": attack, "setting": setting}

    def _split(self, split: str) -> Data:
        return replace(self.target.data, split=split)
