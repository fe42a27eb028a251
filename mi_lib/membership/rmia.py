"""RMIA, the robust membership inference attack (Zarifzadeh, Liu and Shokri, 2024)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mi_lib.membership.attack import MembershipAttack
from mi_lib.membership.calibration import Evidence
from mi_lib.membership.case import Case
from mi_lib.membership.lira import REFERENCE_KNOWLEDGE, side_mean
from mi_lib.metrics.membership import log_odds
from mi_lib.settings import Positive, Share


@dataclass(frozen=True, kw_only=True)
class RMIA(MembershipAttack):
    """The share of the population whose ratio Pr(z | θ) / Pr(z) an image's own ratio beats.

    The candidates stand in for the population.
    """

    name = "rmia"
    knows = REFERENCE_KNOWLEDGE

    online: bool = True
    temperature: Positive = 2.0
    slope: Share = 0.3  # the paper's a: offline, Pr_in is taken to be a Pr_out + 1 − a

    def evidence(self, case: Case) -> list[Evidence]:
        references = case.checked_references()

        def probability(logits: np.ndarray) -> np.ndarray:
            return expit(log_odds(logits / self.temperature, case.labels))

        others = np.stack([probability(logits) for logits in references.logits])
        without = side_mean(others, ~references.trained_on, "not trained")
        if self.online:
            within = side_mean(others, references.trained_on, "trained")
        else:
            within = self.slope * without + 1 - self.slope
        ratios = probability(case.logits) / np.maximum((within + without) / 2, 1e-300)
        return [Evidence(np.searchsorted(np.sort(ratios), ratios) / len(ratios))]
