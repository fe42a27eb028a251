"""Who says what a reconstruction shows: a frozen pretrained network, or a small evaluator."""

import logging
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from sklearn.preprocessing import normalize

from mi_lib.auditing.preprocessing.normalisation import Shape
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import ImageSet
from mi_lib.datasets.kinds import PHOTOGRAPHS
from mi_lib.errors import MiLibError
from mi_lib.hardware import drawing_from, random_stream
from mi_lib.inversion.batches import model_batches
from mi_lib.metrics.extractors import (
    DINOV2,
    Extraction,
    Extractor,
    FrozenNetwork,
    TrainedEvaluator,
)
from mi_lib.metrics.features import load_backbone
from mi_lib.metrics.nearest_mean import NearestMean
from mi_lib.metrics.scoring import Evaluation
from mi_lib.models import Schedule, build_classifier
from mi_lib.models.pretrained import HUB
from mi_lib.models.training import fit

SMALL = "evaluator"  # what --judge calls it
ARCHITECTURE, WIDTH, SIDE = "vgg11", 0.25, 32
BATCH_SIZE, MAX_EPOCHS = 64, 60
MEAN_IMAGES = 100  # of a class, for its mean
OFFLINE = (
    "DINOv2 could not be downloaded, so the small evaluator is the judge. It can say that a "
    "classifier tells the classes apart, but not what the images look like."
)


class Judge(Extractor):
    pretrained: ClassVar[bool]  # only then does it know what things look like
    real: ImageSet  # what it knows the classes from
    description: dict[str, object]
    notes: tuple[str, ...] = ()

    def comparable(self, images: ImageSet) -> ImageSet:
        """Those of some real images that it should be asked about."""
        return images

    @abstractmethod
    def looks(self, images: ImageSet, evaluation: Evaluation) -> np.ndarray:
        """A row an image, in a space that was not fitted to the classes."""


def pretrained_network(judge: str | None, kind: str) -> FrozenNetwork | None:
    """The network that `judge` names, fetched. By default photographs get DINOv2, if it is had."""
    if judge == SMALL or (judge is None and kind != PHOTOGRAPHS):
        return None
    name = DINOV2 if judge in (None, "dinov2") else str(judge).removeprefix(HUB)
    network = FrozenNetwork() if name == DINOV2 else FrozenNetwork(name, 224)
    try:
        load_backbone(network.name, network.side)
    except MiLibError as error:
        if judge:
            raise MiLibError(f"--judge takes {SMALL}, dinov2 or a timm model. {error}") from None
        logging.getLogger("mi_lib").info(error)
        return None
    return network


class PretrainedJudge(Judge):
    """The nearest class mean, in a frozen network's features."""

    pretrained = True

    def __init__(
        self, network: FrozenNetwork, images: ImageSet, classes: Sequence[int], shape: Shape
    ) -> None:
        # Each set is centred on its own mean, so all must be of the same classes.
        present = np.unique(images.labels)
        audited = np.intersect1d(classes, present)
        self._classes = audited if len(audited) > 1 else present
        self._shape, self.real = shape, self.comparable(images)
        self._shown_real = self._shown(self.real)
        self._nearest = NearestMean(network, self._shown_real)
        self.description = {
            "architecture": HUB + network.name,
            "pretrained": True,
            "input_shape": (3, network.side, network.side),
            "images": len(self.real),
            "steps": 0,
        }

    @property
    def space(self) -> str:
        return self._nearest.space

    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction:
        return self._nearest(self._shown_real if images is self.real else self._shown(images))

    def comparable(self, images: ImageSet) -> ImageSet:
        return images.select(np.isin(images.labels, self._classes)).first_per_class(MEAN_IMAGES)

    def looks(self, images: ImageSet, evaluation: Evaluation) -> np.ndarray:
        return evaluation.features

    def _shown(self, images: ImageSet) -> ImageSet:
        """At the model's size, since a reconstruction can hold no finer detail."""
        channels, height, width = self._shape
        return images.resized(height, width, channels)


def shrunk(images: ImageSet, shape: Shape) -> ImageSet:
    """At the evaluator's size, by way of the model's, so that all images are resampled alike."""
    scale = min(1, SIDE / math.sqrt(shape[1] * shape[2]))
    height, width = (max(8, round(scale * side)) for side in shape[1:])
    parts = [batch.resized(height, width).images for batch in model_batches(images, shape)]
    return replace(images, images=np.concatenate(parts))


def evaluator_steps(images: int, classes: int, kind: str) -> int:
    wanted = (1500 if kind == PHOTOGRAPHS else 500) * min(3, 1 + classes / 100)
    return min(round(wanted), MAX_EPOCHS * math.ceil(images / BATCH_SIZE))


class Evaluator(Judge):
    """A small network trained from scratch on the user's images. It is never written to disk."""

    pretrained = False

    def __init__(
        self,
        images: ImageSet,
        shape: Shape,
        kind: str,
        steps: int | None,
        seed: int,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._shape, self.real, rng = shape, images, random_stream(seed, 0, 0)
        images, classes = shrunk(images, shape), len(images.class_names)
        batches = math.ceil(len(images) / BATCH_SIZE)
        steps = steps or evaluator_steps(len(images), len(set(images.labels)), kind)
        epochs = math.ceil(steps / batches)
        self.description = {
            "architecture": f"{ARCHITECTURE}×{WIDTH}",
            "pretrained": False,
            "input_shape": images.input_shape,
            "images": len(images),
            "steps": epochs * batches,
        }
        with drawing_from(rng):
            network = build_classifier(
                ARCHITECTURE, channels=shape[0], classes=classes, width=WIDTH
            )
        schedule = Schedule(
            epochs=epochs, learning_rate=0.05, batch_size=BATCH_SIZE,
            crop_and_flip=kind == PHOTOGRAPHS,
        )  # fmt: skip
        fit(network, images, schedule, rng, checkpoint or Checkpoint(), "training the evaluator")
        self._trained = TrainedEvaluator(network, images.input_shape, unit_length=True)

    @property
    def space(self) -> str:
        return self._trained.space

    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction:
        return self._trained(shrunk(images, self._shape), checkpoint)

    def looks(self, images: ImageSet, evaluation: Evaluation) -> np.ndarray:
        pixels = shrunk(images, self._shape).images.reshape(len(images), -1).astype(np.float32)
        return normalize(pixels - pixels.mean(axis=1, keepdims=True))
