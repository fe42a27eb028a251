"""Which part of a model's output holds its class scores."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mi_lib.errors import MiLibError

SCORE_NAMES = {"scores", "probs", "probabilities", "pred", "predictions", "out", "output"}


def parts_of(output: Any, name: str = "output") -> dict[str, Tensor]:
    """The tensors in `output`, each under the Python expression that reaches it."""
    if isinstance(output, Tensor):
        return {name: output}
    if isinstance(output, Mapping):
        members = {f"{name}[{key!r}]": item for key, item in output.items()}
    elif hasattr(output, "_fields") or hasattr(output, "logits"):
        fields = getattr(output, "_fields", ["logits"])
        members = {f"{name}.{field}": getattr(output, field) for field in fields}
    elif isinstance(output, list | tuple):
        members = {f"{name}[{index}]": item for index, item in enumerate(output)}
    else:
        attributes = getattr(output, "__dict__", {}).items()
        members = {f"{name}.{key}": item for key, item in attributes if isinstance(item, Tensor)}
    return {k: v for path, item in members.items() for k, v in parts_of(item, path).items()}


def find_scores(model: nn.Module, probe: Tensor) -> str:
    """The name in `parts_of` of the class scores: "logits", or the part that the rest leads to."""
    with _tracking(model) as weights:
        output = _first_run(model, probe)
        parts = parts_of(output)
        rows = {name: part for name, part in parts.items() if _is_rows(part, probe)}
        if not rows:
            returned = _described(parts) or f"a {type(output).__name__}"
            raise MiLibError(
                f"The model must return a row of class scores for each image, but for {len(probe)} "
                f"images of input_shape {tuple(probe.shape[1:])} it returned {returned}."
            )
        rows = _preferring({"logits"}, rows)
        rows = _preferring(SCORE_NAMES, _furthest(rows, weights)) if len(rows) > 1 else rows
    name, *others = sorted(rows, key=lambda name: not rows[name].requires_grad)
    if not all(_same_scores(rows[name], rows[other]) for other in others):
        raise MiLibError(
            f"The model returns {_described(parts)}, and the class scores could be "
            f"{' or '.join(rows)}. Return them alone, or under the key 'logits', or choose them "
            f"where you build the model: model.register_forward_hook(lambda _, inputs, output: "
            f"{name})"
        )
    return name


@contextmanager
def _tracking(model: nn.Module) -> Iterator[list[nn.Parameter]]:
    """The frozen model's parameters, with gradients for a while."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    for weight in weights:
        weight.requires_grad = True
    try:
        yield weights
    finally:
        for weight in weights:
            weight.requires_grad = False


def _first_run(model: nn.Module, probe: Tensor) -> Any:
    try:
        return model(probe.clone())
    except Exception as error:
        raise MiLibError(
            f"The model fails on a batch of input_shape {tuple(probe.shape[1:])} ({error}). "
            "Check the channels, height and width."
        ) from error


def _is_rows(part: Tensor, probe: Tensor) -> bool:
    """One vector an image, and not a flattened reconstruction of it."""
    is_flat = part.shape[:1] == probe.shape[:1] and all(side == 1 for side in part.shape[2:])
    return is_flat and part.numel() not in (0, probe.numel())


def _preferring(names: set[str], parts: dict[str, Tensor]) -> dict[str, Tensor]:
    endings = tuple(ending for name in names for ending in (f".{name}", f"[{name!r}]"))
    return {name: part for name, part in parts.items() if name.endswith(endings)} or parts


def _furthest(parts: dict[str, Tensor], weights: list[nn.Parameter]) -> dict[str, Tensor]:
    """Without the features: a part made by only some of the weights that made another."""

    def makers(part: Tensor) -> set[int]:
        if not (part.requires_grad and weights):
            return set()
        slopes = torch.autograd.grad(part.sum(), weights, retain_graph=True, allow_unused=True)
        return {index for index, slope in enumerate(slopes) if slope is not None}

    made_by = {name: makers(part) for name, part in parts.items()}
    # Scores that were detached must not lose to the features, so they stay in the running.
    return {
        name: part
        for name, part in parts.items()
        if (part.is_floating_point() and not part.requires_grad)
        or not any(made_by[name] < other for other in made_by.values())
    }


def _same_scores(first: Tensor, second: Tensor) -> bool:
    """Whether one part is just the probabilities of the other. Two heads may merely agree."""
    first, second = (part.float().reshape(len(part), -1) for part in (first, second))
    return first.shape == second.shape and any(
        torch.allclose(form, other, atol=1e-6)
        for z, other in [(first, second), (second, first)]
        for form in [z, z.sigmoid(), z.softmax(1), z.log_softmax(1)]
    )


def _described(parts: dict[str, Tensor]) -> str:
    return ", ".join(f"{name} of shape {tuple(part.shape)}" for name, part in parts.items())
