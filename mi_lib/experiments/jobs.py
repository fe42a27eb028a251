"""The stored steps of an experiment: attacking, extracting features and scoring."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from mi_lib import metrics
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import Data, ImageSet
from mi_lib.inversion import Attack, Reconstructions, Target
from mi_lib.models import TrainClassifier
from mi_lib.store import Job, Result

Features = Literal["evaluator", "inception"]


@dataclass(frozen=True)
class Invert(Job):
    target: TrainClassifier
    aux: Data
    attack: Attack
    per_class: int
    seed: int

    def needs(self) -> list[Job]:
        return [self.target, *self.attack.priors(self.aux.load(), self.target.input_shape)]

    def compute(self, checkpoint: Checkpoint) -> Result:
        target = Target(self.target.model(), self.target.input_shape)
        found = self.attack(
            target, self.aux.load(), per_class=self.per_class, seed=self.seed, checkpoint=checkpoint
        )
        tensors = {"images": torch.tensor(found.images), "labels": torch.tensor(found.labels)}
        return Result(tensors, {"passes": found.passes, "notes": found.notes})

    def reconstructions(self) -> Reconstructions:
        tensors, info = self.result()
        images, labels = tensors["images"].numpy(), tensors["labels"].numpy()
        return Reconstructions(
            images, labels, info["passes"], info["seconds"], tuple(info["notes"])
        )


@dataclass(frozen=True)
class InceptionFeatures(Job):
    images: ImageSet

    def compute(self, checkpoint: Checkpoint) -> Result:
        features = metrics.inception_features(self.images.images, checkpoint)
        return Result({"features": torch.from_numpy(features)}, {})


@dataclass(frozen=True)
class HeldOutAccuracy(Job):
    classifier: TrainClassifier
    data: Data

    def compute(self, checkpoint: Checkpoint) -> Result:
        data = self.data.load().resized(*self.classifier.input_shape[1:])
        logits, _ = metrics.classifier_outputs(self.classifier.model(), data.images)
        return Result({}, metrics.accuracies(logits, data.labels))


@dataclass(frozen=True)
class Score(Job):
    """Every metric of `images`, which are meant to show their labels, against `reference`."""

    images: ImageSet
    reference: ImageSet
    evaluator: TrainClassifier
    features: Features

    def needs(self) -> list[Job]:
        sets = (self.images, self.reference) if self.features == "inception" else ()
        return [self.evaluator, *map(InceptionFeatures, sets)]

    def compute(self, checkpoint: Checkpoint) -> Result:
        evaluator = self.evaluator.model()
        logits, fake = metrics.classifier_outputs(evaluator, self.images.images)
        if self.features == "inception":
            fake, real = _inception(self.images), _inception(self.reference)
        else:
            _, real = metrics.classifier_outputs(evaluator, self.reference.images)
        scores = metrics.accuracies(logits, self.images.labels)
        scores |= metrics.prdc_per_class(real, self.reference.labels, fake, self.images.labels)
        return Result({}, {"scores": scores | {"fid": metrics.frechet_distance(real, fake)}})


def _inception(images: ImageSet) -> np.ndarray:
    return InceptionFeatures(images).result().tensors["features"].numpy()
