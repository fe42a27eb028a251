"""Auditing a user's classifier: from a checkpoint and some images to a verdict and a report."""

from mi_lib.auditing.api import audit
from mi_lib.auditing.factory import build_model
from mi_lib.auditing.report import Report
from mi_lib.auditing.weights import load_weights

__all__ = ["Report", "audit", "build_model", "load_weights"]
