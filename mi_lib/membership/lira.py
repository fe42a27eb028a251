"""LiRA, the likelihood-ratio attack (Carlini et al., 2022)."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from mi_lib.errors import MiLibError
from mi_lib.membership.attack import MembershipAttack
from mi_lib.membership.calibration import Evidence
from mi_lib.membership.case import Case
from mi_lib.metrics.membership import log_odds

REFERENCE_KNOWLEDGE = (
    "The model's outputs, each image's class, and the training recipe, run several times on "
    "images of the same source."
)


def side_mean(values: np.ndarray, side: np.ndarray, which: str) -> np.ndarray:
    """Each candidate's mean over the reference models on one `side` of it."""
    if not side.any(axis=0).all():
        raise MiLibError(f"Every candidate needs a reference model that was {which} on it.")
    return (values * side).sum(axis=0) / side.sum(axis=0)


@dataclass(frozen=True, kw_only=True)
class LiRA(MembershipAttack):
    """Gaussians of an image's margin under the models with it, and under those without."""

    name = "lira"
    knows = REFERENCE_KNOWLEDGE

    online: bool = True  # or only the models without the image are used
    shared_variance: bool = True  # which the paper advises below 64 models

    def evidence(self, case: Case) -> list[Evidence]:
        references = case.checked_references()
        observed = log_odds(case.logits, case.labels)
        margins = np.stack([log_odds(logits, case.labels) for logits in references.logits])

        def gaussian(side: np.ndarray, which: str) -> tuple[np.ndarray, np.ndarray]:
            mean = side_mean(margins, side, which)
            variance = side_mean((margins - mean) ** 2, side, which)
            return mean, np.sqrt(variance.mean() if self.shared_variance else variance) + 1e-9

        mean, spread = without = gaussian(~references.trained_on, "not trained")
        if not self.online:
            return [Evidence((observed - mean) / spread)]
        within = gaussian(references.trained_on, "trained")
        return [Evidence(norm.logpdf(observed, *within) - norm.logpdf(observed, *without))]
