"""A faster input gradient for a model's first convolution, on a CPU.

oneDNN fills its vector registers with 16 channels of the result, and an image has 1 or 3. So that
gradient costs up to six forward passes. Here one forward convolution gives it for a whole block of
pixels at once, as channels, which `pixel_shuffle` then lays out.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEAST_CHANNELS = 12  # in a block


class ThinConv2d(nn.Conv2d):
    """A frozen `Conv2d` with few input channels."""

    def forward(self, x: Tensor) -> Tensor:
        return _ThinConvolution.apply(x, self) if x.dim() == 4 else super().forward(x)


def speed_up_thin_convolutions(model: nn.Module) -> None:
    for conv in model.modules():
        if (
            type(conv) is nn.Conv2d
            and conv.weight.is_cpu
            and conv.in_channels <= 3
            and (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
            and all(len(set(pair)) == 1 for pair in (conv.kernel_size, conv.stride, conv.padding))
            and int(conv.padding[0]) < conv.kernel_size[0]
        ):
            conv.__class__ = ThinConv2d


class _ThinConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, conv: nn.Conv2d) -> Tensor:
        ctx.conv, ctx.size = conv, x.shape[2:]
        return nn.Conv2d.forward(conv, x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        conv, (height, width), (gradient,) = ctx.conv, ctx.size, gradients
        size, stride, padding = conv.kernel_size[0], conv.stride[0], conv.padding[0]
        hop = math.ceil(math.sqrt(LEAST_CHANNELS / conv.in_channels) / stride)
        block = hop * stride
        # Pixel r of block m gets Σ_u gradient[hop·m + u] · weight[r + padding − stride·u].
        first, last = -((size - 1 - padding) // stride), (block - 1 + padding) // stride
        taps = torch.arange(block)[:, None] + padding - stride * torch.arange(first, last + 1)
        taps = taps.where((taps >= 0) & (taps < size), size)  # which is the row of zeros
        weight = F.pad(conv.weight, [0, 1, 0, 1])[:, :, taps[:, None, :, None], taps[:, None]]
        kernel = weight.flatten(1, 3).transpose(0, 1).to(gradient.dtype)
        # conv2d pads both sides alike, so where the far side needs more, leading blocks are spare.
        short = max(
            hop * (math.ceil(side / block) - 1) + last + first + 1 - given
            for side, given in zip((height, width), gradient.shape[2:], strict=True)
        )
        spare = max(0, math.ceil(short / hop))
        blocks = F.conv2d(gradient, kernel, stride=hop, padding=spare * hop - first)
        pixels = F.pixel_shuffle(blocks, block)[..., spare * block :, spare * block :]
        return pixels[..., :height, :width], None
