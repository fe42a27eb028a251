"""What patch diffusion does to the target's gradient and the prior's answer before it steps."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.datasets.dead_leaves import COLOUR_AXES
from mi_lib.hardware import send

AXIS_WEIGHTS = (1.0, 0.7, 0.35)  # of the push along each of COLOUR_AXES
SMOOTHING = 0.7
COLOUR_CELL, FADING = 16, 0.05  # in pixels, and in units of σ


def unit_rms(gradient: Tensor) -> Tensor:
    """Each image's own. Dividing by the peak first keeps tiny gradients from underflowing."""
    scaled = F.normalize(gradient.flatten(1), p=math.inf, eps=1e-37)
    return (F.normalize(scaled) * math.sqrt(scaled.shape[1])).view(gradient.shape)


def natural_direction(gradient: Tensor, centring: float) -> Tensor:
    """The gradient with less of what photographs lack: grain, and green against magenta."""
    blurred = F.avg_pool2d(gradient, 3, stride=1, padding=1, count_include_pad=False)
    gradient = gradient.lerp(blurred, SMOOTHING)
    if gradient.shape[1] == 3:
        axes = F.normalize(torch.tensor(COLOUR_AXES, dtype=torch.float32))
        mixing = send(axes.T * torch.tensor(AXIS_WEIGHTS) @ axes, gradient.device)
        gradient = torch.einsum("ij,njhw->nihw", mixing, gradient)
    down, across = (torch.linspace(-1, 1, side) ** 2 for side in gradient.shape[2:])
    return gradient * send(torch.exp(-centring * (down[:, None] + across)), gradient.device)


def with_colours_of(clean: Tensor, denoised: Tensor, sigma: float) -> Tensor:
    """`denoised`, with the colours that `clean` has over areas too large for the prior to judge.

    The denoiser learns from small crops. On a larger canvas it amplifies some flat colours a
    little, and a hundred levels compound that into one saturated hue.
    """
    size = clean.shape[2:]
    down, across = (send(_cell_means(side), clean.device) for side in size)
    lost = (1 - FADING * sigma) * clean - denoised
    return denoised + F.interpolate(down.T @ (lost @ across), size, mode="bilinear")


def _cell_means(side: int) -> Tensor:
    """Adaptive pooling as a side × cells matrix, since MPS pools only sides that divide evenly."""
    return F.adaptive_avg_pool1d(torch.eye(side), max(1, round(side / COLOUR_CELL)))
