"""Metrics: how recognisable, how realistic and how varied reconstructions are."""

from mi_lib.metrics.accuracy import accuracies
from mi_lib.metrics.features import classifier_outputs, inception_features
from mi_lib.metrics.frechet import frechet_distance
from mi_lib.metrics.prdc import prdc, prdc_per_class

__all__ = [
    "accuracies",
    "classifier_outputs",
    "frechet_distance",
    "inception_features",
    "prdc",
    "prdc_per_class",
]
