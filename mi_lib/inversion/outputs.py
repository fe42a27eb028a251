"""From whatever a classifier returns to its logits."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mi_lib.errors import MiLibError
from mi_lib.inversion.logit_scale import Head, logit_scale
from mi_lib.inversion.output_parts import find_scores, parts_of

SQUASHES = {
    *("softmax", "log_softmax", "sigmoid", "special_expit", "log_sigmoid", "hardsigmoid"),
    *("tanh", "hardtanh", "softplus", "relu", "exp", "clamp", "clip"),
}


class _Squashes(TorchFunctionMode):
    """Notes the input and result of each squashing function applied to `size` values.

    Their inverses would not do: a saturated probability has lost its logit and its gradient.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.calls: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_squash = getattr(func, "__name__", "").rstrip("_") in SQUASHES
        if not (is_squash and args and args[0].numel() == self.size):
            return func(*args, **(kwargs or {}))
        before = args[0].clone()  # either may be overwritten in place
        after = func(*args, **(kwargs or {}))
        self.calls.append((before, after.detach().clone()))
        return after


@dataclass(frozen=True)
class Readout:
    """How one model's logits are read. It is settled once, so all its answers compare."""

    part: str  # see `parts_of`
    width: int  # 1 for a binary classifier with a single score
    squash: int | None = None  # the squashing call whose input is read, counted from the end
    inverse: Callable[[Tensor], Tensor] | None = None  # for probabilities made out of our sight
    scale: float = 1.0

    def logits(self, model: nn.Module, x: Tensor) -> Tensor:
        """N × classes, in fp32."""
        scores = self.scores(model, x)
        scores = scores if self.scale == 1 else scores * self.scale
        return torch.cat([-scores, scores], dim=1) / 2 if self.width == 1 else scores

    def scores(self, model: nn.Module, x: Tensor) -> Tensor:
        """N × width, unsquashed but on the model's own scale."""
        squashes = _Squashes(len(x) * self.width)
        with nullcontext() if self.squash is None else squashes:
            output = model(x)
        raw = parts_of(output)[self.part] if self.squash is None else squashes.calls[self.squash][0]
        scores = raw.float().reshape(len(x), -1)
        return self.inverse(scores) if self.inverse else scores


def infer_readout(model: nn.Module, probe: Tensor) -> Readout:
    """Work out what a frozen model returns from `probe`, a varied batch of its inputs."""
    few = probe[:4]  # the passes that keep a graph need no more
    part = find_scores(model, few)
    scores = parts_of(model(few.clone().requires_grad_() * 1))[part]
    if not scores.isfinite().all():
        raise MiLibError("The model returns NaN or infinity. Check its weights, mean and std.")
    if not scores.requires_grad:
        raise MiLibError(
            "No gradient reaches the model's input. Remove no_grad, detach or argmax from "
            "its forward."
        )
    with torch.no_grad():
        readout = Readout(part, width=scores[0].numel())
        readout = replace(readout, squash=_first_squash(readout, model, probe))
        scores, head = _scores_and_head(readout, model, probe)
        inverse = _inverse(scores, readout, model, probe) if head is None else None
        scale = logit_scale(inverse(scores) if inverse else scores, model, head)
    return replace(readout, inverse=inverse, scale=scale)


def _first_squash(readout: Readout, model: nn.Module, probe: Tensor) -> int | None:
    """Step back from the output through each squash that it merely increases with."""
    with _Squashes(len(probe) * readout.width) as squashes:
        scores = readout.scores(model, probe.clone())
    first = None
    for index in range(-1, -len(squashes.calls) - 1, -1):
        before, after = squashes.calls[index]
        if _increases_with(scores.flatten(), after.flatten()):
            first, scores = index, before
    return first


def _increases_with(values: Tensor, causes: Tensor) -> bool:
    # Among equal causes the largest value comes first, so that any difference shows as a fall.
    order = values.argsort(descending=True)
    steps = values[order][causes[order].argsort(stable=True)].diff()
    return bool((steps >= -1e-6 * values.abs().max()).all())


def _scores_and_head(
    readout: Readout, model: nn.Module, probe: Tensor
) -> tuple[Tensor, Head | None]:
    """The probe's scores, and the layer that gave exactly those, if one did."""
    outputs: dict[Head, Tensor] = {}

    def note(layer: Head, _inputs: Any, output: Tensor) -> None:
        if output.numel() == len(probe) * readout.width:
            outputs[layer] = output.flatten().clone()

    hooks = [m.register_forward_hook(note) for m in model.modules() if isinstance(m, Head)]
    scores = readout.scores(model, probe.clone())
    for hook in hooks:
        hook.remove()
    heads = (layer for layer, output in outputs.items() if torch.equal(output, scores.flatten()))
    return scores, next(heads, None)


def _inverse(
    scores: Tensor, readout: Readout, model: nn.Module, probe: Tensor
) -> Callable[[Tensor], Tensor] | None:
    """What undoes probabilities that are averaged, written out by hand or made in TorchScript."""
    if scores.min() < 0:
        return None
    adds_up = any((scores.sum(dim=1) / whole - 1).abs().max() < 1e-3 for whole in (1, 100))
    if readout.width > 1 and adds_up:
        return _log
    # Other scores can lie in [0, 1] too, but wild inputs do not press them against its ends.
    low, high = torch.cat([scores, readout.scores(model, probe * 1e4)]).aminmax()
    is_pressed = readout.width == 1 or low < 0.01
    return _log_odds if low >= 0 and high <= 1 and is_pressed else None


def _log(shares: Tensor) -> Tensor:
    return (shares.clamp(min=0) + 1e-30).log()


def _log_odds(probabilities: Tensor) -> Tensor:
    return _log(probabilities) - _log(1 - probabilities + 1e-7)
