"""MAX-CUT as a regression with hidden signs, which makes step 4 hard in the worst case."""

from dataclasses import dataclass

import networkx as nx
import numpy as np

from mi_lib.errors import MiLibError, require_count
from mi_lib.instahide.arrays import Floats
from mi_lib.instahide.enumeration import sign_patterns
from mi_lib.instahide.sdp import max_cut_sdp

MAX_VERTICES = 20


@dataclass(frozen=True)
class HiddenSignRegression:
    """Minimise F(z) = || |W z| - y ||² = Σ_edges (z_a + z_b)² + c Σ_vertices (|z_v| - 1)²."""

    edge_rows: Floats  # e_a + e_b for each edge, with target 0
    copies: int  # c rows e_v for each vertex, with target 1

    @property
    def matrix(self) -> Floats:
        """W."""
        vertex_rows = np.eye(self.edge_rows.shape[1]).repeat(self.copies, axis=0)
        return np.vstack([self.edge_rows, vertex_rows])

    @property
    def targets(self) -> Floats:
        """y."""
        edges, vertices = self.edge_rows.shape
        return np.r_[np.zeros(edges), np.ones(vertices * self.copies)]

    def loss(self, z: Floats) -> Floats:
        """F for each row of z. At z in {±1}ⁿ it is 4 × the number of uncut edges."""
        uncut = np.square(z @ self.edge_rows.T).sum(axis=-1)
        return uncut + self.copies * np.square(np.abs(z) - 1).sum(axis=-1)

    def minimiser(self) -> Floats:
        """The global minimum, by least squares under every pattern of signs."""
        n = self.edge_rows.shape[1]
        normal = self.edge_rows.T @ self.edge_rows + self.copies * np.eye(n)
        candidates = self.copies * _all_sides(n) @ np.linalg.inv(normal)
        return candidates[self.loss(candidates).argmin()]


@dataclass(frozen=True)
class RoundedCut:
    """The outcome of the Goemans–Williamson relaxation."""

    bound: float  # no cut is larger
    sides: Floats  # ±1 for each vertex, the best rounding
    sizes: Floats  # the cut of every rounding


def max_cut_regression(graph: nx.Graph, copies: int) -> HiddenSignRegression:
    """The regression whose minimiser's signs are a maximum cut.

    That holds once copies > 2 × the largest degree × the least number of uncut edges.
    """
    require_count("copies", copies)
    return HiddenSignRegression(_edge_rows(graph), copies)


def cut_size(graph: nx.Graph, sides: Floats) -> Floats:
    """The edges cut by each row of ±1 `sides`, in the graph's order of vertices."""
    return (sides @ _edge_rows(graph).T == 0).sum(axis=-1)


def max_cut_by_brute_force(graph: nx.Graph) -> Floats:
    """The sides of a maximum cut."""
    sides = _all_sides(len(graph))
    return sides[cut_size(graph, sides).argmax()]


def max_cut_by_sdp(graph: nx.Graph, *, roundings: int = 100, seed: int = 0) -> RoundedCut:
    """Relax each ±1 to a unit vector, solve the SDP, and cut the vectors by random hyperplanes."""
    edge_rows = _edge_rows(graph)
    laplacian = 2 * np.diag(edge_rows.sum(axis=0)) - edge_rows.T @ edge_rows
    gram, bound = max_cut_sdp(laplacian)
    values, vectors = np.linalg.eigh(gram)
    normals = np.random.default_rng(seed).standard_normal((roundings, len(gram)))
    sides = np.where(normals @ (vectors * np.sqrt(np.maximum(values, 0))).T < 0, -1.0, 1.0)
    sizes = cut_size(graph, sides)
    return RoundedCut(bound, sides[sizes.argmax()], sizes)


def _edge_rows(graph: nx.Graph) -> Floats:
    if graph.is_directed() or graph.number_of_edges() == 0 or nx.number_of_selfloops(graph):
        raise MiLibError("MAX-CUT needs an undirected graph with edges and without loops")
    return nx.incidence_matrix(graph).toarray().T


def _all_sides(n: int) -> Floats:
    if n > MAX_VERTICES:
        raise MiLibError(f"brute force is limited to {MAX_VERTICES} vertices; got {n}")
    return sign_patterns(n)[: 2 ** (n - 1)]  # the other half are these, mirrored
