"""Whether a faster form of a model serves an attack as well as the plain model does."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.hardware import random_stream

Model = Callable[[Tensor], Tensor]  # images in [-1, 1] to logits

ASCENT_STEPS, ASCENT_RMS = 4, 0.01  # about one grey level a step
LEAST_GAIN = 0.75  # of the plain model's own ascent; a useless gradient gains about 0
MOST_LOGIT_ERROR = 0.1  # when gradients differ, whatever the tolerance


class PlainAnswers:
    """What the plain model says of a probe batch, for faster forms to be held against."""

    def __init__(self, plain: Model, probe: Tensor, classes: int) -> None:
        self._plain, self._probe = plain, probe
        direction = torch.randn(len(probe), classes, generator=random_stream(1))
        self._direction = direction.to(probe.device)
        self._logits, self._gradient = self.answer(plain, probe)

    def answer(self, model: Model, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits less any offset, and their gradient along a fixed random direction."""
        images = images.clone().requires_grad_()
        logits = _centred(model(images))
        (gradient,) = torch.autograd.grad(logits, images, self._direction)
        return logits.detach(), gradient

    def are_matched_by(self, model: Model, tolerance: float) -> bool:
        """The logits must agree. The gradient must agree too, or else do its job.

        A deep ReLU network's gradient is chaotic: rounding flips a few gates, and moves it by
        most of its length. So one that differs is followed, and the plain model says how far up
        it led.
        """
        logits, gradient = self.answer(model, self._probe)
        if _within(logits, self._logits, tolerance) and _within(
            gradient, self._gradient, tolerance
        ):
            return True
        return (
            _within(logits, self._logits, min(tolerance, MOST_LOGIT_ERROR))
            and self._gain(model, gradient) >= LEAST_GAIN * self._plain_gain > 0
        )

    @cached_property
    def _plain_gain(self) -> float:
        return self._gain(self._plain, self._gradient)

    def _gain(self, model: Model, first_gradient: Tensor) -> float:
        images = self._probe
        for step in range(ASCENT_STEPS):
            gradient = self.answer(model, images)[1] if step else first_gradient
            unit = F.normalize(gradient.flatten(1), eps=1e-30).view(images.shape)
            images = images + ASCENT_RMS * images[0].numel() ** 0.5 * unit
        with torch.no_grad():
            return float(((_centred(self._plain(images)) - self._logits) * self._direction).sum())


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(dim=1, keepdim=True)


def _within(value: Tensor, plain: Tensor, tolerance: float) -> bool:
    return bool((value - plain).norm() <= tolerance * plain.norm())
