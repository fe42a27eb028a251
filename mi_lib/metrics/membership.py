"""Membership tests: can training images be told from held-out ones? An AUC of 0.5 means no."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import rankdata

from mi_lib.errors import MiLibError
from mi_lib.metrics.accuracy import Z95, Estimate, checked_logits
from mi_lib.metrics.frechet import checked_features
from mi_lib.metrics.prdc import nearest


def loss_threshold_auc(
    member_logits: np.ndarray,
    member_labels: np.ndarray,
    other_logits: np.ndarray,
    other_labels: np.ndarray,
) -> Estimate:
    """How often a member's loss is below that of a non-member of its class (Yeom et al., 2018)."""
    members, others = log_odds(member_logits, member_labels), log_odds(other_logits, other_labels)
    return stratified_auc(members, member_labels, others, other_labels)


def nearness_auc(
    reconstructions: np.ndarray,
    members: np.ndarray,
    others: np.ndarray,
    member_labels: np.ndarray | None = None,
    other_labels: np.ndarray | None = None,
) -> Estimate:
    """How often a member lies nearer to some reconstruction than a non-member does.

    Each array has one row per image: all uint8 images, or all features. Give the labels if the two
    sides' class mixes may differ; then only images of one class are compared.
    """
    arrays = [np.asarray(array) for array in (reconstructions, members, others)]
    if len({(array.dtype == np.uint8, array.shape[1:]) for array in arrays}) > 1:
        kinds = ", ".join(f"{array.dtype} {array.shape}" for array in arrays)
        raise MiLibError(f"Need uint8 images of one size, or features of one length, not {kinds}.")
    drawn, *sides = (array.reshape(len(array), np.prod(array.shape[1:])) for array in arrays)
    inside, outside = (-nearest(*checked_features(side, drawn, least=1))[1] for side in sides)
    if member_labels is None and other_labels is None:
        member_labels, other_labels = np.zeros(len(inside)), np.zeros(len(outside))
    member_labels, other_labels = np.asarray(member_labels), np.asarray(other_labels)
    if (member_labels.shape, other_labels.shape) != (inside.shape, outside.shape):
        raise MiLibError("Give one label for each member and each non-member, or no labels.")
    return stratified_auc(inside, member_labels, outside, other_labels)


def log_odds(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Ranks images as the loss does, but does not round to 0 when the model is sure."""
    logits, labels = checked_logits(logits, labels)
    intended = labels[:, None] == np.arange(logits.shape[1])
    return logits[intended] - logsumexp(np.where(intended, -np.inf, logits), axis=1)


class _Stratum(NamedTuple):
    auc: float
    members: int
    others: int
    variance: float  # DeLong's


def _stratum(members: np.ndarray, others: np.ndarray) -> _Stratum:
    m, n, ranks = len(members), len(others), rankdata(np.concatenate([members, others]))
    beaten, lost = (ranks[:m] - rankdata(members)) / n, (ranks[m:] - rankdata(others)) / m
    return _Stratum(beaten.mean(), m, n, beaten.var() / m + lost.var() / n)


def stratified_auc(
    members: np.ndarray,
    member_labels: np.ndarray,
    others: np.ndarray,
    other_labels: np.ndarray,
    z: float = Z95,
) -> Estimate:
    """P(a member scores higher), ties counting half, within classes: an easy class is no member.

    The interval is Newcombe's (2006) score interval, which is the Mann-Whitney test at 0.5 and
    keeps a width at 0 and 1. It is widened where DeLong's variance is the larger.
    """
    member_labels, other_labels = np.asarray(member_labels), np.asarray(other_labels)
    strata = [
        _stratum(members[member_labels == label], others[other_labels == label])
        for label in np.intersect1d(member_labels, other_labels)
    ]
    if not strata:
        raise MiLibError("The members and the non-members have no class in common.")
    aucs, m, n, variances = np.array(strata).T
    weights = m * n / (m + n + 1)  # van Elteren's
    value, weights = float(np.average(aucs, weights=weights)), weights / weights.sum()

    def variance(auc: float) -> float:
        pairs = 1 + ((m + n) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
        return float(auc * (1 - auc) * weights**2 @ (pairs / (m * n)))

    widening = max(1.0, weights**2 @ variances / variance(value)) if 0 < value < 1 else 1.0

    def excess(auc: float) -> float:
        return (auc - value) ** 2 - z**2 * widening * variance(auc)

    inner = float(np.clip(value, 1e-12, 1 - 1e-12))
    low, high = (end if value == end else brentq(excess, end, inner) for end in (0.0, 1.0))
    return Estimate(value, low, high)
