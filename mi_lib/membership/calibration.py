"""An attacker who knows some members: a logistic regression, fitted and chosen out of fold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from mi_lib.metrics.roc import class_balance

FOLDS, INNER_FOLDS = 5, 3


class Evidence(NamedTuple):
    columns: np.ndarray  # a score, or a row of features, for each candidate
    penalty: float = 1.0  # on the squared coefficients of the standardised columns


def out_of_fold(
    accounts: Sequence[Evidence], is_member: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Each candidate's log-odds of membership, by the account that suits the other folds best.

    Neither the fit nor the choice has seen the candidate's flag, so choosing inflates nothing.
    """
    weights = class_balance(is_member, labels)
    accounts = [account._replace(columns=_standardised(account.columns)) for account in accounts]

    def predict(account: Evidence, known: np.ndarray, asked: np.ndarray) -> np.ndarray:
        known = known[weights[known] > 0]
        if len(np.unique(is_member[known])) < 2 or not len(asked):
            return np.zeros(len(asked))
        model = LogisticRegression(alpha=account.penalty, class_weight="balanced", max_iter=1000)
        model.fit(account.columns[known], is_member[known], weights[known])
        return model.decision_function(account.columns[asked])

    def loss(account: Evidence, rows: np.ndarray) -> float:
        total = 0.0
        for known, asked in _folds(rows, is_member, labels, INNER_FOLDS):
            signs = np.where(is_member[asked], -1, 1)
            total += weights[asked] @ np.logaddexp(0, signs * predict(account, known, asked))
        return total

    scores = np.zeros(len(labels))
    for known, asked in _folds(np.arange(len(labels)), is_member, labels, FOLDS):
        losses = [loss(account, known) for account in accounts] if len(accounts) > 1 else [0]
        scores[asked] = predict(accounts[int(np.argmin(losses))], known, asked)
    return scores


def _folds(
    rows: np.ndarray, is_member: np.ndarray, labels: np.ndarray, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The known and the asked rows, each class and side dealt round at random."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.lexsort((is_member[rows], labels[rows]))]
    fold = np.arange(len(rows)) % count
    return ((rows[fold != k], rows[fold == k]) for k in range(count))


def _standardised(columns: np.ndarray) -> np.ndarray:
    columns = columns.reshape(len(columns), -1)
    spread = columns.std(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(spread > 1e-12, spread, 1)
