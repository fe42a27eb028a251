"""Step 4 by ear propagation: the answer of enumeration, in about linear time on random graphs."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import MATMUL_VALUES, Flags, Floats, Integers, blocks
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
    check_equations(sums, pairs, n, offsets)
    tolerance = tolerance or rounding_tolerance(sums, offsets)
    graph = adjacency(pairs, n)
    _, component = connected_components(graph)
    planner = EarPlanner(pairs, n, _repeated_equations(pairs, offsets))
    images = np.full((n, sums.shape[1]), np.nan)
    for label in np.unique(component[~in_bipartite_component(graph)]):
        members = np.flatnonzero(component == label)
        candidates = Candidates(sums, offsets, tolerance)
        for ear in planner.ears(int(members[np.diff(graph.indptr)[members].argmax()])):
            if ear.closing is None:
                candidates.extend(ear)
            else:
                candidates.start(ear, ear.closing)
        candidates.write_agreed(images)
    residual = _checked_residual(images, sums, pairs, offsets, tolerance)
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
        targets = signs[pattern].T * sums[:, self.pixels]
        if self.offsets is not None:
            targets -= self.offsets[edges][:, self.pixels]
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
        found = []
        for block in blocks(len(self.pixels), width, MATMUL_VALUES):
            values, residuals = self._branches(ear, block)
            if self._store_if_forced(ear, values, residuals):
                return
            branch, column = np.nonzero(residuals <= self.tolerance)
            kept = block.start + column, values[:, branch, column], residuals[branch, column]
            found.append(kept)
        parents, values, residuals = (np.hstack(part) for part in zip(*found, strict=True))
        survivors = np.bincount(self.pixels[parents], minlength=self.sums.shape[1])
        if not survivors.all():
            raise no_solution(int(survivors.argmin()))
        columns = self._make_room(parents, len(ear.walk))
        self.residuals[:] = np.inf
        self.residuals[columns] = residuals
        for link, row in zip(ear.walk, values, strict=True):
            self.values[len(self.rows), columns] = row
            self.rows[link.vertex] = len(self.rows)

    def write_agreed(self, images: Floats) -> None:
        """Write the values on which all of a pixel's candidates agree."""
        order = np.lexsort([self.residuals, self.pixels])
        order = order[np.isfinite(self.residuals[order])]
        leads = np.diff(self.pixels[order], prepend=-1) > 0
        best, rivals = order[leads], order[~leads]
        contested = self.pixels[rivals]
        for vertex, row in self.rows.items():
            images[vertex] = self.values[row, best]
            gaps = np.abs(self.values[row, rivals] - images[vertex, contested])
            images[vertex, contested[gaps > AGREEMENT * self.tolerance]] = np.nan

    def _branches(self, ear: Ear, block: slice) -> tuple[Floats, Floats]:
        """For some columns, every branch's values (step × branch × column) and its residual."""
        pixels, steps = self.pixels[block], len(ear.walk)
        values = np.empty((steps, *(2,) * steps, len(pixels)))  # an axis for each step's sign
        new = {link.vertex: values[step] for step, link in enumerate(ear.walk)}

        def value(vertex: int) -> Floats:
            return new[vertex] if vertex in new else self.values[self.rows[vertex], block]

        def known_part(link: Link) -> Floats:
            """x_other + u."""
            other = value(link.other)
            return other if self.offsets is None else other + self.offsets[link.edge].take(pixels)

        for step, link in enumerate(ear.walk):
            size = self.sums[link.edge].take(pixels)
            both = np.array([size, -size], float)
            both[1, size == 0] = np.nan  # ±0 is one branch
            np.subtract(both.reshape(2, *(1,) * step, -1), known_part(link), out=values[step])
        residuals = self.residuals[block]
        settled = self.sums.shape[1] if len(pixels) == len(self.pixels) else 0
        for link in ear.tests:
            total = value(link.vertex) + known_part(link)
            miss = np.abs(total) - np.abs(self.sums[link.edge].take(pixels))
            residuals = np.maximum(residuals, np.abs(miss))
            if np.count_nonzero(residuals <= self.tolerance) <= settled:
                break  # nothing is left to decide, and the final check tests the other edges
        return values.reshape(steps, 2**steps, len(pixels)), residuals.reshape(2**steps, -1)

    def _store_if_forced(self, ear: Ear, values: Floats, residuals: Floats) -> bool:
        """The usual case, in place: one new vertex, and one sign that fits in each live column."""
        if residuals.shape != (2, len(self.pixels)) or len(self.rows) == len(self.values):
            return False
        first, second = residuals <= self.tolerance
        if not np.array_equal(first ^ second, np.isfinite(self.residuals)):
            return False
        self.values[len(self.rows)] = np.where(second, values[0, 1], values[0, 0])
        self.residuals = np.fmin(*residuals)
        self.rows[ear.walk[0].vertex] = len(self.rows)
        return True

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
        placed = self.values[: len(self.rows)]
        self.values = np.zeros((4 * rows, len(sources)))  # untouched rows take no memory
        placed.take(sources, axis=1, out=self.values[: len(placed)], mode="clip")
        self.pixels, self.residuals = self.pixels[sources], np.empty(len(sources))
        return np.argsort(order)

    def _check_work(self, steps: int, *, kept: bool = False) -> None:
        trials = 2**steps * len(self.pixels)
        if steps > MAX_EAR or trials > MAX_TRIALS or (kept and trials * steps > MAX_SPARE_VALUES):
            raise _too_sparse()


def _checked_residual(
    images: Floats, sums: Floats, pairs: Integers, offsets: Floats | None, tolerance: float
) -> float:
    """The largest error in any equation between known values, which rounding must explain."""
    worst = np.zeros(sums.shape[1])
    for block in blocks(len(sums), 8 * sums.shape[1]):
        errors = images[pairs[block, 0]] + images[pairs[block, 1]]
        if offsets is not None:
            errors += offsets[block]
        np.abs(errors, out=errors)
        errors -= np.abs(sums[block])
        worst = np.fmax(worst, np.fmax.reduce(np.abs(errors, out=errors)))  # fmax skips NaN
    if worst.max() > 2 * tolerance:
        raise no_solution(int(worst.argmax()))
    return float(worst.max())


def _repeated_equations(pairs: Integers, offsets: Floats | None) -> Flags:
    """The edges that have the images and the public part of an earlier edge."""
    ends = np.sort(pairs).astype(np.int64)
    codes = ends @ [ends.max() + 1, 1]
    _, bundles, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    repeat = np.zeros(len(pairs), bool)
    distinct: dict[int, list[int]] = {}
    for edge in np.flatnonzero(sizes[bundles] > 1).tolist():
        twins = distinct.setdefault(bundles[edge], [])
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
