"""Folding BatchNorm into the convolution before it, in a model whose code we have not seen."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from mi_lib.inversion.statistics import BatchNormHook


def fold_batch_norms(model: nn.Module, run: Callable[[], Tensor]) -> None:
    """Fold, in place, each hooked layer that is the only reader of a convolution's output.

    `run` is one differentiable pass through `model`. Its autograd graph shows the data flow
    whatever Python the model is written in, where symbolic tracing would give up.
    """
    made_by: dict[Any, nn.Conv2d] = {}
    read_by: dict[BatchNormHook, Any] = {}
    calls: Counter[nn.Module] = Counter()

    def note_convolution(conv: Any, _inputs: Any, output: Tensor) -> None:
        made_by[output.grad_fn] = conv
        calls[conv] += 1

    def note_hook(hook: Any, inputs: tuple[Tensor]) -> None:
        read_by[hook] = inputs[0].grad_fn
        calls[hook] += 1

    modules = list(model.modules())
    handles = [m.register_forward_hook(note_convolution) for m in modules if type(m) is nn.Conv2d]
    handles += [
        m.register_forward_pre_hook(note_hook) for m in modules if isinstance(m, BatchNormHook)
    ]
    readers = _count_readers(run())
    for handle in handles:
        handle.remove()
    for hook, source in read_by.items():
        conv = made_by.get(source)
        if conv is not None and readers[source] == calls[conv] == calls[hook] == 1:
            _fold(conv, hook)


def _count_readers(output: Tensor) -> Counter[Any]:
    readers: Counter[Any] = Counter()
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        for source, _ in waiting.pop().next_functions:
            if source is not None:
                readers[source] += 1
                waiting += [source] if readers[source] == 1 else []
    return readers


def _fold(conv: nn.Conv2d, hook: BatchNormHook) -> None:
    norm = hook.layer
    if type(norm) is not nn.BatchNorm2d:  # a subclass may do more, such as an activation
        return
    assert norm.running_mean is not None and norm.running_var is not None
    gamma = norm.weight if norm.affine else torch.ones_like(hook.scale)
    beta = norm.bias if norm.affine else torch.zeros_like(hook.scale)
    # The folded output is γu + β. Where γ is near 0, rounding leaves nothing of the input u.
    if (gamma.abs() < 0.02 * beta.abs() + 1e-6).any():
        return
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, gamma, beta
    )
    hook.layer, hook.centre, hook.scale = nn.Identity(), beta.detach(), gamma.detach()
