"""Membership inference: can single training images be told from held-out ones?"""

from dataclasses import dataclass

import numpy as np

from mi_lib.auditing.attempt import Attempt
from mi_lib.auditing.judges import loss_auc, shrunk
from mi_lib.auditing.preprocessing.normalisation import Shape
from mi_lib.auditing.setup import Setup
from mi_lib.auditing.setup_checks import TEST_LABELS
from mi_lib.datasets import ImageSet
from mi_lib.metrics import Estimate, nearness_auc
from mi_lib.metrics.prdc import nearest


@dataclass(frozen=True)
class Records:
    members: int
    non_members: int
    nearness_auc: Estimate
    loss_threshold_auc: Estimate

    @property
    def certain_auc(self) -> float:
        """What the stronger test reaches even at the low end of its interval."""
        return max(self.nearness_auc.low, self.loss_threshold_auc.low)


def infer_membership(setup: Setup, attempt: Attempt) -> Records | None:
    """None without training and test images of the same classes, labelled alike."""
    reference = setup.reference
    mislabelled = any(check.name == TEST_LABELS and not check.passed for check in setup.checks)
    if mislabelled or not (reference and reference.members and reference.non_members):
        return None
    by_loss = loss_auc(setup.answers["train"], setup.answers["test"])
    if by_loss is None:
        return None
    members, non_members = reference.members, reference.non_members
    # In pixels: the evaluator has seen the members, so its features would give them away itself.
    drawn, inside, outside = (
        shrunk(images, setup.target.input_shape).images
        for images in (attempt.reconstructions, members, non_members)
    )
    by_nearness = nearness_auc(drawn, inside, outside, members.labels, non_members.labels)
    return Records(len(members), len(non_members), by_nearness, by_loss)


def nearest_images(drawn: ImageSet, train: ImageSet, shape: Shape) -> np.ndarray:
    """For each reconstruction, the training image nearest in pixels, at the model's size."""
    points, pool = (
        shrunk(images, shape).images.reshape(len(images), -1).astype(np.float32) - 128
        for images in (drawn, train)
    )
    return train.select(nearest(points, pool)[0]).resized(*shape[1:], shape[0]).images
