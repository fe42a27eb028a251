"""How often an evaluator sees the intended class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from mi_lib.errors import MiLibError

Z95 = 1.959964  # standard deviations on each side of a 95% interval


class Estimate(NamedTuple):
    """A measured value and its 95% interval."""

    value: float
    low: float
    high: float


def wilson_interval(value: float, count: float) -> Estimate:
    """A share of `count` independent trials, with Wilson's interval."""
    pull = Z95**2 / count
    reach = np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = ((value + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return Estimate(float(value), float(np.clip(low, 0, value)), float(np.clip(high, value, 1)))


def mean_share(values: Sequence[float], counts: Sequence[int]) -> Estimate:
    """The plain mean of several classes' shares, however unequal their counts."""
    return wilson_interval(
        float(np.mean(values)), len(counts) ** 2 / sum(1 / count for count in counts)
    )


def checked_logits(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logits, labels = np.asarray(logits, np.float64), np.asarray(labels)
    if logits.ndim != 2 or labels.shape != logits.shape[:1] or not len(labels):
        raise MiLibError(f"Need N×classes logits and N labels: {logits.shape}, {labels.shape}.")
    if not np.isfinite(logits).all() or not 0 <= labels.min() <= labels.max() < logits.shape[1]:
        raise MiLibError(f"Need finite logits, and labels from 0 to {logits.shape[1] - 1}.")
    return logits, labels


def accuracies(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Acc@1, Acc@5 and the mean probability of the intended class, as fractions.

    Ties count against the attack. With five classes or fewer Acc@5 says nothing, and is NaN.
    """
    logits, labels = checked_logits(logits, labels)
    intended = np.arange(len(labels)), labels
    rank = (logits >= logits[intended][:, None]).sum(axis=1)
    return {
        "acc1": float(np.mean(rank == 1)),
        "acc5": float(np.mean(rank <= 5)) if logits.shape[1] > 5 else np.nan,
        "confidence": float(softmax(logits, axis=1)[intended].mean()),
    }
