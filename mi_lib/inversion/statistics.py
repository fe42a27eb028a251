"""What BatchNorm remembers of the training data, and how far a batch is from it.

The idea of matching these statistics is DeepInversion's (Yin et al., 2020).
"""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

# What layers call their running statistics, and for a spread the power that makes it a variance.
MEANS = ("running_mean", "moving_mean")
SPREADS = {"running_var": 1, "moving_var": 1, "moving_variance": 1, "running_std": 2}


class Moments(NamedTuple):
    """A batch's statistics at every BatchNorm channel, in units where training gave 0 and 1."""

    mean: Tensor
    variance: Tensor
    running_variance: Tensor  # what those units are
    channels: tuple[int, ...]  # of each layer

    def divergence(self) -> Tensor:
        """KL(batch Gaussian ‖ running Gaussian), averaged over channels, then layers."""
        _, weight = _layers(self.channels, self.mean.device)
        return (self.mean**2 + self.variance - 1 - self.variance.log()) @ (0.5 * weight)

    def distance(self) -> Tensor:
        """Σ over layers of ‖μ − running μ‖ + ‖σ² − running σ²‖, in the layers' own units."""
        gaps = self.mean * self.running_variance.sqrt(), (self.variance - 1) * self.running_variance
        by_layer, _ = _layers(self.channels, self.mean.device)
        return F.pad(torch.stack(gaps), [0, 1])[:, by_layer].norm(dim=2).sum()

    def mixed(self, other: Moments, share: Tensor | float) -> Moments:
        """The moments of a batch in which `other`'s images make up `share`."""
        between = share * (1 - share) * (self.mean - other.mean) ** 2
        variance = self.variance.lerp(other.variance, share) + between
        return self._replace(mean=self.mean.lerp(other.mean, share), variance=variance)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _layers(channels: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each layer's channel numbers, padded with one past the last, and each channel's weight."""
    numbers = torch.arange(sum(channels)).split(channels)
    by_layer = nn.utils.rnn.pad_sequence(list(numbers), True, sum(channels))
    weight = torch.cat([torch.full([n], 1 / (n * len(channels))) for n in channels])
    return by_layer.to(device), weight.to(device)


class _ChannelMoments(torch.autograd.Function):
    """Mean and variance of each channel, with a backward of one pass over the activations."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        # Throwaway running statistics, whose type makes the kernel answer in fp32 for bf16 input.
        running = x.new_empty(2, x.shape[1], dtype=torch.float32)
        mean, variance = torch.batch_norm_update_stats(x, running[0], running[1], 0.0)
        ctx.save_for_backward(x.clone(), mean)  # an in-place ReLU is about to overwrite x
        return mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (x, mean), (by_mean, by_variance) = ctx.saved_tensors, gradients
        count = x.numel() // x.shape[1]
        # by_variance · (x − mean) / (count / 2) + by_mean / count is what this kernel computes.
        return torch.batch_norm(
            x, by_variance, by_mean / count, mean, torch.zeros_like(mean), False, 0.0,
            (count / 2) ** 2, False,
        )  # fmt: skip


class _PartMoments(torch.autograd.Function):
    """The same for each of the batch's equal parts, from operations that every device has."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, parts: int) -> tuple[Tensor, Tensor]:
        x = x.unflatten(0, (parts, -1))
        variance, mean = torch.var_mean(x.float(), [1, *range(3, x.dim())], correction=0)
        ctx.save_for_backward(x.clone(), mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        x, mean = ctx.saved_tensors
        count, shape = x.numel() // mean.numel(), (len(mean), 1, -1, *[1] * (x.dim() - 3))
        by_mean, by_variance = (gradient.reshape(shape) / count for gradient in gradients)
        offset = by_mean - 2 * by_variance * mean.view(shape)
        slopes = torch.addcmul(offset, x, by_variance, value=2, out=torch.empty_like(x))
        return slopes.flatten(0, 1), None


class Readings:
    """What the hooks measure during one pass, in each of the batch's `parts` equal parts."""

    def __init__(self, parts: int) -> None:
        self.parts = parts
        self._taken: list[tuple[BatchNormHook, Tensor, Tensor]] = []

    def take(self, hook: BatchNormHook, x: Tensor) -> None:
        if isinstance(hook.layer, nn.modules.instancenorm._InstanceNorm):  # it averages images' own
            each = torch.var_mean(x.flatten(2).to(torch.float32, copy=True), dim=2)
            variance, mean = (part.unflatten(0, (self.parts, -1)).mean(dim=1) for part in each)
        elif self.parts == 1 and x.device.type in ("cpu", "cuda"):  # MPS lacks the fused kernel
            mean, variance = (part[None] for part in _ChannelMoments.apply(x))
        else:
            mean, variance = _PartMoments.apply(x, self.parts)
        self._taken.append((hook, mean, variance))

    def moments(self) -> Sequence[Moments | None]:
        """Of each part. All layers are standardised at once, since each operation has its price."""
        if not self._taken:
            return [None] * self.parts
        hooks, means, variances = zip(*self._taken, strict=True)
        centre, scale, floor, running = (
            torch.cat([getattr(hook, name) for hook in hooks])
            for name in ("centre", "scale", "floor", "variance")
        )
        mean = (torch.cat(means, dim=1) - centre) / scale
        variance = torch.cat(variances, dim=1) / scale**2 + floor
        channels = tuple(part.shape[1] for part in means)
        return [Moments(*pair, running, channels) for pair in zip(mean, variance, strict=True)]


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
        self.readings: Readings | None = None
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
            self.readings.take(self, x if x.shape[1] == len(self.centre) else x.movedim(-1, 1))
        return self.layer(x, *args, **kwargs)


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
    for module in list(model.modules()):
        if isinstance(module, fx.GraphModule):
            _hook_operators(module)


def _hook_operators(exported: fx.GraphModule) -> None:
    """`torch.export` calls no layers: it hands their tensors to operators."""
    graph = exported.graph
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default):
        stored = [each.target for each in node.args[3:5] if getattr(each, "op", "") == "get_attr"]
        if len(stored) == 2:
            hook = BatchNormHook(nn.Identity(), *attrgetter(*stored)(exported))
            exported.add_module(name := f"before_{node.name}", hook)
            with graph.inserting_before(node):
                node.update_arg(0, graph.call_module(name, node.args[:1]))
    exported.recompile()
