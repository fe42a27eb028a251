"""The identity loss: how far the target is from calling each image its intended class."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.datasets.augment import Warp
from mi_lib.inversion.statistics import Moments
from mi_lib.inversion.target import Target


def identity_loss(
    target: Target,
    images: Tensor,
    labels: Tensor,
    rng: torch.Generator,
    view: Warp | None = None,
    *,
    view_share: float = 1.0,
    average_probabilities: bool = False,
    logit_weight: float = 0.0,
    measure: bool = False,
) -> tuple[Tensor, Moments | None]:
    """−log p(y | x) for each image, and the clean view's statistics if `measure` is set.

    A random `view_share` of the images is also shown through `view`. Their two losses are
    averaged, or with `average_probabilities` their two probabilities, as in eq. 17.
    `logit_weight` rewards the class's logit, which goes on pulling after p(y | x) saturates.
    """

    def loss(logits: Tensor, wanted: Tensor) -> Tensor:
        lead = logits.gather(1, wanted[:, None])[:, 0] - logits.mean(dim=1)
        return F.cross_entropy(logits, wanted, reduction="none") - logit_weight * lead

    logits, moments = target.observe(images, measure)
    losses = loss(logits, labels)
    if view is None or view_share == 0:
        return losses, moments
    rows = torch.randperm(len(images), generator=rng)[: math.ceil(view_share * len(images))]
    rows = rows.to(images.device)
    clean, viewed = losses[rows], loss(target(view(images[rows], rng)), labels[rows])
    if average_probabilities:
        return losses.index_put((rows,), math.log(2) - torch.logaddexp(-clean, -viewed)), moments
    return losses.index_put((rows,), (clean + viewed) / 2), moments
