"""Feature extractors behind one interface: trained evaluators, and pretrained networks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import ImageSet
from mi_lib.metrics.features import INCEPTION, classifier_outputs, inception_features
from mi_lib.models import Classifier


class Extraction(NamedTuple):
    features: np.ndarray  # N×D
    logits: np.ndarray | None  # N×classes, if the network knows the private classes


class Extractor(ABC):
    @property
    @abstractmethod
    def space(self) -> str:
        """The name of its feature space. Figures from two spaces do not compare."""

    @abstractmethod
    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction: ...


@dataclass(frozen=True)
class TrainedEvaluator(Extractor):
    """A classifier of the private classes, and its last hidden layer."""

    network: Classifier
    input_shape: tuple[int, int, int]
    unit_length: bool = False  # junk has faint features, which would else lie near everything

    @property
    def space(self) -> str:
        return "evaluator, unit length" if self.unit_length else "evaluator"

    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction:
        channels, height, width = self.input_shape
        resized = images.resized(height, width, channels)
        logits, features = classifier_outputs(self.network, resized.images)
        return Extraction(normalize(features) if self.unit_length else features, logits)


class Inception(Extractor):
    @property
    def space(self) -> str:
        return INCEPTION

    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction:
        return Extraction(inception_features(images.images, checkpoint), None)


PRETRAINED: dict[str, Extractor] = {"inception": Inception()}
