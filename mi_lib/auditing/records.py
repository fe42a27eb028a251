"""Records, apart from classes: can single training images be told from held-out ones?"""

from dataclasses import dataclass

import numpy as np

from mi_lib.auditing.judges import Shape, model_logits, shrunk
from mi_lib.auditing.reference import Reference
from mi_lib.datasets import ImageSet
from mi_lib.inversion import Target
from mi_lib.metrics import Estimate, loss_threshold_auc, nearness_auc
from mi_lib.metrics.prdc import nearest


@dataclass(frozen=True)
class Records:
    members: int
    others: int
    nearness_auc: Estimate
    loss_threshold_auc: Estimate

    @property
    def certain_auc(self) -> float:
        """What the stronger test reaches even at the low end of its interval."""
        return max(self.nearness_auc.low, self.loss_threshold_auc.low)


def measure_records(target: Target, drawn: ImageSet, reference: Reference) -> Records | None:
    members, others = reference.members, reference.others
    if not (members and others and set(members.labels) & set(others.labels)):
        return None
    # In pixels: the evaluator has seen the members, so its features would give them away itself.
    found, inside, outside = (
        shrunk(s, target.input_shape).images for s in (drawn, members, others)
    )
    losses = model_logits(target, members), members.labels, model_logits(target, others)
    return Records(
        len(members),
        len(others),
        nearness_auc(found, inside, outside, members.labels, others.labels),
        loss_threshold_auc(*losses, others.labels),
    )


def nearest_images(drawn: ImageSet, train: ImageSet, shape: Shape) -> np.ndarray:
    """For each reconstruction, the training image nearest in pixels, at the model's size."""
    points, pool = (
        shrunk(images, shape).images.reshape(len(images), -1).astype(np.float32) - 128
        for images in (drawn, train)
    )
    return train.select(nearest(points, pool)[0]).resized(*shape[1:], shape[0]).images
