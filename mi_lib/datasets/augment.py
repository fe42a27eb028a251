"""Random geometric views of a batch, differentiable and drawn anew for each image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.datasets.image_set import ImageSet
from mi_lib.datasets.tensors import to_tensor
from mi_lib.hardware import send

Streams = torch.Generator | Sequence[torch.Generator]  # one for each of a batch's equal parts


@dataclass(frozen=True, kw_only=True)
class Warp:
    """A rotation, a resized crop, a shift and a mirroring, in one resampling."""

    degrees: float = 0.0
    area: tuple[float, float] = (1.0, 1.0)  # the crop's share of the image
    ratio: tuple[float, float] = (1.0, 1.0)
    shift: float = 0.0  # beyond the crop's own freedom, as a share of the side
    flip: bool = False
    erase: float = 0.0  # the share of a 4×4 grid of soft cells that fades to the median tone

    def __call__(
        self,
        images: Tensor,
        rng: Streams,
        size: tuple[int, int] | None = None,
        fill: float | None = None,
    ) -> Tensor:
        """N×C×H×W → N×C×`size`. What lies outside is `fill`, or else the image's reflection."""
        count, channels, height, width = images.shape

        def uniform(low: float, high: float) -> Tensor:
            return low + (high - low) * _drawn(torch.rand, rng, count)

        if self.erase:
            erased = _drawn(torch.rand, rng, count, 1, 4, 4) < self.erase
            cells = send(erased.to(images.dtype), images.device)
            tone = images.detach().flatten(2).median(dim=2).values[..., None, None]
            images = images.lerp(tone, F.interpolate(cells, (height, width), mode="bilinear"))
        angle = uniform(-1, 1) * math.radians(self.degrees)
        area, ratio = uniform(*self.area), uniform(*self.ratio)
        across, down = (area * ratio).sqrt(), (area / ratio).sqrt()
        x, y = (uniform(-1, 1) * ((1 - s).clamp(min=0) + 2 * self.shift) for s in (across, down))
        if self.flip:
            across = across * uniform(-1, 1).sign()
        cos, sin, aspect = angle.cos(), angle.sin(), height / width
        affine = [across * cos, -down * sin * aspect, x, across * sin / aspect, down * cos, y]
        theta = send(torch.stack(affine, dim=1).view(count, 2, 3), images.device)
        grid = F.affine_grid(theta, [count, channels, *(size or (height, width))], False)
        if fill is None:
            return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        return F.grid_sample(images - fill, grid, align_corners=False) + fill


# The paper's transformations T (eq. 17) and T' (eq. 18) of the images that the target sees.
HANDWRITING_VIEW = Warp(degrees=20, area=(0.85, 1.0), ratio=(0.9, 1.1))
CIFAR_VIEW = Warp(degrees=45, shift=4 / 32, flip=True)
# Wider than the paper's T, and erasing parts, so that no fragment of a shape satisfies the target.
ROUGH_VIEW = Warp(degrees=20, area=(0.7, 1.3), ratio=(0.8, 1.25), shift=0.05, erase=0.15)
# How auxiliary images are varied, so that strokes appear at every angle.
DRAWING_CROPS = Warp(degrees=90, area=(0.5, 0.5), flip=True)
# Closer, and shifted so that empty background appears too.
SPARSE_CROPS = Warp(degrees=180, area=(0.25, 0.5), shift=0.3, flip=True)
PHOTO_CROPS = Warp(flip=True)


class Crops:
    """An endless supply of varied auxiliary images of one shape."""

    def __init__(
        self, aux: ImageSet, shape: tuple[int, int, int], drawing_warp: Warp = DRAWING_CROPS
    ) -> None:
        channels, height, width = shape
        self._size = height, width
        if aux.background is None:
            self._warp, self._fill, scale = PHOTO_CROPS, None, 1.0
        else:
            self._warp, self._fill, scale = drawing_warp, aux.background_level, 1.5
        self._images = aux.resized(round(scale * height), round(scale * width), channels).images

    def __call__(self, count: int, rng: Streams, device: torch.device) -> Tensor:
        rows = _drawn(partial(torch.randint, len(self._images)), rng, count).numpy()
        return self._warp(to_tensor(self._images[rows], device), rng, self._size, self._fill)


def border(images: Tensor) -> Tensor:
    """H×W weights: 0 over the middle of an image, rising to 1 at its edge."""
    down, across = (torch.linspace(-1, 1, side).abs() for side in images.shape[2:])
    weights = ((torch.maximum(down[:, None], across) - 0.55) / 0.45).clamp(min=0)
    return send(weights.to(images.dtype), images.device)


def _drawn(draw: Callable[..., Tensor], rng: Streams, count: int, *shape: int) -> Tensor:
    """Each part gets the numbers that it would get as a batch of its own."""
    rngs = [rng] if isinstance(rng, torch.Generator) else rng
    return torch.cat([draw((count // len(rngs), *shape), generator=each) for each in rngs])
