"""Patch diffusion's stages, which follow from the kind of images and the size of the input."""

import math
from typing import NamedTuple

from mi_lib.datasets.augment import Warp
from mi_lib.inversion.target import Target
from mi_lib.models.denoiser import SIDE

Size = tuple[int, int]

SMALLEST_SHOWN = 112  # pixels a side: below it a network's last layers have too few positions
FACE_PIXELS = 112 * 92  # the largest aligned canvas, and the size for which its σ are stated

CLOSE_VIEW = Warp(degrees=5, area=(0.8, 1.0), shift=0.03, flip=True)
WIDE_VIEW = Warp(degrees=10, area=(0.6, 1.1), shift=0.05, flip=True)
CROP_VIEW = Warp(degrees=10, area=(0.6, 1.0), flip=True)
WIDE_ERASING_VIEW = Warp(degrees=17, area=(0.42, 1.1), shift=0.085, flip=True, erase=0.2)
ERASING_VIEW = Warp(degrees=17, area=(0.42, 1.0), flip=True, erase=0.2)
ALIGNED_VIEW = Warp(degrees=4, area=(0.9, 1.05), shift=0.02, flip=True)


class Stage(NamedTuple):
    """Noise levels on a canvas of one size."""

    canvas: Size
    shown: Size  # to the target
    sigmas: tuple[float, float]  # the first and last noise levels
    share: float  # its number of levels, as a multiple of the attack's `steps`
    view: Warp | None = None  # if given, the target sees the canvas only through it
    centring: float = 0.0  # how fast the push fades towards the edges, to which objects drift
    through_denoiser: bool = True
    kept_noise: float = 0.0  # in a last stage: how much of one level's noise the next one keeps
    # These multiply the settings of the same names.
    guidance: float = 1.0
    noise: float = 1.0
    statistics_weight: float = 1.0

    def levels(self, steps: int) -> int:
        return max(1, round(self.share * steps))


def drawing_stages(target: Target) -> list[Stage]:
    """A drawing's strokes grow with the image, so it is drawn at the prior's scale and resized."""
    size = target.input_shape[1:]
    return [Stage(_scaled(size, SIDE / math.sqrt(math.prod(size))), size, (3.0, 0.05), 1)]


def photograph_stages(target: Target) -> list[Stage]:
    """Coarse to fine: on a small canvas the prior's patches span whole parts of an object."""
    size = target.input_shape[1:]
    side = math.sqrt(math.prod(size))

    def shown(zoom: float) -> Size:
        smaller = _scaled(size, min(1, max(zoom, SMALLEST_SHOWN / side)))
        return smaller if target.takes(*smaller) else size

    if side < 2 * SIDE:
        # Wholly fresh noise at each of so many levels would sharpen edges into stripes.
        whole = Stage(size, size, (1.5, 0.02), 1.5, CLOSE_VIEW, kept_noise=0.75)
        return [whole._replace(guidance=0.7, noise=1.75, statistics_weight=15)]
    half, quarter = _scaled(size, 1 / 2), _scaled(size, 1 / 4)
    if side < 5 * SIDE:
        return [
            Stage(half, shown(1 / 2), (1.5, 0.15), 0.4, WIDE_VIEW, centring=0.5),
            Stage(size, size, (0.5, 0.04), 0.3, CROP_VIEW),
        ]
    stages = [
        Stage(quarter, shown(1 / 2), (1.5, 0.15), 0.3, WIDE_VIEW, centring=0.5),
        Stage(half, shown(5 / 7), (0.5, 0.08), 0.24, CROP_VIEW, centring=0.25),
        # At full size the denoiser's gradient costs as much as a ResNet-18's, and adds little.
        Stage(size, size, (0.25, 0.04), 0.1, CROP_VIEW, through_denoiser=False),
    ]
    if stages[0].shown != size:
        return stages
    # A model of one size sees the early canvases blurred, so more is left for the later ones. It
    # is often a transformer, which a few telling patches satisfy unless they may be hidden.
    coarse, middle, fine = stages
    return [
        coarse._replace(share=0.3, centring=1, view=WIDE_ERASING_VIEW),
        middle._replace(share=0.4, centring=0.5, view=ERASING_VIEW),
        fine._replace(share=0.3, centring=0.25, view=ERASING_VIEW),
    ]


def aligned_stages(target: Target) -> list[Stage]:
    """A window of more values needs more noise to be mistaken for another."""
    channels, size = target.input_shape[0], target.input_shape[1:]
    canvas = _scaled(size, min(1, math.sqrt(FACE_PIXELS / math.prod(size))))
    scale = math.sqrt(channels * math.prod(canvas) / FACE_PIXELS)
    sigmas = 4.0 * scale, 0.4 * scale
    return [
        Stage(canvas, size, sigmas, 0.6, ALIGNED_VIEW, through_denoiser=False, guidance=0.6 / scale)
    ]


def _scaled(size: Size, zoom: float) -> Size:
    return round(zoom * size[0]), round(zoom * size[1])
