"""The order in which ear propagation visits the graph: an odd cycle, then one short ear at a time.

An ear is a path of new vertices whose far end is tied back by further edges. Walking it gives two
candidates a step, and the edges that tie it back reject all but the true one.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from mi_lib.instahide.arrays import Flags, Integers


class Link(NamedTuple):
    """An edge, seen from one of its ends."""

    vertex: int
    other: int
    edge: int


@dataclass(frozen=True)
class Ear:
    """New vertices, each computed from an earlier one, and the edges left over to test them."""

    walk: list[Link]
    tests: list[Link]
    closing: int | None = None
    """Only a component's first ear has this edge. It closes the walk into an odd cycle."""


class EarPlanner:
    """Hands out ears. What they never reach hangs by one edge and has no odd cycle: it is open.

    A `repeat` edge has the same equation as an earlier one, so it can test but not decide.
    """

    def __init__(self, pairs: Integers, n: int, repeat: Flags) -> None:
        self.links: list[list[Link]] = [[] for _ in range(n)]
        self.repeats: list[list[Link]] = [[] for _ in range(n)]
        for edge, (a, b) in enumerate(pairs.tolist()):
            table = self.repeats if repeat[edge] else self.links
            table[a].append(Link(a, b, edge))
            table[b].append(Link(b, a, edge))
        self.placed: set[int] = set()
        self.frontier: dict[int, Link] = {}  # unplaced vertex -> its first link to a placed one
        self.ready: deque[int] = deque()  # vertices with a second such link

    def ears(self, root: int) -> Iterator[Ear]:
        """The ears of `root`'s component, which must not be bipartite."""
        self.frontier.clear()
        yield self._odd_cycle(root)
        while self.frontier:
            if self.ready:
                if (vertex := self.ready.popleft()) not in self.placed:
                    yield self._place([self.frontier[vertex]])
            elif found := self._search(dict(self.frontier)):
                (left, right), _ = found
                yield self._place(list(dict.fromkeys(left + right)))
            else:
                break
        self.ready.clear()

    def _odd_cycle(self, root: int) -> Ear:
        found = self._search({root: Link(root, -1, -1)})
        assert found is not None
        (left, right), bridge = found
        shared = sum(a == b for a, b in zip(left, right, strict=True))
        # Round the cycle: down the left path, across the bridge, and back up the right one.
        around = [link.vertex for link in [*left[shared - 1 :], *reversed(right[shared:])]]
        edges = [link.edge for link in [*left[shared:], bridge, *reversed(right[shared:])]]
        walk = [Link(b, a, edge) for (a, b), edge in zip(pairwise(around), edges, strict=False)]
        self.placed.add(around[0])
        self._extend_frontier(around[0])
        return self._place(walk, closing=edges[-1])

    def _search(self, parents: dict[int, Link]) -> tuple[list[list[Link]], Link] | None:
        """Breadth first, until an edge joins two branches or closes an odd cycle within one."""
        branch = {vertex: vertex for vertex in parents}
        depth = dict.fromkeys(parents, 0)
        queue = deque(parents)
        while queue:
            vertex = queue.popleft()
            for link in self.links[vertex]:
                if (other := link.other) in self.placed:
                    continue
                if other not in parents:
                    parents[other] = Link(other, vertex, link.edge)
                    branch[other], depth[other] = branch[vertex], depth[vertex] + 1
                    queue.append(other)
                elif branch[other] != branch[vertex] or depth[other] == depth[vertex]:
                    return [_path_to(end, parents) for end in (vertex, other)], link
        return None

    def _place(self, walk: list[Link], closing: int | None = None) -> Ear:
        used = {closing, *(link.edge for link in walk)}
        tests = []
        for vertex, *_ in walk:
            self.placed.add(vertex)
            self.frontier.pop(vertex, None)
            links = self.links[vertex] + self.repeats[vertex]
            tests += [link for link in links if link.other in self.placed and link.edge not in used]
        for vertex, *_ in walk:
            self._extend_frontier(vertex)
        return Ear(walk, tests, closing)

    def _extend_frontier(self, vertex: int) -> None:
        for _, other, edge in self.links[vertex]:
            if other in self.frontier:
                self.ready.append(other)
            elif other not in self.placed:
                self.frontier[other] = Link(other, vertex, edge)


def _path_to(vertex: int, parents: dict[int, Link]) -> list[Link]:
    path = [parents[vertex]]
    while path[-1].other in parents:
        path.append(parents[path[-1].other])
    return path[::-1]
