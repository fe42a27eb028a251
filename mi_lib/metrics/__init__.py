"""Metrics: how recognisable, how realistic and how varied reconstructions are; membership."""

from mi_lib.metrics.accuracy import Estimate, accuracies
from mi_lib.metrics.features import classifier_outputs, inception_features
from mi_lib.metrics.frechet import frechet_distance
from mi_lib.metrics.membership import loss_threshold_auc, nearness_auc
from mi_lib.metrics.prdc import prdc, prdc_per_class
from mi_lib.metrics.scoring import Evaluation, Scores, evaluate, score

__all__ = [
    "Estimate",
    "Evaluation",
    "Scores",
    "accuracies",
    "classifier_outputs",
    "evaluate",
    "frechet_distance",
    "inception_features",
    "loss_threshold_auc",
    "nearness_auc",
    "prdc",
    "prdc_per_class",
    "score",
]
