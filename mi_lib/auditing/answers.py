"""What the audited model itself makes of some images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mi_lib.datasets import ImageSet
from mi_lib.inversion import Target
from mi_lib.inversion.batches import model_logits
from mi_lib.metrics import Estimate, loss_threshold_auc
from mi_lib.metrics.accuracy import mean_share, wilson_interval


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> Estimate:
    """The mean over classes, so that always naming the largest one scores as chance."""
    classes, counts = np.unique(labels, return_counts=True)
    return mean_share([np.mean(predicted[labels == k] == k) for k in classes], counts.tolist())


@dataclass(frozen=True, eq=False)
class Answers:
    """What the audited model makes of some labelled images."""

    logits: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @property
    def accuracy(self) -> Estimate:
        return balanced_accuracy(self.predicted, self.labels)

    @property
    def chance(self) -> float:
        return 1 / len(np.unique(self.labels))

    def rate(self, label: int, output: int) -> Estimate:
        """How often images of the class `label` go to `output`."""
        hits = self.predicted[self.labels == label] == output
        return wilson_interval(hits.mean(), len(hits)) if len(hits) else Estimate(0, 0, 0)


def answers_to(target: Target, images: ImageSet) -> Answers:
    return Answers(model_logits(target, images), images.labels, images.class_names)


def loss_auc(members: Answers, non_members: Answers) -> Estimate | None:
    """None if the two have no class in common."""
    if not np.isin(members.labels, non_members.labels).any():
        return None
    return loss_threshold_auc(
        members.logits, members.labels, non_members.logits, non_members.labels
    )
