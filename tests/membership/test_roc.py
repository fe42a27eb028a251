from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import laplace, norm
from sklearn.metrics import roc_auc_score

from mi_lib.metrics.roc import Roc, dp_bound


def gaussians(rng, shift, members=400, others=400):
    is_member = np.arange(members + others) < members
    scores = rng.normal(size=len(is_member)) + shift * is_member
    return Roc(scores, is_member, np.zeros(len(scores), int))


@given(st.integers(0, 1000), st.integers(100, 350), st.floats(0, 3))
def test_rates_are_those_of_the_best_threshold(seed, others, shift):
    roc = gaussians(np.random.default_rng(seed), shift, 50, others)
    roc = Roc(roc.scores.round(1), roc.is_member, roc.labels)
    inside, outside = roc.scores[roc.is_member], roc.scores[~roc.is_member]
    allowed = [t for t in [*roc.scores, np.inf] if np.mean(outside >= t) <= 0.01]
    best = max(np.mean(inside >= threshold) for threshold in allowed)
    assert roc.tpr_at(0.01).value == pytest.approx(best)
    assert roc.found_by_class(0.01)[0].value == pytest.approx(best, abs=0.15)
    assert roc.auc.value == pytest.approx(roc_auc_score(roc.is_member, roc.scores))
    assert roc.tpr_at(0.001) is None


def test_the_rates_interval_holds_the_truth():
    rng, truth = np.random.default_rng(0), norm.sf(norm.isf(0.01) - 1.5)
    intervals = [gaussians(rng, 1.5).tpr_at(0.01) for _ in range(200)]
    assert np.mean([low <= truth <= high for _, low, high in intervals]) >= 0.92
    assert np.mean([high - low for _, low, high in intervals]) < 0.3


def test_a_class_that_is_mostly_members_is_no_leak():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 1500)
    is_member = rng.random(3000) < np.where(labels, 0.9, 0.3)
    roc = Roc(rng.normal(size=3000) + 3 * labels, is_member, labels)
    assert roc.auc.low < 0.5 < roc.auc.high and roc.tpr_at(0.01).value < 0.04
    assert not roc.beats_guessing(0.01)


def test_the_top_test_counts_every_relabelling_within_classes():
    scores, labels = np.array([7, 5, 3, 1, 6, 4, 2]), np.repeat([0, 1], [4, 3])
    is_member = np.array([1, 1, 0, 0, 1, 0, 0], bool)
    deals = [a + b for a in permutations(is_member[:4]) for b in permutations(is_member[4:])]
    for count in range(1, 8):
        top = scores > 7 - count
        expected = np.mean(np.array(deals)[:, top].sum(axis=1) >= is_member[top].sum())
        assert Roc(scores, is_member, labels).top_p_value(count) == pytest.approx(expected)


def test_a_few_exposed_images_are_seen_though_the_auc_is_not_moved():
    roc = gaussians(np.random.default_rng(0), 0, 1000, 1000)
    assert not roc.beats_guessing(0.001)
    roc.scores[:20] += 10
    assert roc.auc.low < 0.5 and roc.beats_guessing(0.001)


def test_guessing_keeps_its_level():
    rng = np.random.default_rng(0)
    assert np.mean([gaussians(rng, 0, 60, 200).beats_guessing(0.05) for _ in range(400)]) <= 0.06
    assert not Roc(np.zeros(99), np.arange(99) < 50, np.zeros(99, int)).beats_guessing(0.05)


@pytest.mark.parametrize("epsilon", [0.5, 1, 4])
def test_the_laplace_mechanism_touches_the_dp_bound(epsilon):
    thresholds = np.linspace(-8, 8 + epsilon, 200)
    fpr, tpr = laplace.sf(thresholds), laplace.sf(thresholds, epsilon)
    bound, outer = dp_bound(fpr, epsilon, 0), (thresholds < 0) | (thresholds > epsilon)
    assert (tpr <= bound + 1e-9).all()
    np.testing.assert_allclose(tpr[outer], bound[outer], atol=1e-9)
