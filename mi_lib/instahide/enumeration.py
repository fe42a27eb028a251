"""Step 4 as in the paper: try all 2^m signs. It is the reference for ear propagation."""

import numpy as np

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Floats, Integers
from mi_lib.instahide.assignment import incidence_matrix
from mi_lib.instahide.solution import (
    AGREEMENT,
    Solution,
    check_equations,
    describe,
    no_solution,
    rounding_tolerance,
)

MAX_SIGNS = 20
MAX_TRIALS = 2**28


def sign_patterns(count: int) -> Floats:
    """All 2^count rows of ±1."""
    return 1.0 - 2 * (np.arange(2**count)[:, None] >> np.arange(count) & 1)


def solve_by_enumeration(
    sums: Floats,
    pairs: Integers,
    n: int,
    offsets: Floats | None = None,
    tolerance: float | None = None,
) -> Solution:
    """At each pixel, solve B x = s Y - u for every sign pattern s and keep the exact solutions.

    Args:
        sums: Y = |x_a + x_b + u|, m×d. Any signs on it are ignored.
        pairs: (a, b) for each row, m×2.
        n: The number of private images.
        offsets: u, m×d, or None if there are no public images.
        tolerance: The largest residual to accept. By default, what rounding explains.
    """
    check_equations(sums, pairs, n, offsets)
    check_enumeration_size(*sums.shape)
    tolerance = tolerance or rounding_tolerance(sums, offsets)
    incidence = incidence_matrix(pairs, n).toarray().astype(float)
    inverse = np.linalg.pinv(incidence, rtol=1e-10)
    to_residual = np.eye(len(pairs)) - incidence @ inverse
    free = ~np.isclose((inverse @ incidence).diagonal(), 1)  # touched by B's null space
    signs = sign_patterns(len(pairs))

    images, worst = np.empty((n, sums.shape[1])), 0.0
    for pixel in range(sums.shape[1]):
        targets = signs * sums[:, pixel] - (0 if offsets is None else offsets[:, pixel])
        residuals = np.abs(targets @ to_residual).max(axis=1)
        if residuals.min() > tolerance:
            raise no_solution(pixel)
        solutions = targets[residuals <= tolerance] @ inverse.T
        spread = np.ptp(np.abs(solutions) if offsets is None else solutions, axis=0)
        images[:, pixel] = np.where(free | (spread > AGREEMENT * tolerance), np.nan, solutions[0])
        worst = max(worst, residuals[residuals <= tolerance][0])
    return describe(images, pairs, float(worst), has_offsets=offsets is not None)


def check_enumeration_size(m: int, d: int) -> None:
    """Refuse an enumeration that would run for more than about a minute."""
    if m > MAX_SIGNS or 2**m * d > MAX_TRIALS:
        raise MiLibError(
            f"enumeration is limited to m <= {MAX_SIGNS} and 2^m × pixels <= {MAX_TRIALS:,}; got "
            f"{m=} and {d:,} pixels. solve_by_ears has no such limit"
        )
