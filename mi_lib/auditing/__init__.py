"""Auditing a user's classifier: from a checkpoint and some images to a verdict and a report.

`audit` runs these stages in turn: `prepare`, `load_auxiliary`, `run_attack`, `make_judge`,
`assess_classes`, `infer_membership` and `conclude`.
"""

from mi_lib.audit_comparison import compare
from mi_lib.auditing.api import audit
from mi_lib.auditing.assessment import Assessment, assess_classes, make_judge, train_evaluator
from mi_lib.auditing.attempt import Attempt, load_auxiliary, run_attack
from mi_lib.auditing.exposed import most_exposed
from mi_lib.auditing.factory import build_model
from mi_lib.auditing.records import Records, infer_membership
from mi_lib.auditing.report import Report
from mi_lib.auditing.setup import Setup, prepare
from mi_lib.auditing.summary import conclude
from mi_lib.auditing.weights import load_weights

__all__ = [
    "Assessment",
    "Attempt",
    "Records",
    "Report",
    "Setup",
    "assess_classes",
    "audit",
    "build_model",
    "compare",
    "conclude",
    "infer_membership",
    "load_auxiliary",
    "load_weights",
    "make_judge",
    "most_exposed",
    "prepare",
    "run_attack",
    "train_evaluator",
]
