"""Feature extractors behind one interface: trained evaluators, and pretrained networks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import ImageSet
from mi_lib.metrics.features import (
    INCEPTION,
    backbone_features,
    classifier_outputs,
    inception_features,
    load_backbone,
)
from mi_lib.models import Classifier
from mi_lib.models.pretrained import HUB

DINOV2 = "vit_small_patch14_dinov2.lvd142m"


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


@dataclass(frozen=True)
class FrozenNetwork(Extractor):
    """The unit-length features of a pretrained timm network."""

    name: str = DINOV2
    side: int = 112

    @property
    def space(self) -> str:
        return f"{self.name.removeprefix(HUB)} at {self.side} px"

    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction:
        backbone = load_backbone(self.name, self.side)
        features = backbone_features(backbone, self.side, images.images, checkpoint)
        return Extraction(normalize(features), None)


class Pixels(Extractor):
    """Standardised pixels, whose dot product is the correlation. They suit aligned images."""

    @property
    def space(self) -> str:
        return "pixels"

    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction:
        pixels = images.images.reshape(len(images), -1).astype(np.float32)
        return Extraction(normalize(pixels - pixels.mean(axis=1, keepdims=True)), None)


PRETRAINED: dict[str, Extractor] = {"inception": Inception(), "dinov2": FrozenNetwork()}
FIXED = PRETRAINED | {"pixels": Pixels()}  # all that need no training on the private images
