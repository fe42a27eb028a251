"""ROC curves of membership scores, and their true-positive rates where false positives are rare."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_curve

from mi_lib.errors import MiLibError
from mi_lib.metrics.accuracy import Estimate
from mi_lib.metrics.membership import stratified_auc

DRAWS = 4000


def class_balance(is_member: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Weights that give both sides one mix of classes, so that a class says nothing itself.

    A class that only one side has gets 0.
    """
    _, classes = np.unique(labels, return_inverse=True)
    members, others = (np.bincount(classes, side) for side in (is_member, ~is_member))
    shares = members * others / (members + others)
    weights = shares[classes] / np.where(is_member, members[classes], others[classes])
    if not weights.any():
        raise MiLibError("The members and the non-members have no class in common.")
    return weights / weights[weights > 0].mean()


@dataclass(frozen=True, eq=False)
class Roc:
    scores: np.ndarray  # higher for likelier members
    is_member: np.ndarray
    labels: np.ndarray  # images are compared within classes

    @property
    def auc(self) -> Estimate:
        inside, outside = self.is_member, ~self.is_member
        return stratified_auc(
            self.scores[inside], self.labels[inside], self.scores[outside], self.labels[outside]
        )

    @property
    def counts(self) -> tuple[float, float]:
        """The members and the non-members, in effect: unequal weights make them fewer."""
        weights = class_balance(self.is_member, self.labels)
        inside, outside = (
            float(w.sum() ** 2 / (w @ w))
            for w in (weights[self.is_member], weights[~self.is_member])
        )
        return inside, outside

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """False- and true-positive rates, from (0, 0) to (1, 1)."""
        weights = class_balance(self.is_member, self.labels)
        fpr, tpr, _ = roc_curve(
            self.is_member, self.scores, sample_weight=weights, drop_intermediate=False
        )
        return fpr, tpr

    def tpr_at(self, rate: float) -> Estimate | None:
        """The share of members found at `rate` of false positives; None with too few to tell.

        The interval allows for the threshold's own error: it draws how many non-members lie above
        the true threshold, and then the members' share above that.
        """
        present = np.isin(self.labels, self.labels[self.is_member])
        if np.sum(present & ~self.is_member) * rate < 1 - 1e-9:
            return None
        (fpr, tpr), (members, others) = self.curve(), self.counts

        def found(rates: np.ndarray | float) -> np.ndarray:
            return tpr[np.searchsorted(fpr, np.add(rates, 1e-12), side="right") - 1]

        rng, value = np.random.default_rng(0), float(found(rate))
        above = rng.binomial(round(others), rate, DRAWS)
        # The threshold lies somewhere between two non-members' scores.
        most = found((above + 0.5) / others)
        least = np.where(above > 0, found(np.maximum(above - 0.5, 0) / others), 0)
        shares = rng.uniform(least, most)
        draws = rng.beta(members * shares + 0.5, members * (1 - shares) + 0.5)
        low, high = np.quantile(draws, [0.025, 0.975])
        return Estimate(value, min(float(low), value), max(float(high), value))

    def of(self, label: int) -> "Roc":
        rows = self.labels == label
        return Roc(self.scores[rows], self.is_member[rows], self.labels[rows])


@dataclass(frozen=True)
class MembershipScores:
    """The figures that every table and audit reports of one attack."""

    auc: Estimate
    tpr_at_1pct_fpr: Estimate | None
    tpr_at_01pct_fpr: Estimate | None

    @classmethod
    def of(cls, roc: Roc) -> "MembershipScores":
        return cls(roc.auc, roc.tpr_at(0.01), roc.tpr_at(0.001))


def dp_bound(fpr: np.ndarray, epsilon: float, delta: float) -> np.ndarray:
    """The highest true-positive rate that (ε, δ)-DP allows (Kairouz, Oh and Viswanath, 2015)."""
    ends = np.exp(epsilon) * fpr + delta, 1 - np.exp(-epsilon) * (1 - delta - fpr)
    return np.minimum(np.minimum(*ends), 1)
