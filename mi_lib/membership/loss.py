"""The loss threshold (Yeom et al., 2018)."""

from dataclasses import dataclass

from mi_lib.membership.attack import MembershipAttack, class_centred
from mi_lib.membership.calibration import Evidence
from mi_lib.membership.case import Case
from mi_lib.metrics.membership import log_odds


@dataclass(frozen=True, kw_only=True)
class LossThreshold(MembershipAttack):
    """The model is surer of its members. Each class gets its own threshold."""

    name = "loss"
    knows = "The model's outputs, and each image's class."

    def evidence(self, case: Case) -> list[Evidence]:
        return [Evidence(class_centred(log_odds(case.logits, case.labels), case.labels))]
