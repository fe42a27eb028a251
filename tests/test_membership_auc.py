import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import norm
from sklearn.metrics import pairwise_distances, roc_auc_score

from mi_lib import MiLibError
from mi_lib.datasets import load
from mi_lib.metrics import loss_threshold_auc, nearness_auc


def oracle(members, others):
    return roc_auc_score([1] * len(members) + [0] * len(others), [*members, *others])


def binary(scores):
    return np.stack([scores, np.zeros(len(scores))], axis=1), np.zeros(len(scores), int)


@given(*[st.lists(st.integers(-3, 3), min_size=1, max_size=20)] * 2)
def test_tied_scores_agree_with_scikit_learn(members, others):
    found = loss_threshold_auc(*binary(members), *binary(others))
    assert found.value == pytest.approx(oracle(members, others))
    assert 0 <= found.low <= found.value <= found.high <= 1 and found.low < found.high


def test_the_score_is_the_cross_entropy():
    members, others = np.random.default_rng(0).normal(size=(2, 80, 5))
    members[:, 2] += 1
    labels = np.full(80, 2)
    expected = oracle(log_softmax(members, axis=1)[:, 2], log_softmax(others, axis=1)[:, 2])
    assert loss_threshold_auc(members, labels, others, labels).value == pytest.approx(expected)


def test_losses_that_round_to_zero_are_still_ranked():
    assert loss_threshold_auc(*binary(np.full(30, 900.0)), *binary(np.full(30, 800.0))).value == 1


def test_an_easy_class_is_not_mistaken_for_membership():
    rng = np.random.default_rng(0)
    sides = []
    for share in (0.9, 0.1):
        labels = (rng.random(1000) < share).astype(int)
        sides += [rng.normal(size=(1000, 2)) + [0, 5] * labels[:, None], labels]
    members, member_labels, others, other_labels = sides
    for found in (
        loss_threshold_auc(*sides),
        nearness_auc(np.array([[0.0, 5]]), members, others, member_labels, other_labels),
    ):
        assert found.low < 0.5 < found.high


def test_nearness_agrees_with_scikit_learn():
    drawn, members, others = np.random.default_rng(0).normal(size=(3, 50, 6))
    scores = [-pairwise_distances(side, drawn).min(axis=1) for side in (members, others)]
    assert nearness_auc(drawn, members, others).value == pytest.approx(oracle(*scores))


def test_planted_copies_are_found_and_strangers_are_not():
    members, others, strangers = np.split(load("mnist-12k").images[:600], 3)
    noisy = np.clip(members + np.random.default_rng(0).normal(0, 20, members.shape), 0, 255)
    assert nearness_auc(noisy.astype(np.uint8), members, others).low > 0.95
    assert nearness_auc(members[:60], members, others).low > 0.5
    null = nearness_auc(strangers, members, others)
    assert null.low < 0.5 < null.high


@pytest.mark.parametrize("classes", [1, 20])
def test_the_interval_covers_a_true_null(classes):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        drawn, members, others = (rng.normal(size=(count, 4)) for count in (10, 80, 40))
        labels = rng.integers(classes, size=80), rng.integers(classes, size=40)
        found = nearness_auc(drawn, members, others, *labels)
        covered.append(found.low <= 0.5 <= found.high)
    assert 0.92 <= np.mean(covered) <= 0.985


def test_the_interval_covers_a_known_auc_with_unequal_spreads():
    rng, truth = np.random.default_rng(0), norm.cdf(2 / np.hypot(1, 4))
    draws = [(binary(rng.normal(2, 1, 400)), binary(rng.normal(0, 4, 60))) for _ in range(300)]
    found = [loss_threshold_auc(*members, *others) for members, others in draws]
    assert np.mean([auc.low <= truth <= auc.high for auc in found]) >= 0.92


def test_bad_input_is_refused():
    images = np.zeros((4, 8, 8, 1), np.uint8)
    with pytest.raises(MiLibError, match="uint8 images of one size"):
        nearness_auc(images / 255, images, images)
    with pytest.raises(MiLibError, match="at least 1"):
        nearness_auc(images, images[:0], images)
    with pytest.raises(MiLibError, match="no class in common"):
        loss_threshold_auc(np.zeros((2, 2)), [0, 0], np.zeros((2, 2)), [1, 1])
