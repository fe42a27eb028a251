"""Step 3: from "which encodings share an image" to "which two images each encoding holds".

Images are the vertices of a graph and encodings its edges. The private Gram matrix gives that
graph's line graph, and an image is a star: a set of edges that meet in one vertex.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import MATMUL_VALUES, Flags, Integers, blocks

MOST_EDGES_ON_FOUR_VERTICES = 6


@dataclass(frozen=True)
class Assignment:
    """The graph behind a Gram matrix. Images are numbered arbitrarily."""

    pairs: Integers  # m×2
    ambiguous: Flags  # m; true where another assignment has the same Gram matrix

    @property
    def n(self) -> int:
        """The number of images that the encodings use."""
        return int(self.pairs.max()) + 1


def incidence_matrix(pairs: Integers, n: int) -> sparse.csr_array:
    """B, m×n, with ones at each encoding's two images."""
    starts = np.arange(0, pairs.size + 1, 2)
    return sparse.csr_array(
        (np.ones(pairs.size, np.int8), pairs.flatten(), starts), (len(pairs), n)
    )


def assign_pairs(gram: Integers) -> Assignment:
    """Find B with B Bᵀ = `gram`, or raise if there is none.

    By Whitney's theorem B is unique for every component of five or more images. Smaller ones
    are searched in full: a triangle, for one, has the Gram matrix of a three-edge star.
    """
    gram = np.asarray(gram)
    if gram.ndim != 2 or gram.size == 0 or len(gram) != len(gram.T) or (gram.diagonal() != 2).any():
        raise MiLibError("a private Gram matrix is square, with 2 all along its diagonal")
    first_twin = np.array([np.argmax(row == 2) for row in gram])  # merges parallel edges
    distinct, edge_of = np.unique(first_twin, return_inverse=True)
    adjacent = gram[np.ix_(distinct, distinct)] == 1
    pairs, ambiguous = np.empty((len(distinct), 2), np.intp), np.zeros(len(distinct), bool)
    count, component = connected_components(sparse.csr_array(adjacent), directed=False)
    n = 0
    for label in range(count):
        edges = np.flatnonzero(component == label)
        roots = _root_graphs(adjacent[np.ix_(edges, edges)])
        pairs[edges], ambiguous[edges] = n + roots[0], len(roots) > 1
        n += roots[0].max() + 1
    incidence = incidence_matrix(pairs[edge_of], n)
    for block in blocks(len(gram), len(gram), MATMUL_VALUES):
        if not np.array_equal((incidence[block] @ incidence.T).toarray(), gram[block]):
            raise _no_graph()
    return Assignment(pairs[edge_of], ambiguous[edge_of])


def _root_graphs(adjacent: Flags) -> list[Integers]:
    """Every graph with this connected line graph, the one with the fewest vertices first."""
    if len(adjacent) > MOST_EDGES_ON_FOUR_VERTICES:
        return [_root_from_stars(adjacent)]
    by_stars = {_stars(pairs): pairs for pairs in map(np.array, _search_roots(adjacent, []))}
    if not by_stars:
        raise _no_graph()
    return sorted(by_stars.values(), key=np.max)


def _root_from_stars(adjacent: Flags) -> Integers:
    stars: list[Integers] = []
    ends: list[list[int]] = [[] for _ in adjacent]
    for edge in range(len(adjacent)):
        while True:
            unplaced = adjacent[edge].copy()
            unplaced[edge] = False
            for star in ends[edge]:
                unplaced[stars[star]] = False
            if not unplaced.any():
                break
            stars.append(_star_through(adjacent, edge, int(unplaced.argmax())))
            for member in stars[-1]:
                if len(ends[member]) == 2:
                    raise _no_graph()
                ends[member].append(len(stars) - 1)
    leaves = iter(range(len(stars), len(stars) + 2 * len(ends)))
    return np.array([found + [next(leaves) for _ in range(2 - len(found))] for found in ends])


def _star_through(adjacent: Flags, e: int, f: int) -> Integers:
    """The edges at the vertex where e meets f.

    A common neighbour g is at that vertex or closes a triangle. Every other edge touches a
    triangle an even number of times, whereas some edge touches the star e, f, g an odd number.
    """
    common = np.flatnonzero(adjacent[e] & adjacent[f])
    odd = adjacent[common] ^ (adjacent[e] ^ adjacent[f])
    return np.r_[e, f, common[odd.any(axis=1)]]


def _search_roots(adjacent: Flags, pairs: list[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    """Extend `pairs` edge by edge in every way that agrees with the line graph."""
    if len(pairs) == len(adjacent):
        yield pairs
        return
    used = max((b + 1 for _, b in pairs), default=0)
    for pair in [*combinations(range(used + 1), 2), (used, used + 1)]:
        shared = [len({*pair} & {*other}) for other in pairs]
        if shared == adjacent[len(pairs), : len(pairs)].tolist():
            yield from _search_roots(adjacent, [*pairs, pair])


def _stars(pairs: Integers) -> frozenset[tuple[int, ...]]:
    """A graph without its vertex numbers."""
    return frozenset(tuple(np.nonzero(pairs == vertex)[0]) for vertex in np.unique(pairs))


def _no_graph() -> MiLibError:
    return MiLibError("the Gram matrix fits no assignment of two private images to each encoding")
