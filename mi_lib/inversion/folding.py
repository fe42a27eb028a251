"""Folding BatchNorm into the convolution before it, in a model whose code we have not seen."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from mi_lib.inversion.statistics import Tap


def fold_batch_norms(model: nn.Module, run: Callable[[], Tensor]) -> None:
    """Fold, in place, each tapped layer that is the only reader of a convolution's output.

    `run` is one differentiable pass through `model`. Its autograd graph shows the data flow
    whatever Python the model is written in, where symbolic tracing would give up.
    """
    made_by: dict[Any, nn.Conv2d] = {}
    read_by: dict[Tap, Any] = {}
    calls: Counter[nn.Module] = Counter()

    def note_convolution(conv: Any, _inputs: Any, output: Tensor) -> None:
        made_by[output.grad_fn] = conv
        calls[conv] += 1

    def note_tap(tap: Any, inputs: tuple[Tensor]) -> None:
        read_by[tap] = inputs[0].grad_fn
        calls[tap] += 1

    modules = list(model.modules())
    hooks = [m.register_forward_hook(note_convolution) for m in modules if type(m) is nn.Conv2d]
    hooks += [m.register_forward_pre_hook(note_tap) for m in modules if isinstance(m, Tap)]
    readers = _count_readers(run())
    for hook in hooks:
        hook.remove()
    for tap, source in read_by.items():
        conv = made_by.get(source)
        if conv is not None and readers[source] == calls[conv] == calls[tap] == 1:
            _fold(conv, tap)


def _count_readers(output: Tensor) -> Counter[Any]:
    readers: Counter[Any] = Counter()
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        for source, _ in waiting.pop().next_functions:
            if source is not None:
                readers[source] += 1
                waiting += [source] if readers[source] == 1 else []
    return readers


def _fold(conv: nn.Conv2d, tap: Tap) -> None:
    norm = tap.layer
    if type(norm) is not nn.BatchNorm2d:  # a subclass may do more, such as an activation
        return
    assert norm.running_mean is not None and norm.running_var is not None
    gamma = norm.weight if norm.affine else torch.ones_like(tap.scale)
    beta = norm.bias if norm.affine else torch.zeros_like(tap.scale)
    # The folded output is γu + β. Where γ is near 0, rounding leaves nothing of the input u.
    if (gamma.abs() < 0.02 * beta.abs() + 1e-6).any():
        return
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, gamma, beta
    )
    tap.layer, tap.centre, tap.scale = nn.Identity(), beta.detach(), gamma.detach()
