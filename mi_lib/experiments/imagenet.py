"""Inverting published ImageNet classifiers. With no private images, other classifiers judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mi_lib import metrics
from mi_lib.checkpoint import Checkpoint
from mi_lib.experiments.given_model import ImageNetModel
from mi_lib.experiments.jobs import Invert, class_logits
from mi_lib.metrics.colour import colour_statistics
from mi_lib.store import Job, Result

CLASSES, TUNING_CLASSES = 1000, 100


def random_classes(count: int, tuning: bool = False) -> tuple[int, ...]:
    """A fixed random sample. Settings are chosen on `tuning` classes, which no table shows."""
    order = np.random.default_rng(2024).permutation(CLASSES)
    pool = order[:TUNING_CLASSES] if tuning else order[TUNING_CLASSES:]
    return tuple(sorted(pool[:count].tolist()))


def class_names(labels: Sequence[int]) -> list[str]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return [info.index_to_description(int(label)).split(",")[0] for label in labels]


@dataclass(frozen=True, repr=False)
class JudgeOnImageNet(Job):
    """How often other ImageNet classifiers see the intended class, out of all 1,000."""

    attack: Invert
    judges: tuple[ImageNetModel, ...]

    def __repr__(self) -> str:
        return f"{self.attack.attack.name} against {self.attack.target.name}"

    def compute(self, checkpoint: Checkpoint) -> Result:
        images = self.attack.load()
        scores = {
            judge.name: metrics.accuracies(class_logits(judge, images), images.labels)
            for judge in self.judges
        }
        return Result({}, {"scores": scores})

    def measure(self) -> list[dict[str, Any]]:
        """A table row for each judge."""
        job, images = self.attack, self.attack.load()
        attacked = job.result().info
        heading = {"target": job.target.name, "aux": job.aux.title, "attack": job.attack.name}
        context = {key: attacked[key] for key in ("passes", "seconds", "hardware")}
        return [
            heading | {"judge": judge, "n": len(images), **scores}
            | colour_statistics(images.images) | context | {"seed": job.seed}
            for judge, scores in self.result().info["scores"].items()
        ]  # fmt: skip
