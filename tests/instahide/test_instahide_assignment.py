import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lib.errors import MiLibError
from mi_lib.instahide import assign_pairs
from mi_lib.instahide.encoder import random_pairs

WHITNEY_EXCEPTIONS = [
    nx.complete_graph(3),
    nx.star_graph(3),
    nx.Graph([(0, 1), (1, 2), (2, 0), (0, 3)]),
    nx.diamond_graph(),
    nx.complete_graph(4),
]


def gram_of(pairs):
    return np.array([[len({*a} & {*b}) for b in pairs] for a in pairs])


def stars(pairs, rows):
    return {tuple(i for i in rows if vertex in pairs[i]) for vertex in np.unique(pairs[rows])}


def test_every_connected_graph_up_to_seven_vertices():
    for graph in nx.graph_atlas_g()[2:]:
        if not nx.is_connected(graph):
            continue
        pairs = np.array(graph.edges)
        found = assign_pairs(gram_of(pairs))
        exception = any(nx.is_isomorphic(graph, other) for other in WHITNEY_EXCEPTIONS)
        assert found.ambiguous.tolist() == [exception] * len(pairs)
        rows = list(range(len(pairs)))
        assert exception or stars(found.pairs, rows) == stars(pairs, rows)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(2, 25), st.integers(1, 50), st.integers(0, 999))
def test_multigraphs_with_several_components(n, m, seed):
    pairs = random_pairs(n, m, np.random.default_rng(seed))
    found = assign_pairs(gram_of(pairs))
    assert (gram_of(found.pairs) == gram_of(pairs)).all()
    sure = np.flatnonzero(~found.ambiguous).tolist()
    assert stars(found.pairs, sure) == stars(pairs, sure)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(4, 9), st.floats(0.3, 0.9), st.integers(0, 999))
def test_accepts_exactly_the_line_graphs_that_networkx_does(size, density, seed):
    graph = nx.gnp_random_graph(size, density, seed)
    graph = graph.subgraph(max(nx.connected_components(graph), key=len))
    gram = nx.to_numpy_array(graph, dtype=int) + 2 * np.eye(len(graph), dtype=int)
    try:
        nx.inverse_line_graph(graph)
    except nx.NetworkXError:
        with pytest.raises(MiLibError, match="no assignment"):
            assign_pairs(gram)
    else:
        assert (gram_of(assign_pairs(gram).pairs) == gram).all()


@pytest.mark.parametrize(
    "gram",
    [
        [[2, 1]],
        [[1, 0], [0, 1]],
        [[2, 3], [3, 2]],
        [[2, 1], [0, 2]],
        [[2, 2, 1], [2, 2, 0], [1, 0, 2]],
    ],
)
def test_malformed_gram_matrices_are_refused(gram):
    with pytest.raises(MiLibError, match="Gram matrix"):
        assign_pairs(gram)
