from itertools import product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lib.errors import MiLibError
from mi_lib.instahide import hardness


def largest_cut(graph):
    choices = product([False, True], repeat=len(graph))
    return max(nx.cut_size(graph, [v for v in graph if side[v]]) for side in choices)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.sampled_from([4, 6, 8]), st.integers(0, 999))
def test_the_regressions_minimum_is_a_maximum_cut(n, seed):
    graph, copies = nx.random_regular_graph(3, n, seed), 100
    best = largest_cut(graph)
    uncut = graph.number_of_edges() - best
    problem = hardness.max_cut_regression(graph, copies)
    z = problem.minimiser()
    loss = np.square(abs(problem.matrix @ z) - problem.targets).sum()
    assert problem.loss(z) == pytest.approx(loss, abs=1e-9)
    assert 4 * uncut * copies / (copies + 6) - 1e-9 <= loss <= 4 * uncut + 1e-9
    assert nx.cut_size(graph, [v for v, value in zip(graph, z, strict=True) if value > 0]) == best
    assert hardness.cut_size(graph, hardness.max_cut_by_brute_force(graph)) == best


def test_the_sdp_of_a_pentagon_has_its_closed_form():
    rounded = hardness.max_cut_by_sdp(nx.cycle_graph(5))
    assert rounded.bound == pytest.approx(2.5 * (1 + np.cos(np.pi / 5)), abs=1e-4)
    assert hardness.cut_size(nx.cycle_graph(5), rounded.sides) == 4


def test_rounding_meets_the_goemans_williamson_ratio():
    graph = nx.petersen_graph()
    rounded = hardness.max_cut_by_sdp(graph, roundings=500)
    assert 0.878 * rounded.bound <= rounded.sizes.mean() <= largest_cut(graph) <= rounded.bound


def test_brute_force_refuses_large_graphs():
    with pytest.raises(MiLibError, match="limited to 20"):
        hardness.max_cut_by_brute_force(nx.cycle_graph(60))
