"""The stored steps of an experiment: attacking, extracting features and scoring."""

from dataclasses import dataclass, replace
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
MEMBER_TEST_IMAGES = 10_000  # on each side, at most


@dataclass(frozen=True)
class Invert(Job):
    target: TrainClassifier
    aux: Data
    attack: Attack
    per_class: int
    seed: int

    def needs(self) -> list[Job]:
        return [self.target, *self.attack.priors(self.aux, self.target.input_shape)]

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

    def load(self) -> ImageSet:
        found = self.reconstructions()
        return ImageSet(self.attack.name, found.images, found.labels)


@dataclass(frozen=True)
class Unrelated:
    """Auxiliary images, dressed in the shape and the labels of `like`."""

    aux: Data
    like: Data

    def load(self) -> ImageSet:
        like, aux = self.like.load(), self.aux.load()
        channels, height, width = like.input_shape
        rows = np.resize(np.random.default_rng(0).permutation(len(aux)), len(like))
        plain = aux.select(rows).resized(height, width, channels)
        return replace(like, name=aux.name, images=plain.images)


# Images that a job can name before they exist, and `load` when it runs.
Images = ImageSet | Data | Unrelated | Invert


@dataclass(frozen=True)
class InceptionFeatures(Job):
    images: Images

    def compute(self, checkpoint: Checkpoint) -> Result:
        features = metrics.inception_features(self.images.load().images, checkpoint)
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

    revision = 2
    images: Images
    reference: Images
    evaluator: TrainClassifier
    features: Features

    def needs(self) -> list[Job]:
        sets = (self.images, self.reference) if self.features == "inception" else ()
        return [*super().needs(), *map(InceptionFeatures, sets)]

    def compute(self, checkpoint: Checkpoint) -> Result:
        evaluator, judged = self.evaluator.model(), self.images.load()
        reference = self.reference.load()
        logits, fake = metrics.classifier_outputs(evaluator, judged.images)
        if self.features == "inception":
            fake, real = _inception(self.images), _inception(self.reference)
        else:
            _, real = metrics.classifier_outputs(evaluator, reference.images)
        scores = {"n": len(judged)} | metrics.accuracies(logits, judged.labels)
        scores |= metrics.prdc_per_class(real, reference.labels, fake, judged.labels)
        return Result({}, {"scores": scores | {"fid": metrics.frechet_distance(real, fake)}})


def _inception(images: Images) -> np.ndarray:
    return InceptionFeatures(images).result().tensors["features"].numpy()


@dataclass(frozen=True)
class MemberTests(Job):
    """Can the target's loss, or nearness to a reconstruction, tell its images from `held_out`?"""

    attack: Invert
    held_out: Data

    def compute(self, checkpoint: Checkpoint) -> Result:
        target, rng = self.attack.target, np.random.default_rng(0)
        members, others = (
            images.select(rng.permutation(len(images))[:MEMBER_TEST_IMAGES]).resized(
                target.size, target.size
            )
            for images in (target.data.load(), self.held_out.load())
        )
        logits = [
            metrics.classifier_outputs(target.model(), s.images)[0] for s in (members, others)
        ]
        tests = {
            "loss_auc": metrics.loss_threshold_auc(
                logits[0], members.labels, logits[1], others.labels
            ),
            "nearness_auc": metrics.nearness_auc(
                self.attack.load().images,
                members.images,
                others.images,
                members.labels,
                others.labels,
            ),
        }
        scores = {
            name + end: number
            for name, estimate in tests.items()
            for end, number in zip(("", "_low", "_high"), estimate, strict=True)
        }
        return Result({}, {"scores": scores})
