"""Array types, input checks and blocking, shared by every step."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mi_lib.errors import MiLibError

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

CACHE_VALUES = 200_000
"""A block of this many values stays in the CPU's cache through a chain of array operations."""

MATMUL_VALUES = 8_000_000
"""A block of this many values is large enough for matrix products to run at full speed."""


def blocks(count: int, width: int, values: int = CACHE_VALUES) -> Iterator[slice]:
    """Cut `count` rows of `width` values each into slices of about `values` values."""
    step = max(1, values // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def checked_rows(array: ArrayLike, name: str) -> Floats:
    """Return `array` unchanged if it holds finite real numbers, one item along the first axis."""
    rows = np.asarray(array)
    if rows.dtype.kind not in "fiu":
        raise MiLibError(f"{name} must hold real numbers, not {rows.dtype}")
    if rows.ndim < 2 or rows.size == 0:
        raise MiLibError(f"{name} must have one non-empty row per item; the shape is {rows.shape}")
    for block in blocks(len(rows), rows[0].size):
        finite = np.isfinite(rows[block])
        if not finite.all():
            row = block.start + np.argwhere(~finite)[0, 0]
            raise MiLibError(f"{name} contain NaN or infinite values, first in row {row}")
    return rows


def root_mean_square(rows: Floats) -> float:
    """The size of a typical value, from at most about a thousand evenly spaced rows."""
    sample = rows[:: max(1, len(rows) // 500)]
    return float(np.sqrt(np.mean([np.square(row, dtype=np.float64).mean() for row in sample])))


def unit_rows(rows: Floats) -> Floats:
    """Scale each row to length 1; a zero row stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.maximum(lengths, np.finfo(rows.dtype).tiny)[:, None]
