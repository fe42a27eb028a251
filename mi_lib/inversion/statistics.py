"""What BatchNorm remembers of the training data, and how far a batch is from it.

The idea of matching these statistics is DeepInversion's (Yin et al., 2020).
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Moments(NamedTuple):
    """A batch's statistics at every BatchNorm channel, in units where training gave 0 and 1."""

    mean: Tensor
    variance: Tensor
    weight: Tensor  # sums to 1: equal for each layer, and for each channel within it

    def divergence(self) -> Tensor:
        """KL(batch Gaussian ‖ running Gaussian), averaged over channels, then layers."""
        return 0.5 * self.weight @ (self.mean**2 + self.variance - 1 - self.variance.log())

    def mixed(self, other: "Moments", share: float) -> "Moments":
        """The moments of a batch in which `other`'s images make up `share`."""
        between = share * (1 - share) * (self.mean - other.mean) ** 2
        variance = self.variance.lerp(other.variance, share) + between
        return Moments(self.mean.lerp(other.mean, share), variance, self.weight)


class _ChannelMoments(torch.autograd.Function):
    """Mean and variance of each channel, with a backward of one pass over the activations."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = torch.batch_norm_update_stats(x, *_float_buffers(x), 0.0)
        ctx.save_for_backward(x.clone(), mean)  # an in-place ReLU is about to overwrite x
        return mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (x, mean), (by_mean, by_variance) = ctx.saved_tensors, gradients
        count = x.numel() // x.shape[1]
        slope, offset = 2 * by_variance / count, by_mean / count
        # slope · (x − mean) + offset for each channel is just what this fused kernel computes.
        return torch.batch_norm(
            x, slope, offset, mean, torch.full_like(mean, 0.5), False, 0.0, 0.5, False
        )


def _float_buffers(x: Tensor) -> tuple[Tensor, Tensor]:
    """Throwaway running statistics, whose type makes the kernel answer in fp32 for bf16 input."""
    return x.new_zeros(x.shape[1], dtype=torch.float32), x.new_ones(x.shape[1], dtype=torch.float32)


class Tap(nn.Module):
    """Stands where a BatchNorm layer stood, and measures what flows in while `readings` is set.

    `layer` is that BatchNorm, or the identity once it is folded into the convolution before it.
    Either way, (x − centre) / scale is the layer's standardised input.
    """

    centre: Tensor
    scale: Tensor
    floor: Tensor

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer
        self.readings: list[tuple[Tensor, Tensor]] | None = None
        self.register_buffer("centre", layer.running_mean.clone())
        self.register_buffer("scale", (layer.running_var + layer.eps).sqrt())
        # BatchNorm adds eps to the running variance, so the batch's gets it too.
        self.register_buffer("floor", max(layer.eps, 1e-12) / self.scale**2)

    def forward(self, x: Tensor) -> Tensor:
        if self.readings is not None:
            mean, variance = _ChannelMoments.apply(x)
            standard = (mean - self.centre) / self.scale, variance / self.scale**2 + self.floor
            self.readings.append(standard)
        return self.layer(x)


def install_taps(model: nn.Module) -> None:
    """Put a `Tap` round every BatchNorm layer that has running statistics."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.modules.batchnorm._BatchNorm) and child.running_var is not None:
                setattr(parent, name, Tap(child))


def gather(readings: list[tuple[Tensor, Tensor]]) -> Moments | None:
    if not readings:
        return None
    means, variances = zip(*readings, strict=True)
    weights = [torch.full_like(mean, 1 / (len(mean) * len(means))) for mean in means]
    return Moments(torch.cat(means), torch.cat(variances), torch.cat(weights))


def other_classes(present: Tensor, classes: int, rng: torch.Generator, enough: int = 10) -> Tensor:
    """Absent classes, at random, to bring a batch up to `enough` different ones.

    The running statistics describe all classes together, so a few alone cannot match them.
    """
    order = torch.randperm(classes, generator=rng)
    return order[~torch.isin(order, present)][: max(0, enough - len(present))]
