"""Naming images by frozen features, with no training: the nearest class mean, and likeness."""

import numpy as np
from sklearn.preprocessing import normalize

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import ImageSet
from mi_lib.metrics.extractors import Extraction, Extractor

SHARPNESS = 10  # turns cosines into logits


def centred(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Unit rows, less the set's own mean, in which each class counts alike.

    Reconstructions share a look, which would else send them all to a few classes.
    """
    means = [features[labels == label].mean(axis=0) for label in np.unique(labels)]
    return normalize(features - np.mean(means, axis=0))


def nearest_mean_logits(
    features: np.ndarray,
    labels: np.ndarray,
    real: np.ndarray,
    real_labels: np.ndarray,
    classes: int,
) -> np.ndarray:
    """N × classes. `labels` only balance the centring, so the set should span the classes."""
    real, logits = centred(real, real_labels), np.full((len(features), classes), -2.0 * SHARPNESS)
    present = np.unique(real_labels)
    means = normalize([real[real_labels == label].mean(axis=0) for label in present])
    logits[:, present] = SHARPNESS * centred(features, labels) @ means.T
    return logits


def likeness(features: np.ndarray, real: np.ndarray) -> float:
    """The median cosine to the nearest real image, on raw features: centring hides realism."""
    return float(np.median((normalize(features) @ normalize(real).T).max(axis=1)))


class NearestMean(Extractor):
    """An evaluator made of a frozen network and some real images of each class."""

    def __init__(self, network: Extractor, real: ImageSet) -> None:
        self._network, self._real = network, real
        self._real_features = network(real).features

    @property
    def space(self) -> str:
        return self._network.space

    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction:
        real = self._real
        known = images is real
        features = self._real_features if known else self._network(images, checkpoint).features
        logits = nearest_mean_logits(
            features, images.labels, self._real_features, real.labels, len(real.class_names)
        )
        return Extraction(features, logits)
