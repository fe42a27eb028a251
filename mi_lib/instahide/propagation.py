"""Step 4 by ear propagation: the answer of enumeration, in about linear time on random graphs."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import MATMUL_VALUES, Flags, Floats, Integers, blocks, checked_rows
from mi_lib.instahide.ears import Ear, EarPlanner, Link
from mi_lib.instahide.enumeration import sign_patterns
from mi_lib.instahide.solution import (
    AGREEMENT,
    Solution,
    adjacency,
    check_equations,
    describe,
    in_bipartite_component,
    no_solution,
    rounding_tolerance,
)

MAX_EAR = 20
MAX_TRIALS = 2**29
MAX_SPARE_VALUES = 2**27


def solve_by_ears(
    sums: Floats,
    pairs: Integers,
    n: int,
    offsets: Floats | None = None,
    tolerance: float | None = None,
) -> Solution:
    """Solve |x_a + x_b + u| = Y exactly, with the arguments of `solve_by_enumeration`.

    Signs are enumerated along one ear at a time. Every candidate that passes all equations so far
    is kept, and a value is reported only if all survivors agree on it.
    """
    sums = checked_rows(sums, "sums")
    offsets = None if offsets is None else checked_rows(offsets, "offsets")
    check_equations(sums, pairs, n, offsets)
    tolerance = tolerance or rounding_tolerance(sums, offsets)
    graph = adjacency(pairs, n)
    _, component = connected_components(graph)
    planner = EarPlanner(pairs, n, _repeated_equations(pairs, offsets))
    images, residual = np.full((n, sums.shape[1]), np.nan), 0.0
    for label in np.unique(component[~in_bipartite_component(graph)]):
        members = np.flatnonzero(component == label)
        candidates = Candidates(sums, offsets, tolerance)
        for ear in planner.ears(int(members[np.diff(graph.indptr)[members].argmax()])):
            if ear.closing is None:
                candidates.extend(ear)
            else:
                candidates.start(ear, ear.closing)
        residual = max(residual, candidates.write_agreed(images))
    return describe(images, pairs, residual, has_offsets=offsets is not None)


class Candidates:
    """The partial solutions of one component: a row per vertex, a column per candidate.

    A pixel usually has one candidate. Its rare rivals take spare columns, so that adding a vertex
    does not copy the vertices before it.
    """

    def __init__(self, sums: Floats, offsets: Floats | None, tolerance: float) -> None:
        self.sums, self.offsets, self.tolerance = sums, offsets, tolerance
        self.rows: dict[int, int] = {}
        self.values = np.empty((0, 0))
        self.pixels = np.arange(sums.shape[1])
        self.residuals = np.zeros(sums.shape[1])  # infinite in a spare column

    def start(self, cycle: Ear, closing: int) -> None:
        """Round an odd cycle, x_0 = (t_0 - t_1 + ... + t_last) / 2 with t = ±Y - u."""
        edges = [*(link.edge for link in cycle.walk), closing]
        self._check_work(len(edges), kept=True)
        sums = np.abs(self.sums[edges], dtype=np.float64)
        signs = sign_patterns(len(edges))
        allowed = ~((signs < 0) @ (sums == 0))
        if self.offsets is None:  # -x solves whatever x does, so fix each pixel's clearest sign
            allowed &= signs[:, sums.argmax(axis=0)] > 0
        self.pixels, pattern = np.nonzero(allowed.T)
        targets = signs[pattern].T * sums[:, self.pixels] - self._offsets(edges, self.pixels)
        values = [(-1) ** np.arange(len(edges)) @ targets / 2]
        for target in targets[:-1]:
            values.append(target - values[-1])
        self.values = np.array(values)
        vertices = [cycle.walk[0].other, *(link.vertex for link in cycle.walk)]
        self.rows = {vertex: row for row, vertex in enumerate(vertices)}
        self.residuals = np.zeros(len(self.pixels))
        self.extend(Ear([], cycle.tests))

    def extend(self, ear: Ear) -> None:
        """Branch on the sign of each step of the ear, and keep the branches that pass its tests."""
        self._check_work(len(ear.walk))
        width = 2 ** len(ear.walk) * (len(ear.walk) + 1)
        found = [
            self._branch(ear, block) for block in blocks(len(self.pixels), width, MATMUL_VALUES)
        ]
        parents, values, residuals = (
            np.concatenate(part, axis=-1) for part in zip(*found, strict=True)
        )
        survivors = np.bincount(self.pixels[parents], minlength=self.sums.shape[1])
        if not survivors.all():
            raise no_solution(int(survivors.argmin()))
        columns = self._make_room(parents, len(ear.walk))
        self.residuals[:] = np.inf
        self.residuals[columns] = residuals
        for link, row in zip(ear.walk, values, strict=True):
            self.values[len(self.rows), columns] = row
            self.rows[link.vertex] = len(self.rows)

    def write_agreed(self, images: Floats) -> float:
        """Write the values on which a pixel's candidates agree; return their largest residual."""
        order = np.lexsort([self.residuals, self.pixels])
        order = order[np.isfinite(self.residuals[order])]
        leads = np.diff(self.pixels[order], prepend=-1) > 0
        best, rivals = order[leads], order[~leads]
        contested = self.pixels[rivals]
        for vertex, row in self.rows.items():
            images[vertex] = self.values[row, best]
            gaps = np.abs(self.values[row, rivals] - images[vertex, contested])
            images[vertex, contested[gaps > AGREEMENT * self.tolerance]] = np.nan
        return float(self.residuals[best].max())

    def _branch(self, ear: Ear, block: slice) -> tuple[Integers, Floats, Floats]:
        """The surviving branches of some columns: their column, new values and residual."""
        pixels, residuals = self.pixels[block], self.residuals[block]
        new: dict[int, Floats] = {}

        def value(vertex: int) -> Floats:
            return new[vertex] if vertex in new else self.values[self.rows[vertex], block]

        def miss(link: Link) -> Floats:
            total = value(link.vertex) + value(link.other) + self._offsets(link.edge, pixels)
            return np.abs(np.abs(total) - np.abs(self.sums[link.edge].take(pixels)))

        # Each step of the walk adds a leading axis of length 2, for its sign.
        for step, (vertex, other, edge) in enumerate(ear.walk):
            size = np.abs(self.sums[edge].take(pixels), dtype=np.float64)
            both = np.stack([size, np.where(size > 0, -size, np.inf)])  # ±0 is one branch
            both = both.reshape(2, *(1,) * step, -1)
            new[vertex] = both - (value(other) + self._offsets(edge, pixels))
        for link in ear.tests:
            residuals = np.maximum(residuals, miss(link))
        shape = (*(2,) * len(ear.walk), len(pixels))
        residuals = np.broadcast_to(residuals, shape).ravel()
        kept = np.flatnonzero(residuals <= self.tolerance)
        values = [np.broadcast_to(branches, shape).ravel()[kept] for branches in new.values()]
        parents = block.start + kept % len(pixels)
        return parents, np.reshape(values, (len(new), len(kept))), residuals[kept]

    def _make_room(self, parents: Integers, new_rows: int) -> Integers:
        """A column for each branch: its parent's own for one of them, and copies for the rest."""
        used, width = len(self.rows), len(self.pixels)
        if used + new_rows > len(self.values) or not width / 2 < len(parents) <= width:
            return self._reallocate(parents, used + new_rows)
        heirs = np.full(width, -1)
        heirs[parents] = np.arange(len(parents))
        copies = np.flatnonzero(heirs[parents] != np.arange(len(parents)))
        spare = np.flatnonzero(heirs < 0)[: len(copies)]
        self.values[:used, spare] = self.values[:used, parents[copies]]
        self.pixels[spare] = self.pixels[parents[copies]]
        columns = parents.copy()
        columns[copies] = spare
        return columns

    def _reallocate(self, parents: Integers, rows: int) -> Integers:
        if (len(parents) - 2 * self.sums.shape[1]) * rows > MAX_SPARE_VALUES:
            raise _too_sparse()
        order = np.argsort(self.pixels[parents], kind="stable")  # keeps reads of Y sequential
        sources = np.resize(parents[order], len(parents) + len(parents) // 32)
        values = np.zeros((2 * rows, len(sources)))
        self.values[: len(self.rows)].take(
            sources, axis=1, out=values[: len(self.rows)], mode="clip"
        )
        self.values, self.pixels, self.residuals = (
            values,
            self.pixels[sources],
            np.empty(len(sources)),
        )
        return np.argsort(order)

    def _offsets(self, edges: int | list[int], pixels: Integers) -> Floats | float:
        return 0.0 if self.offsets is None else self.offsets[edges].take(pixels, axis=-1)

    def _check_work(self, steps: int, *, kept: bool = False) -> None:
        trials = 2**steps * len(self.pixels)
        if steps > MAX_EAR or trials > MAX_TRIALS or (kept and trials * steps > MAX_SPARE_VALUES):
            raise _too_sparse()


def _repeated_equations(pairs: Integers, offsets: Floats | None) -> Flags:
    """The edges that have the images and the public part of an earlier edge."""
    repeat = np.zeros(len(pairs), bool)
    distinct: dict[tuple[int, ...], list[int]] = {}
    for edge, pair in enumerate(np.sort(pairs).tolist()):
        twins = distinct.setdefault(tuple(pair), [])
        repeat[edge] = any(
            offsets is None or np.array_equal(offsets[edge], offsets[t]) for t in twins
        )
        if not repeat[edge]:
            twins.append(edge)
    return repeat


def _too_sparse() -> MiLibError:
    return MiLibError(
        "too many sign patterns stay possible: the graph of the encodings has only long cycles, "
        "or the values are too coarse. More encodings, or fewer pixels at a time, would help"
    )
