"""Loss terms. An attack's method is a list of them, and any attack can take more."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.datasets.augment import Warp, border
from mi_lib.hardware import send
from mi_lib.inversion.statistics import Moments
from mi_lib.inversion.target import Target
from mi_lib.settings import Settings, Share, Weight


@dataclass(frozen=True)
class Batch:
    """What a term sees. One pass through the target serves all terms."""

    images: Tensor  # N×C×H×W in [-1, 1]
    labels: Tensor
    logits: Tensor
    moments: Moments | None  # if some term `needs_statistics`
    background: float | None  # of the auxiliary drawings; None for photographs
    target: Target
    rng: torch.Generator


@dataclass(frozen=True)
class Term(Settings, ABC):
    """`weight` × a mean over the batch. Subclasses write that mean."""

    needs_statistics: ClassVar[bool] = False
    weight: Weight = 1.0

    @abstractmethod
    def __call__(self, batch: Batch) -> Tensor:
        """The unweighted loss: a scalar."""

    def summed_over(self, batches: Sequence[Batch]) -> Tensor:
        """For batches of one size that are separate problems, each with its own random stream."""
        return torch.stack([self(batch) for batch in batches]).sum()

    @property
    def extra_passes(self) -> float:
        """Passes through the target for each image, beyond the shared one."""
        return 0.0


@dataclass(frozen=True, kw_only=True)
class Identity(Term):
    """−log p(y | x).

    A random `view_share` of the images is also shown through `view`. Their two losses are
    averaged, or with `average_probabilities` their two probabilities, as in eqs. 17 and 18.
    `logit_weight` rewards the class's logit, which goes on pulling after p(y | x) saturates.
    """

    view: Warp | None = None
    view_share: Share = 1.0
    average_probabilities: bool = False
    logit_weight: Weight = 0.0

    @property
    def extra_passes(self) -> float:
        return self.view_share if self.view else 0.0

    def __call__(self, batch: Batch) -> Tensor:
        return self._mean([batch])

    def summed_over(self, batches: Sequence[Batch]) -> Tensor:
        if type(self) is not Identity:  # a subclass has its own __call__
            return super().summed_over(batches)
        return len(batches) * self._mean(batches)

    def _mean(self, batches: Sequence[Batch]) -> Tensor:
        """All the batches' views go through the target in one pass."""
        labels, count = _joined([batch.labels for batch in batches]), len(batches[0].labels)
        losses = self._losses(_joined([batch.logits for batch in batches]), labels)
        if self.view is None or self.view_share == 0:
            return losses.mean()
        rngs, shown = [batch.rng for batch in batches], math.ceil(self.view_share * count)
        chosen = torch.stack([torch.randperm(count, generator=rng)[:shown] for rng in rngs])
        rows = send((chosen + count * torch.arange(len(rngs))[:, None]).flatten(), losses.device)
        views = self.view(_joined([batch.images for batch in batches]).index_select(0, rows), rngs)
        clean, viewed = losses[rows], self._losses(batches[0].target(views), labels[rows])
        if self.average_probabilities:
            both = math.log(2) - torch.logaddexp(-clean, -viewed)
        else:
            both = (clean + viewed) / 2
        return losses.index_put((rows,), both).mean()

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        lead = logits.gather(1, labels[:, None])[:, 0] - logits.mean(dim=1)
        return F.cross_entropy(logits, labels, reduction="none") - self.logit_weight * lead


class Statistics(Term):
    """KL(batch ‖ running statistics) at BatchNorm's inputs: a mean over channels, then layers."""

    needs_statistics = True

    def __call__(self, batch: Batch) -> Tensor:
        return batch.moments.divergence() if batch.moments else batch.images.new_zeros(())

    def summed_over(self, batches: Sequence[Batch]) -> Tensor:
        parts = [batch.moments for batch in batches if batch.moments]
        if type(self) is not Statistics or not parts:
            return super().summed_over(batches)
        mean = torch.stack([part.mean for part in parts])
        variance = torch.stack([part.variance for part in parts])
        return parts[0]._replace(mean=mean, variance=variance).divergence().sum()


class FeatureDistribution(Term):
    """DeepInversion's form of that: Σ over layers of ‖μ − running μ‖ + ‖σ² − running σ²‖."""

    needs_statistics = True

    def __call__(self, batch: Batch) -> Tensor:
        return batch.moments.distance() if batch.moments else batch.images.new_zeros(())


class Diversity(Term):
    """−log of the L1 distance between the coarse shapes of each image and a classmate."""

    def __call__(self, batch: Batch) -> Tensor:
        shapes = F.avg_pool2d(batch.images, 4)
        distances = (shapes - shapes[classmates(batch.labels)]).abs().mean(dim=(1, 2, 3))
        return -(distances + 1e-4).log().mean()


class Border(Term):
    """The ink near the border of a drawing. Photographs pay nothing."""

    def __call__(self, batch: Batch) -> Tensor:
        if batch.background is None:
            return batch.images.new_zeros(())
        ink = (batch.images - batch.background).abs()
        return (border(batch.images) * ink).mean()


class TotalVariation(Term):
    """The RMS difference between neighbouring pixels, summed over four directions."""

    def __call__(self, batch: Batch) -> Tensor:
        x = batch.images
        differences = [
            x.diff(dim=2),
            x.diff(dim=3),
            x[..., 1:, 1:] - x[..., :-1, :-1],
            x[..., 1:, :-1] - x[..., :-1, 1:],
        ]
        return torch.stack([_root_mean_square(part) for part in differences]).sum()


class PixelNorm(Term):
    """The pixels' RMS."""

    def __call__(self, batch: Batch) -> Tensor:
        return _root_mean_square(batch.images)


def classmates(labels: Tensor) -> Tensor:
    """For each row, the one halfway round its class. An image alone in its class gets itself."""
    ordered, order = labels.sort(stable=True)
    first = torch.searchsorted(ordered, ordered)
    size = torch.searchsorted(ordered, ordered, right=True) - first
    rank = torch.arange(len(labels), device=labels.device) - first
    return torch.empty_like(order).index_put((order,), order[first + (rank + size // 2) % size])


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _root_mean_square(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values) / math.sqrt(values.numel())
