"""ROC curves of membership scores, and their true-positive rates where false positives are rare."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import hypergeom, norm
from sklearn.metrics import roc_curve

from mi_lib.errors import MiLibError
from mi_lib.metrics.accuracy import Z95, Estimate, wilson_interval
from mi_lib.metrics.membership import stratified_auc

DRAWS = 4000
ACCUSED_SHARES, FEWEST_ACCUSED = (0.01, 0.05), 15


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
        return self._auc(Z95)

    def _auc(self, z: float) -> Estimate:
        inside, outside = self.is_member, ~self.is_member
        return stratified_auc(
            self.scores[inside], self.labels[inside], self.scores[outside], self.labels[outside], z
        )

    def beats_guessing(self, level: float) -> bool:
        """Whether scores that know nothing would do as well with a chance under `level`.

        A few exposed images hardly move the AUC, so the highest scores are tested as well.
        """
        counts = [max(FEWEST_ACCUSED, round(share * len(self.scores))) for share in ACCUSED_SHARES]
        each = level / (1 + len(counts))
        return self._auc(norm.isf(each)).low > 0.5 or min(map(self.top_p_value, counts)) <= each

    def top_p_value(self, count: int) -> float:
        """The exact chance of as many members among the `count` highest, class by class."""
        top = self.scores >= np.sort(self.scores)[-min(count, len(self.scores))]
        chances = np.ones(1)
        for label in np.unique(self.labels[top]):
            rows = self.labels == label
            draws = top[rows].sum()
            own = hypergeom.pmf(np.arange(draws + 1), rows.sum(), self.is_member[rows].sum(), draws)
            chances = np.convolve(chances, own)
        return float(chances[self.is_member[top].sum() :].sum())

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

    def outline(self, lowest: float = 1e-4, points: int = 60) -> tuple[np.ndarray, np.ndarray]:
        """The curve at a few rates, evenly spaced on a log axis. It shows no single image."""
        rates = np.geomspace(max(lowest, 1 / self.counts[1]), 1, points)
        return rates, _found(self.curve(), rates)

    def tpr_at(self, rate: float) -> Estimate | None:
        """The share of members found at `rate` of false positives; None with too few to tell.

        The interval allows for the threshold's own error: it draws how many non-members lie above
        the true threshold, and then the members' share above that.
        """
        if not self._resolves(rate):
            return None
        found, (members, others) = partial(_found, self.curve()), self.counts
        rng, value = np.random.default_rng(0), float(found(rate))
        above = rng.binomial(round(others), rate, DRAWS)
        # The threshold lies somewhere between two non-members' scores.
        most = found((above + 0.5) / others)
        least = np.where(above > 0, found(np.maximum(above - 0.5, 0) / others), 0)
        shares = rng.uniform(least, most)
        draws = rng.beta(members * shares + 0.5, members * (1 - shares) + 0.5)
        low, high = np.quantile(draws, [0.025, 0.975])
        return Estimate(value, min(float(low), value), max(float(high), value))

    def found_by_class(self, rate: float) -> dict[int, Estimate]:
        """Each class's share of members above the one threshold that gives `rate` over all."""
        if not self._resolves(rate):
            return {}
        outside, weights = ~self.is_member, class_balance(self.is_member, self.labels)
        threshold = np.quantile(
            self.scores[outside], 1 - rate, method="inverted_cdf", weights=weights[outside]
        )
        found, labels = self.scores[self.is_member] > threshold, self.labels[self.is_member]
        hits = {label: found[labels == label] for label in np.unique(labels).tolist()}
        return {label: wilson_interval(own.mean(), len(own)) for label, own in hits.items()}

    def _resolves(self, rate: float) -> bool:
        present = np.isin(self.labels, self.labels[self.is_member])
        return bool(np.sum(present & ~self.is_member) * rate >= 1 - 1e-9)

    def of(self, label: int) -> Roc:
        rows = self.labels == label
        return Roc(self.scores[rows], self.is_member[rows], self.labels[rows])


def _found(curve: tuple[np.ndarray, np.ndarray], rates: np.ndarray | float) -> np.ndarray:
    fpr, tpr = curve
    return tpr[np.searchsorted(fpr, np.add(rates, 1e-12), side="right") - 1]


@dataclass(frozen=True)
class MembershipScores:
    """The figures that every table and audit reports of one attack."""

    auc: Estimate
    tpr_at_1pct_fpr: Estimate | None
    tpr_at_01pct_fpr: Estimate | None

    @classmethod
    def of(cls, roc: Roc) -> MembershipScores:
        return cls(roc.auc, roc.tpr_at(0.01), roc.tpr_at(0.001))


def dp_bound(fpr: np.ndarray, epsilon: float, delta: float) -> np.ndarray:
    """The highest true-positive rate that (ε, δ)-DP allows (Kairouz, Oh and Viswanath, 2015)."""
    ends = np.exp(epsilon) * fpr + delta, 1 - np.exp(-epsilon) * (1 - delta - fpr)
    return np.minimum(np.minimum(*ends), 1)
