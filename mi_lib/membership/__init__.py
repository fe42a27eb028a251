"""Membership inference: which images can be shown to be in a model's training set?

Pool the images into a `Case`, call an attack on it, and read the scores' `Roc`.
"""

from mi_lib.membership.attack import MembershipAttack
from mi_lib.membership.blind import BlindControl
from mi_lib.membership.case import Case, References, pooled
from mi_lib.membership.lira import LiRA
from mi_lib.membership.loss import LossThreshold
from mi_lib.membership.rmia import RMIA
from mi_lib.membership.weights import CalibratedWeightAttack, WeightAttack
from mi_lib.metrics.roc import Roc

__all__ = [
    "RMIA",
    "BlindControl",
    "CalibratedWeightAttack",
    "Case",
    "LiRA",
    "LossThreshold",
    "MembershipAttack",
    "References",
    "Roc",
    "WeightAttack",
    "pooled",
]
