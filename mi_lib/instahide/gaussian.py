"""The four steps chained: exact recovery in the paper's Gaussian model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from mi_lib.errors import MiLibError, require_count
from mi_lib.instahide.arrays import Floats, Integers, checked_rows, root_mean_square
from mi_lib.instahide.assignment import assign_pairs
from mi_lib.instahide.encoder import public_sums
from mi_lib.instahide.enumeration import check_enumeration_size, solve_by_enumeration
from mi_lib.instahide.gram import (
    check_gram_size,
    gram_matrix,
    pixels_needed,
    public_first_gram,
    public_overlaps,
)
from mi_lib.instahide.propagation import solve_by_ears
from mi_lib.instahide.sdp import check_sdp_size
from mi_lib.instahide.solution import Solution, Status, rounding_tolerance
from mi_lib.instahide.support import greedy_supports, sdp_support

MAX_K_PUB = 32
MAX_VALUES = 400_000_000


def recover_gaussian(
    encodings: ArrayLike, public: ArrayLike | None = None, *, k_pub: int = 0
) -> Solution:
    """Recover Gaussian private images exactly, by the fast form of each step.

    Args:
        encodings: m rows ±(x_a + x_b + k_pub public images) / sqrt(k_pub + 2), of any shape.
        public: The public images, in the same shape and scale.
        k_pub: How many of them each encoding holds.

    Returns:
        One row for each image that the encodings use, with NaN for what they leave open.

    Raises:
        MiLibError: If the input is malformed, contradicts the model or determines no image.
    """
    problem = _Problem.checked(encodings, public, k_pub)
    with problem.explaining_failure(public_first=True):
        standard = problem.standard(problem.encodings)
        if k_pub == 0:
            return problem.solve(gram_matrix(standard, 2), None, solve_by_ears)
        supports = greedy_supports(standard, problem.standard(problem.public), k_pub)
        offsets = public_sums(problem.public, supports)
        gram = public_first_gram(standard, problem.standard(offsets), supports)
        return problem.solve(gram, offsets, solve_by_ears)


def recover_in_paper_order(
    encodings: ArrayLike, public: ArrayLike | None = None, *, k_pub: int = 0, pixels: int = 256
) -> Solution:
    """The paper's four steps in their slow forms, for toy sizes. Solves the first `pixels` only."""
    problem = _Problem.checked(encodings, public, k_pub)
    m, d = problem.encodings.shape
    require_count("pixels", pixels)
    check_enumeration_size(m, min(pixels, d))
    check_sdp_size(len(problem.public))
    with problem.explaining_failure(public_first=False):
        standard, pool = problem.standard(problem.encodings), problem.standard(problem.public)
        gram, offsets = gram_matrix(standard, k_pub + 2), None
        if k_pub:
            supports = np.array([sdp_support(encoding, pool, k_pub) for encoding in standard])
            gram -= public_overlaps(supports)
            offsets = public_sums(problem.public[:, :pixels], supports)
        first = replace(problem, encodings=problem.encodings[:, :pixels], shape=(-1,))
        return first.solve(gram, offsets, solve_by_enumeration)


@dataclass(frozen=True)
class _Problem:
    encodings: Floats  # m×d
    public: Floats  # n_pub×d
    k_pub: int
    shape: tuple[int, ...]  # of one encoding, as given
    scale: float

    @classmethod
    def checked(cls, encodings: ArrayLike, public: ArrayLike | None, k_pub: int) -> _Problem:
        if np.size(encodings) > MAX_VALUES:
            raise MiLibError(f"the encodings are past the limit of {MAX_VALUES:,} values")
        rows = _exact_rows(encodings, "encodings")
        check_gram_size(len(rows))
        require_count("k_pub", k_pub, least=0)
        if k_pub > MAX_K_PUB:
            raise MiLibError(f"k_pub is limited to {MAX_K_PUB}; got {k_pub}")
        if (public is None) != (k_pub == 0):
            raise MiLibError(f"public images are needed exactly when k_pub > 0; got {k_pub=}")
        scale = root_mean_square(rows)
        if scale == 0:
            raise MiLibError("the encodings are all zero")
        pool = rows[:0] if public is None else _checked_public(public, rows, k_pub, scale)
        d, shape = rows[0].size, rows.shape[1:]
        return cls(rows.reshape(-1, d), pool.reshape(-1, d), k_pub, shape, scale)

    def standard(self, values: Floats) -> Floats:
        """Values at the model's unit variance. Steps 1 and 2 need no more than float32."""
        return np.divide(values, self.scale, out=np.empty(values.shape, np.float32))

    @contextmanager
    def explaining_failure(self, *, public_first: bool) -> Iterator[None]:
        """Refuse a hopeless d at once, and name the likely cause of a later failure."""
        m, d = self.encodings.shape
        needed = pixels_needed(m, self.k_pub, public_first=public_first)
        too_small = (
            f"d = {d:,} is too small: the Gram matrix of {m:,} encodings needs about {needed:,}"
        )
        if d < needed / 2:
            raise MiLibError(too_small)
        try:
            yield
        except MiLibError as error:
            wrong_model = (
                f"Check that these are unrounded encodings of Gaussian images with k_pub = "
                f"{self.k_pub}; encodings of photographs need their labels"
            )
            hint = f"Perhaps {too_small} or more. " if d < 1.5 * needed else ""
            raise MiLibError(f"{error}. {hint}{wrong_model}") from error

    def solve(
        self, gram: Integers, offsets: Floats | None, step_4: Callable[..., Solution]
    ) -> Solution:
        """Steps 3 and 4."""
        assignment = assign_pairs(gram)
        weight = np.sqrt(self.k_pub + 2)
        tolerance = weight * rounding_tolerance(self.encodings, self.public)
        sums = np.multiply(self.encodings, weight, dtype=np.float64)
        solution = step_4(sums, assignment.pairs, assignment.n, offsets, tolerance)
        unsure = set(assignment.pairs[assignment.ambiguous].ravel().tolist())
        solution.images[list(unsure)] = np.nan
        status = tuple(
            Status.AMBIGUOUS if i in unsure else s for i, s in enumerate(solution.status)
        )
        solution = replace(
            solution, images=solution.images.reshape(assignment.n, *self.shape), status=status
        )
        if not solution.determined.any():
            raise MiLibError(
                f"too few encodings overlap, so they determine no image: {solution.counts()}"
            )
        return solution


def _exact_rows(array: ArrayLike, name: str) -> Floats:
    rows = checked_rows(array, name)
    if rows.dtype.kind != "f" or rows.dtype.itemsize < 4:
        raise MiLibError(
            f"exact recovery needs float32 or float64, but the {name} are {rows.dtype}"
        )
    return rows


def _checked_public(public: ArrayLike, encodings: Floats, k_pub: int, scale: float) -> Floats:
    pool = _exact_rows(public, "public images")
    either_flat = min(pool.ndim, encodings.ndim) == 2 and pool[0].size == encodings[0].size
    if pool.shape[1:] != encodings.shape[1:] and not either_flat:
        raise MiLibError(
            f"each public image is {pool.shape[1:]}, but each encoding is {encodings.shape[1:]}"
        )
    if len(pool) < k_pub:
        raise MiLibError(f"k_pub is {k_pub}, but there are only {len(pool)} public images")
    if not 0.8 < (ratio := root_mean_square(pool) / scale) < 1.25:
        raise MiLibError(
            f"the public images are {ratio:.3g} times the size of the encodings; the model has "
            "both on one scale, with weights 1/sqrt(k_pub + 2)"
        )
    return pool
