"""A model's convolution and linear layers, seen as it runs: their inputs and output gradients.

Calls are watched, not modules, so padded, standardised and parametrised layers count too.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional as F

from mi_lib.inversion import Target
from mi_lib.inversion.target import ViewAsReshape

ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
Signals = tuple[Tensor, Tensor]  # a layer's input a, and the margin's gradient δ at its output
Trace = tuple[Tensor, list[Signals]]  # some images' margins, and the signals at each layer


def _pair(value: int | Sequence[int]) -> list[int]:
    return [value] * 2 if isinstance(value, int) else [value[0], value[-1]]


@dataclass(frozen=True, eq=False)
class Layer:
    call: int  # its place among the model's calls
    weight: Tensor
    options: dict[str, Any]  # a convolution's
    batch_axis: int = 0

    @property
    def groups(self) -> int:
        return int(self.options.get("groups", 1))

    @property
    def matrix(self) -> Tensor:
        """The weight as groups × outputs × inputs, in the order of `rows`."""
        weight = self.weight.movedim(1, -1)
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def rows(self, signals: Signals, count: int) -> Signals:
        """a and δ, each as groups × `count` images × positions × width."""
        a, delta = signals
        if self.weight.ndim == 2:
            a, delta = (
                x.movedim(self.batch_axis, 0).reshape(1, count, -1, x.shape[-1]) for x in signals
            )
            return a, delta
        groups, outputs, inputs = self.matrix.shape
        patches = self._patches(a).unflatten(1, (groups, -1)).permute(1, 0, 3, 4, 5, 6, 2)
        delta = delta.unflatten(1, (groups, -1)).permute(1, 0, 3, 4, 2)
        return patches.reshape(groups, count, -1, inputs), delta.reshape(groups, count, -1, outputs)

    def _patches(self, a: Tensor) -> Tensor:
        """N × C × rows × columns × kernel height × kernel width, as a view."""
        stride, dilation = (_pair(self.options.get(name, 1)) for name in ("stride", "dilation"))
        reach = [d * (k - 1) for d, k in zip(dilation, self.weight.shape[2:], strict=True)]
        padding = self.options.get("padding", 0)
        if padding == "same":
            sides = [(r // 2, r - r // 2) for r in reach]
        else:
            sides = [(p, p) for p in _pair(0 if padding == "valid" else padding)]
        a = F.pad(a, (*sides[1], *sides[0]))
        windows = a.unfold(2, reach[0] + 1, stride[0]).unfold(3, reach[1] + 1, stride[1])
        return windows[..., :: dilation[0], :: dilation[1]]


class _Watch(ViewAsReshape):
    """Lists every layer that runs, and keeps what the backward pass needs of the `watched`."""

    def __init__(self, watched: Collection[int] | None) -> None:
        super().__init__()
        self._watched = watched
        self.layers: list[Layer] = []
        self.inputs: list[Tensor] = []
        self.outputs: list[GradientEdge] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (F.conv2d, F.linear):
            return super().__torch_function__(func, types, args, kwargs)
        given = dict(zip(ARGUMENTS, args, strict=False)) | (kwargs or {})
        a, weight, call = given.pop("input"), given.pop("weight"), len(self.layers)
        if func is F.conv2d:
            a = a.contiguous(memory_format=torch.channels_last)
        output = func(a, weight, **given)
        self.layers.append(Layer(call, weight.detach(), given))
        if self._watched is None or call in self._watched:
            # The backward pass ends at the first watched layer.
            output = output if output.requires_grad else output.requires_grad_().clone()
            self.inputs.append(a.detach().to(output.dtype))
            self.outputs.append(get_gradient_edge(output))  # before any in-place activation
        return output

    def gradients(self, margins: Tensor) -> Sequence[Tensor | None]:
        return torch.autograd.grad(margins.sum(), self.outputs, allow_unused=True)


def margins_of(logits: Tensor, labels: Tensor) -> Tensor:
    """The class's logit less the log-sum-exp of the others: log p − log(1 − p)."""
    own = labels[:, None]
    return logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).logsumexp(dim=1)


@torch.enable_grad()
def survey(target: Target, images: Tensor) -> list[Layer]:
    """The layers that bear on the logits, and whose rows can be told apart by image."""
    with _Watch(None) as watch:
        logits = target(images)
    if not (watch.layers and logits.requires_grad):
        return []
    found, gradients = [], watch.gradients(logits[0, 0] - logits[0, 1])
    for layer, delta in zip(watch.layers, gradients, strict=True):
        if delta is None or layer.weight.ndim not in (2, 4):
            continue
        # Only the first image's rows have a gradient. Some transformers put the batch second.
        for axis in range(1 + (layer.weight.ndim == 2 and delta.ndim == 3)):
            rows = delta.movedim(axis, 0)
            if len(rows) % len(images) == 0 and not rows[len(rows) // len(images) :].any():
                found.append(replace(layer, batch_axis=axis))
                break
    return found


@torch.enable_grad()
def trace(target: Target, layers: Sequence[Layer], images: Tensor, labels: Tensor) -> Trace:
    with _Watch({layer.call for layer in layers}) as watch:
        margins = margins_of(target(images), labels)
    return margins.detach(), list(zip(watch.inputs, watch.gradients(margins), strict=True))


@torch.no_grad()
def layer_inputs(target: Target, layer: Layer, images: Tensor) -> Tensor:
    """What one layer receives, averaged over positions: N × inputs."""
    with torch.enable_grad(), _Watch({layer.call}) as watch:
        target(images)
    (a,) = watch.inputs
    a = a.movedim(1, -1) if layer.weight.ndim == 4 else a.movedim(layer.batch_axis, 0)
    return a.reshape(len(images), -1, a.shape[-1]).float().mean(dim=1)
