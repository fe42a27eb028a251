"""The one interface of membership attacks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mi_lib.errors import MiLibError
from mi_lib.membership.calibration import Evidence, out_of_fold
from mi_lib.membership.case import Case
from mi_lib.settings import Settings


@dataclass(frozen=True, kw_only=True)
class MembershipAttack(Settings, ABC):
    name: ClassVar[str]
    knows: ClassVar[str]  # what its attacker is assumed to have

    @abstractmethod
    def evidence(self, case: Case) -> list[Evidence]:
        """One or more accounts of the candidates, made without knowing which are members."""

    def __call__(self, case: Case, is_member: np.ndarray | None = None) -> np.ndarray:
        """A score for each candidate, higher for likelier members.

        A calibrated attack needs `is_member`, of which it sees other candidates' entries only.
        """
        accounts = self.evidence(case)
        if len(accounts) == 1 and accounts[0].columns.ndim == 1:
            return accounts[0].columns
        if is_member is None or np.shape(is_member) != case.labels.shape:
            raise MiLibError(f"The attack {self.name!r} needs one `is_member` flag a candidate.")
        return out_of_fold(accounts, np.asarray(is_member, bool), case.labels)


def class_centred(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Less each class's median, over the median absolute value: an easy class is no member."""
    centred = np.array(values, float)
    for label in np.unique(labels):
        rows = labels == label
        # A small class's median is mostly noise, so the whole set's has a say.
        trust = rows.sum() / (rows.sum() + 4)
        centred[rows] -= trust * np.median(values[rows], axis=0)
        centred[rows] -= (1 - trust) * np.median(values, axis=0)
    spread = np.median(np.abs(centred), axis=0)
    return centred / np.where(spread > 0, spread, 1)
