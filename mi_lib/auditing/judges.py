"""The two networks that read images in an audit: the model itself, and an independent evaluator."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mi_lib.auditing.preprocessing.normalisation import Shape
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import ImageSet
from mi_lib.datasets.kinds import PHOTOGRAPHS
from mi_lib.hardware import drawing_from, random_stream
from mi_lib.inversion import Target
from mi_lib.inversion.batches import model_batches, model_logits
from mi_lib.metrics import Estimate, loss_threshold_auc
from mi_lib.metrics.accuracy import mean_share, wilson_interval
from mi_lib.metrics.extractors import Extraction, Extractor, TrainedEvaluator
from mi_lib.models import Schedule, build_classifier
from mi_lib.models.training import fit

ARCHITECTURE, WIDTH, SIDE = "vgg11", 0.25, 32
BATCH_SIZE, MAX_EPOCHS = 64, 60


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> Estimate:
    """The mean over classes, so that always naming the largest one scores as chance."""
    classes, counts = np.unique(labels, return_counts=True)
    return mean_share([np.mean(predicted[labels == k] == k) for k in classes], counts.tolist())


@dataclass(frozen=True, eq=False)
class Answers:
    """What the audited model makes of some labelled images."""

    logits: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.logits.argmax(axis=1)

    @property
    def accuracy(self) -> Estimate:
        return balanced_accuracy(self.predicted, self.labels)

    @property
    def chance(self) -> float:
        return 1 / len(np.unique(self.labels))

    def rate(self, label: int, output: int) -> Estimate:
        """How often images of the class `label` go to `output`."""
        hits = self.predicted[self.labels == label] == output
        return wilson_interval(hits.mean(), len(hits)) if len(hits) else Estimate(0, 0, 0)


def answers_to(target: Target, images: ImageSet) -> Answers:
    return Answers(model_logits(target, images), images.labels, images.class_names)


def loss_auc(members: Answers, non_members: Answers) -> Estimate | None:
    """None if the two have no class in common."""
    if not np.isin(members.labels, non_members.labels).any():
        return None
    return loss_threshold_auc(
        members.logits, members.labels, non_members.logits, non_members.labels
    )


def shrunk(images: ImageSet, shape: Shape) -> ImageSet:
    """At the evaluator's size, by way of the model's, so that all images are resampled alike."""
    scale = min(1, SIDE / math.sqrt(shape[1] * shape[2]))
    height, width = (max(8, round(scale * side)) for side in shape[1:])
    parts = [batch.resized(height, width).images for batch in model_batches(images, shape)]
    return replace(images, images=np.concatenate(parts))


class Evaluator(Extractor):
    """A small network trained from scratch on the user's images. It is never written to disk."""

    def __init__(
        self, images: ImageSet, shape: Shape, kind: str, steps: int | None, seed: int
    ) -> None:
        self._shape, rng = shape, random_stream(seed, 0, 0)
        images, classes = shrunk(images, shape), len(images.class_names)
        photographs, batches = kind == PHOTOGRAPHS, math.ceil(len(images) / BATCH_SIZE)
        if steps is None:
            wanted = (1500 if photographs else 500) * min(3, 1 + len(set(images.labels)) / 100)
            steps = min(round(wanted), MAX_EPOCHS * batches)
        epochs = math.ceil(steps / batches)
        self.description = {
            "architecture": f"{ARCHITECTURE}×{WIDTH}",
            "input_shape": images.input_shape,
            "images": len(images),
            "steps": epochs * batches,
        }
        with drawing_from(rng):
            network = build_classifier(
                ARCHITECTURE, channels=shape[0], classes=classes, width=WIDTH
            )
        schedule = Schedule(
            epochs=epochs, learning_rate=0.05, batch_size=BATCH_SIZE, crop_and_flip=photographs
        )
        fit(network, images, schedule, rng, Checkpoint(), "training the evaluator")
        self._trained = TrainedEvaluator(network, images.input_shape, unit_length=True)

    @property
    def space(self) -> str:
        return self._trained.space

    def __call__(self, images: ImageSet, checkpoint: Checkpoint | None = None) -> Extraction:
        return self._trained(shrunk(images, self._shape), checkpoint)
