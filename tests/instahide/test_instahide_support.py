from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lib import instahide as ih
from mi_lib.errors import MiLibError
from mi_lib.instahide import sdp
from mi_lib.instahide.support import moment_matrix


def test_moment_matrix_estimates_the_public_weights():
    data = ih.encode_gaussian(n=2, m=1, d=200_000, k_pub=2, n_pub=5)
    weights = np.isin(np.arange(5), data.supports[0]) / 2
    moments = moment_matrix(data.encodings[0], data.public)
    assert np.allclose(moments, 2 * np.outer(weights, weights), atol=0.03)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.integers(1, 4), st.integers(0, 999))
def test_fast_supports_agree_with_the_full_sdp(k_pub, seed):
    data = ih.encode_gaussian(n=2, m=1, d=3072, k_pub=k_pub, n_pub=30, seed=seed)
    full = ih.sdp_support(data.encodings[0], data.public, k_pub).tolist()
    assert full == data.supports[0].tolist()
    assert ih.screened_support(data.encodings[0], data.public, k_pub).tolist() == full
    assert ih.greedy_supports(data.encodings, data.public, k_pub).tolist() == [full]


def test_greedy_mostly_finds_the_brute_force_optimum_where_the_diagonal_misleads():
    data = ih.encode_gaussian(n=5, m=40, d=400, k_pub=3, n_pub=30)
    subsets = np.array(list(combinations(range(30), 3)))
    greedy_wrong = diagonal_wrong = 0
    for encoding, found in zip(
        data.encodings, ih.greedy_supports(data.encodings, data.public, 3), strict=True
    ):
        moments = moment_matrix(encoding, data.public)
        best = subsets[moments[subsets[:, :, None], subsets[:, None]].sum((1, 2)).argmax()]
        greedy_wrong += {*found} != {*best}
        diagonal_wrong += {*np.argsort(-moments.diagonal())[:3]} != {*best}
    assert greedy_wrong <= 2 and diagonal_wrong >= 6


@pytest.mark.parametrize("iterations", [2, 10])
def test_an_unfinished_solve_is_an_error(monkeypatch, iterations):
    monkeypatch.setattr(sdp, "MAX_ITERATIONS", iterations)
    data = ih.encode_gaussian(n=2, m=1, d=500, k_pub=2, n_pub=10)
    with pytest.raises(MiLibError, match="status"):
        ih.sdp_support(data.encodings[0], data.public, 2)


def test_the_full_sdp_refuses_a_large_pool():
    with pytest.raises(MiLibError, match="limited to 300"):
        ih.sdp_support(np.ones(4), np.ones((100_000, 4)), 2)
