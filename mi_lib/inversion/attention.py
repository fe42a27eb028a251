"""Gradients that treat a transformer's attention weights as constants (Wei et al., 2022).

Through the weights, the cheapest way to raise a class is to draw all attention to a few odd
patches, which no other model recognises. Without them, the image has to show the class.
"""

from typing import Any

from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

ATTENTION = F.scaled_dot_product_attention, F.multi_head_attention_forward


class FixedAttention(TorchFunctionMode):
    """Inside it, outputs are as they were, and no gradient reaches a query or a key."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in ATTENTION or len(args) < 3:
            return func(*args, **kwargs)
        query, key = args[0].detach(), args[1].detach()
        has_options = len(args) > 3 or any(isinstance(v, Tensor) or v for v in kwargs.values())
        if has_options or not query.is_cpu:
            return func(query, key, *args[2:], **kwargs)
        # The fused kernel would work out all three gradients.
        return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ args[2]
