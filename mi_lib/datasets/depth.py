"""Pixels of more than 8 bits, and the one scale that brings a whole set of them to 8."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

DEPTHS = (8, 10, 12, 14, 16)


class Levels(NamedTuple):
    """The darkest and the brightest stored value of a set's deep pictures."""

    least: int
    most: int

    @property
    def scale(self) -> tuple[int, int]:
        """The stored values that become black and white: those of the sensor's likely depth."""
        white = next((2**bits - 1 for bits in DEPTHS if self.most < 2**bits), self.most)
        # Signed or offset values, as of CT and thermal cameras, would keep too few levels.
        offset = self.least < 0 or 255 < self.most - self.least < white / 8
        return (self.least, max(self.most, self.least + 1)) if offset else (0, white)


def levels_of(parts: Iterable[np.ndarray | Levels | None]) -> Levels | None:
    """The levels that span all of `parts`, or None if there is none."""
    ends = [(np.min(part), np.max(part)) for part in parts if part is not None]
    return Levels(int(np.min(ends)), int(np.max(ends))) if ends else None


def to_8_bits(pixels: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = (pixels.astype(np.float32) - black) * (255 / max(white - black, 1))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)
