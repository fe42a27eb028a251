"""Encodings as people save them, to and from the N×C×H×W that the attack works in."""

from dataclasses import dataclass
from math import isqrt, prod

import numpy as np

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Floats

MIN_SIDE = 12


@dataclass(frozen=True)
class Layout:
    """How one image is stored."""

    stored: tuple[int, ...]  # its shape in the file
    shape: tuple[int, int, int]  # C, H, W
    channels_last: bool

    def to_planes(self, rows: Floats) -> Floats:
        """Stored rows as N×C×H×W."""
        if not self.channels_last:
            return rows.reshape(-1, *self.shape)
        return rows.reshape(-1, *self.shape[1:], self.shape[0]).transpose(0, 3, 1, 2)

    def to_stored(self, images: Floats) -> Floats:
        """N×C×H×W images as stored rows."""
        ordered = images.transpose(0, 2, 3, 1) if self.channels_last else images
        return np.ascontiguousarray(ordered).reshape(-1, *self.stored)


def read_layout(encodings: Floats) -> Layout:
    """Recognise channels first or last, grey without a channel axis, or flat square images."""
    stored = encodings.shape[1:]
    options = _possible_layouts(stored)
    if not options:
        raise MiLibError(
            f"encodings of shape {encodings.shape} are not images: expected m×H×W×C, m×C×H×W or "
            "m×H×W with 1 or 3 channels, or flat rows of square images"
        )
    layout = min(options, key=lambda option: _roughness(option.to_planes(encodings[:50])))
    if min(layout.shape[1:]) < MIN_SIDE:
        raise MiLibError(
            f"images of {layout.shape[1]}×{layout.shape[2]} pixels are too small to tell apart; "
            f"each side needs at least {MIN_SIDE}"
        )
    return layout


def _possible_layouts(stored: tuple[int, ...]) -> list[Layout]:
    match stored:
        case (height, width, (1 | 3) as channels):
            return [Layout(stored, (channels, height, width), channels_last=True)]
        case ((1 | 3) as channels, height, width):
            return [Layout(stored, (channels, height, width), channels_last=False)]
        case (height, width):
            return [Layout(stored, (1, height, width), channels_last=False)]
        case (size,):
            squares = [(c, isqrt(size // c), isqrt(size // c)) for c in (1, 3)]
            return [
                Layout(stored, s, last)
                for s in squares
                if prod(s) == size
                for last in (False, True)
            ]
    return []


def _roughness(images: Floats) -> float:
    """Magnitudes vary smoothly only when the rows are unfolded the right way."""
    magnitudes = np.abs(images.astype(np.float32))
    return sum(float(np.abs(np.diff(magnitudes, axis=axis)).sum()) for axis in (2, 3))
