"""Step 1: how many images each two encodings share, from the covariance of their magnitudes."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import MATMUL_VALUES, Floats, Integers, blocks, unit_rows

MAX_ENCODINGS = 40_000
CALIBRATION_PIXELS = 100_000


def folded_covariance(correlation: ArrayLike) -> Floats:
    """Ψ(r) = Cov(|g|, |h|) for standard normal g and h with correlation r."""
    r = np.asarray(correlation, float)
    return 2 / np.pi * (r * np.arcsin(r) + np.sqrt(1 - r**2) - 1)


def folded_levels(k: int) -> Floats:
    """The correlation of two encodings' magnitudes when they share 0, 1, ..., k of k images."""
    return folded_covariance(np.arange(k + 1) / k) / folded_covariance(1)


def gram_matrix(encodings: Floats, k: int) -> NDArray[np.int8]:
    """The paper's step 1: m×m counts of shared images, private or public, by the nearest level."""
    check_gram_size(len(encodings))
    magnitudes = np.abs(encodings, dtype=np.float64)
    rows = unit_rows(magnitudes - magnitudes.mean(axis=1, keepdims=True)).astype(np.float32)
    thresholds = _midpoints(folded_levels(k))
    gram = np.empty((len(rows), len(rows)), np.int8)
    for block in blocks(len(rows), len(rows), MATMUL_VALUES):
        gram[block] = np.searchsorted(thresholds, rows[block] @ rows.T)
    return gram


def public_overlaps(supports: Integers, rows: slice = slice(None)) -> NDArray[np.int8]:
    """|S_i ∩ S_j|. Subtracting it from the Gram matrix leaves the private one."""
    overlaps = np.zeros((len(supports[rows]), len(supports)), np.int8)
    for mine in supports[rows].T:
        for theirs in supports.T:
            overlaps += mine[:, None] == theirs
    return overlaps


def private_estimates(sums: Floats, offsets: Floats) -> Floats:
    """Unit rows along E[x_a + x_b given |x_a + x_b + u| and u], with their part along u removed."""
    estimates = sums * np.tanh(sums * offsets / 2) - offsets
    directions = unit_rows(offsets)
    along = np.einsum("ij,ij->i", estimates, directions)
    return unit_rows(estimates - along[:, None] * directions)


@cache
def public_first_levels(k_pub: int) -> Floats:
    """levels[h, t]: the cosine of two private estimates sharing h public and t private images.

    The levels rise with h, so one set of thresholds would miscount. They are simulated.
    """
    rng = np.random.default_rng(0)
    mine, theirs = rng.standard_normal((2, k_pub + 2, CALIBRATION_PIXELS))
    levels = np.empty((k_pub + 1, 3))
    for h, t in np.ndindex(levels.shape):
        shared = np.r_[np.arange(2) < t, np.arange(k_pub) < h]
        both = np.stack([mine, np.where(shared[:, None], mine, theirs)])
        first, second = private_estimates(both.sum(axis=1), both[:, 2:].sum(axis=1))
        levels[h, t] = first @ second
    return levels


def public_first_gram(encodings: Floats, offsets: Floats, supports: Integers) -> NDArray[np.int8]:
    """The private Gram matrix once the public parts u are known, for unit-variance images.

    Knowing u reveals most signs. The levels are then about 0.3 apart, not 1/(π k²).
    """
    check_gram_size(len(encodings))
    k_pub = supports.shape[1]
    rows = np.empty(encodings.shape, np.float32)
    for block in blocks(len(rows), rows[0].size):
        rows[block] = private_estimates(encodings[block] * np.sqrt(k_pub + 2), offsets[block])
    one, two = _midpoints(public_first_levels(k_pub)).T
    gram = np.empty((len(rows), len(rows)), np.int8)
    for block in blocks(len(rows), len(rows), MATMUL_VALUES):
        cosines, overlaps = rows[block] @ rows.T, public_overlaps(supports, block)
        gram[block] = (cosines > one[overlaps]).astype(np.int8) + (cosines > two[overlaps])
    return gram


def pixels_needed(m: int, k_pub: int, *, public_first: bool) -> int:
    """About the d from which every entry of an m×m Gram matrix comes out right.

    A correlation over d pixels errs by 1/sqrt(d), the worst of m²/2 by z = sqrt(2 ln(m²/2)) times
    that, and the error must stay below half of the smallest gap between levels.
    """
    levels = public_first_levels(k_pub) if public_first and k_pub else folded_levels(k_pub + 2)
    return round(2 * np.log(max(m, 2) ** 2 / 2) / (np.diff(levels).min() / 2) ** 2)


def check_gram_size(m: int) -> None:
    """Refuse a Gram matrix that would not fit in memory."""
    if m > MAX_ENCODINGS:
        raise MiLibError(f"the Gram matrix is limited to {MAX_ENCODINGS:,} encodings; got {m:,}")


def _midpoints(levels: Floats) -> Floats:
    return (levels[..., 1:] + levels[..., :-1]) / 2
