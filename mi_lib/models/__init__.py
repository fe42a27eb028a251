"""The networks, and the jobs that train them."""

from mi_lib.models.classifiers import ARCHITECTURES, Classifier, build_classifier
from mi_lib.models.training import PAPER_SCHEDULES, Schedule, TrainClassifier

__all__ = [
    "ARCHITECTURES",
    "PAPER_SCHEDULES",
    "Classifier",
    "Schedule",
    "TrainClassifier",
    "build_classifier",
]
