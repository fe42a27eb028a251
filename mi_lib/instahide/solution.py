"""What step 4 returns: the values that the equations determine, and why the others are unknown."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Flags, Floats, Integers, checked_rows, root_mean_square

AGREEMENT = 8
"""Solutions that differ by less than this many tolerances count as one."""


class Status(StrEnum):
    """What is known about one private image."""

    DETERMINED = "determined"
    PARTLY = "determined at some pixels"
    UNUSED = "in no encoding"
    BIPARTITE = "in a bipartite component"
    DEGREE_ONE = "mixed with one image only"
    SEVERAL = "several solutions"
    AMBIGUOUS = "ambiguous assignment"


@dataclass(frozen=True)
class Solution:
    """Private images with NaN for every value that the encodings leave open."""

    images: Floats  # n×d, or n rows in the encodings' own shape
    pairs: Integers  # m×2
    status: tuple[Status, ...]
    sign_groups: Integers | None
    """Without public images: each pixel has one unknown sign for all images of a group."""
    residual: float  # the largest error in any equation that was used

    @property
    def determined(self) -> Flags:
        """Which values are known."""
        return ~np.isnan(self.images)

    def counts(self) -> dict[str, int]:
        """The number of images of each status."""
        return dict(Counter(map(str, self.status)))

    def error(self, truth: Floats) -> float:
        """For scoring: the largest error of a known value, up to order and the unknown signs."""
        known = self.determined.reshape(len(self.images), -1).any(axis=1)
        found, real = self.images[known].reshape(known.sum(), -1), truth.reshape(len(truth), -1)
        distances = cdist(np.abs(np.nan_to_num(found)), np.abs(real), "sqeuclidean")
        real = real[linear_sum_assignment(distances)[1]]
        if self.sign_groups is not None:
            for group in np.unique(self.sign_groups[known]):
                rows = self.sign_groups[known] == group
                real[rows] *= np.where(np.nansum(real[rows] * found[rows], axis=0) < 0, -1, 1)
        return float(np.nanmax(np.abs(found - real)))


def describe(images: Floats, pairs: Integers, residual: float, *, has_offsets: bool) -> Solution:
    """Attach to each image the reason why it is known or not."""
    graph = adjacency(pairs, len(images))
    neighbours = np.diff(graph.indptr)
    bipartite = in_bipartite_component(graph)

    def status(image: int) -> Status:
        unknown = np.isnan(images[image])
        if not unknown.all():
            return Status.PARTLY if unknown.any() else Status.DETERMINED
        if bipartite[image]:
            return Status.BIPARTITE if neighbours[image] else Status.UNUSED
        return Status.DEGREE_ONE if neighbours[image] == 1 else Status.SEVERAL

    groups = None if has_offsets else connected_components(graph)[1]
    return Solution(images, pairs, tuple(map(status, range(len(images)))), groups, residual)


def adjacency(pairs: Integers, n: int) -> sparse.csr_array:
    """The n×n matrix that counts the encodings of each two images."""
    one_way = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), (n, n))
    return one_way + one_way.T


def in_bipartite_component(graph: sparse.csr_array) -> Flags:
    """Such a component leaves a continuum: add t on one side and subtract it on the other."""
    # Only an odd cycle joins a vertex's two copies in the double cover.
    _, component = connected_components(sparse.block_array([[None, graph], [graph, None]]))
    return component[: graph.shape[0]] != component[graph.shape[0] :]


def rounding_tolerance(sums: Floats, *sources: Floats | None) -> float:
    """The residual that rounding explains: more if any input was ever stored as float32."""
    samples = [array[:8] for array in (sums, *sources) if array is not None and array.size]
    single = any(np.array_equal(sample, sample.astype(np.float32)) for sample in samples)
    return root_mean_square(sums) * (4e-6 if single else 1e-11)


def check_equations(sums: Floats, pairs: Integers, n: int, offsets: Floats | None) -> None:
    """Reject equations |x_a + x_b + u| = Y that are malformed."""
    checked_rows(sums, "sums")
    if sums.ndim != 2 or pairs.shape != (len(sums), 2):
        raise MiLibError(f"need m×d sums and m×2 pairs; got {sums.shape} and {pairs.shape}")
    if offsets is not None and checked_rows(offsets, "offsets").shape != sums.shape:
        raise MiLibError(f"the offsets are {offsets.shape}, but the sums are {sums.shape}")
    if (
        pairs.dtype.kind not in "iu"
        or pairs.min() < 0
        or pairs.max() >= n
        or (np.diff(pairs) == 0).any()
    ):
        raise MiLibError(f"each pair must be two different integers from 0 to {n - 1}")


def no_solution(pixel: int) -> MiLibError:
    """The error for equations that contradict each other."""
    return MiLibError(f"no images satisfy the equations at pixel {pixel}")
