"""What BatchNorm remembers of the training data, and how far a batch is from it.

The idea of matching these statistics is DeepInversion's (Yin et al., 2020).
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# What layers call their running statistics, and for a spread the power that makes it a variance.
MEANS = ("running_mean", "moving_mean")
SPREADS = {"running_var": 1, "moving_var": 1, "moving_variance": 1, "running_std": 2}
LayerMoments = tuple[
    Tensor, Tensor, Tensor
]  # one layer's part of the first three fields of `Moments`


class Moments(NamedTuple):
    """A batch's statistics at every BatchNorm channel, in units where training gave 0 and 1."""

    mean: Tensor
    variance: Tensor
    running_variance: Tensor  # what those units are
    channels: tuple[int, ...]  # of each layer

    def divergence(self) -> Tensor:
        """KL(batch Gaussian ‖ running Gaussian), averaged over channels, then layers."""
        layers = len(self.channels)
        weight = torch.cat([self.mean.new_full([n], 1 / (n * layers)) for n in self.channels])
        return 0.5 * weight @ (self.mean**2 + self.variance - 1 - self.variance.log())

    def distance(self) -> Tensor:
        """Σ over layers of ‖μ − running μ‖ + ‖σ² − running σ²‖, in the layers' own units."""
        gaps = self.mean * self.running_variance.sqrt(), (self.variance - 1) * self.running_variance
        return torch.stack([part.norm() for gap in gaps for part in gap.split(self.channels)]).sum()

    def mixed(self, other: "Moments", share: float) -> "Moments":
        """The moments of a batch in which `other`'s images make up `share`."""
        between = share * (1 - share) * (self.mean - other.mean) ** 2
        variance = self.variance.lerp(other.variance, share) + between
        return self._replace(mean=self.mean.lerp(other.mean, share), variance=variance)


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


class BatchNormHook(nn.Module):
    """Stands where a normalising layer stood, and measures what flows in while `readings` is set.

    `layer` is that layer, or the identity once it is folded into the convolution before it.
    Either way, (x − centre) / scale is the layer's standardised input.
    """

    centre: Tensor
    scale: Tensor
    floor: Tensor
    variance: Tensor

    def __init__(self, layer: nn.Module, mean: Tensor, variance: Tensor) -> None:
        super().__init__()
        self.layer = layer
        self.readings: list[LayerMoments] | None = None
        eps = max(getattr(layer, "eps", 1e-5), 1e-12)
        self.register_buffer("centre", mean.clone())
        self.register_buffer("variance", variance + eps)
        self.register_buffer("scale", self.variance.sqrt())
        # BatchNorm adds eps to the running variance, so the batch's gets it too.
        self.register_buffer("floor", eps / self.scale**2)

    def __getattr__(self, name: str) -> Any:
        """A model may read its layer's attributes, such as `num_features`."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
            return getattr(super().__getattr__("layer"), name)

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.readings is not None and len(self.centre) in (x.shape[1], x.shape[-1]):
            mean, variance = self._moments(
                x if x.shape[1] == len(self.centre) else x.movedim(-1, 1)
            )
            standard = (mean - self.centre) / self.scale, variance / self.scale**2 + self.floor
            self.readings.append((*standard, self.variance))
        return self.layer(x, *args, **kwargs)

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.layer, nn.modules.instancenorm._InstanceNorm):  # it averages images' own
            variances, means = torch.var_mean(x.flatten(2).to(torch.float32, copy=True), dim=2)
            return means.mean(dim=0), variances.mean(dim=0)
        return _ChannelMoments.apply(x)


def running_statistics(layer: nn.Module) -> tuple[Tensor, Tensor] | None:
    """The mean and variance that a layer of any class keeps of each channel of its input."""
    if any(True for child in layer.children() for _ in child.parameters()):
        return None  # a whole block, whose statistics are of some value inside it
    held = {name: getattr(layer, name, None) for name in (*MEANS, *SPREADS)}
    tensors = {name: v.detach().flatten() for name, v in held.items() if isinstance(v, Tensor)}
    means = [tensors[name] for name in MEANS if name in tensors]
    variances = [tensors[name] ** power for name, power in SPREADS.items() if name in tensors]
    return (means[0], variances[0]) if means and variances else None


def install_hooks(model: nn.Module) -> None:
    """Put a `BatchNormHook` round every layer that has running statistics."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if statistics := running_statistics(child):
                setattr(parent, name, BatchNormHook(child, *statistics))


def gather(readings: list[LayerMoments]) -> Moments | None:
    if not readings:
        return None
    means, variances, running = (torch.cat(parts) for parts in zip(*readings, strict=True))
    return Moments(means, variances, running, tuple(len(mean) for mean, *_ in readings))
