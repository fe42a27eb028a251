"""Faster fp32 3×3 convolutions, which are most of a ResNet or a VGG, on a CPU with AVX2.

There oneDNN already multiplies as fast as the processor can, so only fewer multiplications help.
Winograd's F(4×4, 3×3) (Lavin and Gray, 2016) takes 36 for a tile of 16 outputs, in place of 144:
Y = Aᵀ [(G w Gᵀ) ⊙ (Bᵀ X B)] A.
"""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEAST_CHANNELS = 64  # with fewer, the transforms cost more than they save
TILES_AT_ONCE = 200  # which stay in the cache

A_T = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
B_T = (
    (4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1),
)  # fmt: skip
G_TIMES_24 = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))


class WinogradConv2d(nn.Conv2d):
    """A frozen 3×3 `Conv2d` that keeps its input's size."""

    @cached_property
    def transformed(self) -> Tensor:
        """G w Gᵀ: 36 × inputs × outputs."""
        taps = self.weight.permute(2, 3, 1, 0)
        return _both_ways(taps.new_tensor(G_TIMES_24) / 24, taps).view(36, *taps.shape[2:])

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 4 and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            tiles = math.prod(_tiles(x))
            are_filled = math.prod(x.shape[2:]) >= 10 * tiles
            if are_filled and 16 * len(x) * tiles >= self.out_channels:  # repays the larger weights
                return _Winograd.apply(x, self.transformed, self.bias)
        return super().forward(x)


def speed_up_wide_convolutions(model: nn.Module) -> None:
    if torch.backends.cpu.get_cpu_capability() != "AVX2":
        return
    for conv in model.modules():
        if (
            type(conv) is nn.Conv2d
            and conv.weight.is_cpu
            and min(conv.in_channels, conv.out_channels) >= LEAST_CHANNELS
            and (conv.kernel_size, conv.groups, conv.padding_mode) == ((3, 3), 1, "zeros")
            and conv.stride == conv.dilation == conv.padding == (1, 1)
        ):
            conv.__class__ = WinogradConv2d


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weights = weights
        return _convolve(x, x.new_tensor(B_T), weights, x.new_tensor(A_T), bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        """It convolves with the mirrored kernel. Mirroring the tiles instead spares its weights."""
        (gradient,) = gradients
        into, back = gradient.new_tensor(B_T).flip(1), gradient.new_tensor(A_T).flip(0)
        return _convolve(gradient, into, ctx.weights.mT, back, None), None, None


def _convolve(
    x: Tensor, into: Tensor, weights: Tensor, back: Tensor, bias: Tensor | None
) -> Tensor:
    (height, width), (down, across), (_, inputs, outputs) = x.shape[2:], _tiles(x), weights.shape
    result = x.new_empty(len(x), down, 4, across, 4, outputs)
    padding = 0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height
    parts = math.ceil(len(x) / max(1, TILES_AT_ONCE // (down * across)))
    for images, part in zip(x.permute(0, 2, 3, 1).chunk(parts), result.chunk(parts), strict=True):
        tiles = F.pad(images, padding).unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        products = _both_ways(into, tiles).view(36, -1, inputs) @ weights
        answers = _both_ways(back, products.view(6, 6, -1)).view(4, 4, -1, down, across, outputs)
        part.copy_(answers.permute(2, 3, 0, 4, 1, 5))
        if bias is not None:
            part += bias
    result = result.view(len(x), 4 * down, 4 * across, outputs)[:, :height, :width].contiguous()
    return result.permute(0, 3, 1, 2).detach()  # autograd would let no ReLU overwrite a view


def _both_ways(matrix: Tensor, squares: Tensor) -> Tensor:
    """M X Mᵀ over the first two dimensions."""
    side = len(squares)
    return matrix @ (matrix @ squares.reshape(side, -1)).view(len(matrix), side, -1)


def _tiles(x: Tensor) -> tuple[int, int]:
    return math.ceil(x.shape[2] / 4), math.ceil(x.shape[3] / 4)
