import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lib.errors import MiLibError
from mi_lib.instahide import Status, solve_by_ears, solve_by_enumeration
from mi_lib.instahide.complexity import predicted_success, recovery_rate
from mi_lib.instahide.encoder import random_pairs

SOLVERS = pytest.mark.parametrize("solve", [solve_by_enumeration, solve_by_ears])
K4 = list(nx.complete_graph(4).edges)


def equations(pairs, n, *, public, d=4, seed=0):
    rng = np.random.default_rng(seed)
    truth, pairs = rng.standard_normal((n, d)), np.array(pairs)
    offsets = rng.standard_normal((len(pairs), d)) if public else None
    sums = abs(truth[pairs].sum(1) + (offsets if public else 0))
    return truth, (sums, pairs, n, offsets)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.integers(3, 10), st.integers(0, 5), st.booleans(), st.integers(0, 10**6))
def test_ears_determine_exactly_what_enumeration_does(n, extra, public, seed):
    pairs = random_pairs(n, min(n + extra, 13), np.random.default_rng(seed))
    truth, problem = equations(pairs, n, public=public, seed=seed + 1)
    slow, fast = solve_by_enumeration(*problem), solve_by_ears(*problem)
    assert (fast.determined == slow.determined).all() and fast.status == slow.status
    if fast.determined.any():
        assert np.allclose(abs(fast.images[fast.determined]), abs(truth[fast.determined]))
        assert fast.error(truth) < 1e-9 and slow.error(truth) < 1e-9


@SOLVERS
def test_each_unknown_image_gets_its_reason(solve):
    square, triangle = [(5, 6), (6, 7), (7, 8), (8, 5)], [(10, 11), (11, 12), (12, 10)]
    truth, problem = equations([*K4, (0, 4), *square, *triangle], 13, public=True)
    found = solve(*problem)
    assert found.status == (
        *[Status.DETERMINED] * 4, Status.DEGREE_ONE, *[Status.BIPARTITE] * 4, Status.UNUSED,
        *[Status.SEVERAL] * 3,
    )  # fmt: skip
    assert np.allclose(found.images[:4], truth[:4]) and np.isnan(found.images[4:]).all()
    assert found.sign_groups is None


@SOLVERS
def test_without_offsets_each_component_has_its_own_pixel_signs(solve):
    truth, problem = equations([*K4, *(np.array(K4) + 4)], 8, public=False, d=40)
    found = solve(*problem)
    assert found.sign_groups.tolist() == [0] * 4 + [1] * 4
    signs = (found.images / truth).reshape(2, 4, 40)
    assert np.allclose(abs(signs), 1) and np.allclose(signs, signs[:, :1])


@SOLVERS
@pytest.mark.parametrize("same_public_part", [False, True])
def test_a_parallel_edge_helps_only_with_another_public_part(solve, same_public_part):
    _, (sums, pairs, n, offsets) = equations([*K4, (0, 4), (4, 0)], 5, public=True)
    if same_public_part:
        sums[-1], offsets[-1] = sums[-2], offsets[-2]
    expected = Status.DEGREE_ONE if same_public_part else Status.DETERMINED
    assert solve(sums, pairs, n, offsets).status[4] == expected


@SOLVERS
@pytest.mark.parametrize("edge", range(10))
def test_one_wrong_value_in_any_equation_is_caught(solve, edge):
    _, problem = equations(nx.complete_graph(5).edges, 5, public=True)
    problem[0][edge, 2] += 1e-6
    with pytest.raises(MiLibError, match="pixel 2"):
        solve(*problem)


@SOLVERS
def test_a_pixel_that_is_zero_everywhere(solve):
    _, problem = equations(nx.petersen_graph().edges, 10, public=False)
    problem[0][:, 1] = 0
    found = solve(*problem)
    assert found.determined.all() and not found.images[:, 1].any()


@pytest.mark.parametrize("public", [False, True])
def test_float32_leaves_few_values_unknown_and_none_wrong(public):
    pairs = random_pairs(300, 1700, np.random.default_rng(1))
    truth, (sums, pairs, n, offsets) = equations(pairs, 300, public=public, d=2000)
    found = solve_by_ears(sums.astype("f4"), pairs, n, offsets.astype("f4") if public else None)
    assert found.determined.mean() > 0.9999 and found.error(truth) < 2e-4


def test_many_leaves_cost_nothing():
    truth, problem = equations([*K4, *[(0, leaf) for leaf in range(4, 204)]], 204, public=True)
    found = solve_by_ears(*problem)
    assert found.counts() == {Status.DETERMINED: 4, Status.DEGREE_ONE: 200}
    assert found.error(truth) < 1e-9


def test_hopeless_sizes_are_refused():
    _, problem = equations(nx.cycle_graph(41).edges, 41, public=True)
    with pytest.raises(MiLibError, match="enumeration is limited"):
        solve_by_enumeration(*problem)
    with pytest.raises(MiLibError, match="long cycles"):
        solve_by_ears(*problem)


@pytest.mark.parametrize("m", [51, 82, 150])
def test_success_follows_the_minimum_degree_formula(m):
    assert recovery_rate(30, m, trials=60) == pytest.approx(predicted_success(30, m), abs=0.15)
