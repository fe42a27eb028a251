"""The two semidefinite programs. cvxpy takes a second to import, so it loads on first use."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Floats

MAX_SIZE = 300
MAX_ITERATIONS = 20_000


def sparse_pca_sdp(moments: Floats, k: int) -> Floats:
    """Maximise <M, Z> over positive semidefinite Z with trace 1 and sum |Z_jl| <= k."""
    check_sdp_size(len(moments))
    import cvxpy as cp

    Z = cp.Variable(moments.shape, PSD=True)
    objective = cp.Maximize(cp.sum(cp.multiply(moments, Z)))
    _solve(cp.Problem(objective, [cp.trace(Z) == 1, cp.sum(cp.abs(Z)) <= k]), accuracy=1e-3)
    return np.asarray(Z.value)


def max_cut_sdp(laplacian: Floats) -> tuple[Floats, float]:
    """Maximise <L, Z> / 4 over positive semidefinite Z with unit diagonal; Z and that value."""
    check_sdp_size(len(laplacian))
    import cvxpy as cp

    Z = cp.Variable(laplacian.shape, PSD=True)
    problem = cp.Problem(cp.Maximize(cp.sum(cp.multiply(laplacian, Z)) / 4), [cp.diag(Z) == 1])
    _solve(problem, accuracy=1e-6)
    solution = np.asarray(Z.value)
    return solution, float(np.vdot(laplacian, solution) / 4)


def check_sdp_size(size: int) -> None:
    """Refuse a program that would run for minutes."""
    if size > MAX_SIZE:
        raise MiLibError(
            f"the full SDP is limited to {MAX_SIZE}×{MAX_SIZE} matrices; got {size}×{size}. "
            "For public supports, screened_support and greedy_supports take any size"
        )


def _solve(problem: Any, accuracy: float) -> None:
    import cvxpy as cp

    with warnings.catch_warnings(), suppress(cp.SolverError):
        warnings.filterwarnings("ignore", "Solution may be inaccurate")  # raised below instead
        problem.solve(solver="SCS", eps=accuracy, max_iters=MAX_ITERATIONS)
    if problem.status != "optimal":
        raise MiLibError(
            f"the SDP was not solved: the solver's status is {problem.status or 'failed'}"
        )
