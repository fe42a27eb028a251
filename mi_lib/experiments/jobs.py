"""The stored steps of an experiment: attacking, extracting features and scoring."""

from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np
import torch

from mi_lib import metrics
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import Data, ImageSet
from mi_lib.experiments.given_model import GivenModel, ImageNetModel
from mi_lib.inversion import Attack, Reconstructions, Target
from mi_lib.inversion.batches import model_logits
from mi_lib.metrics.extractors import FIXED, PRETRAINED, TrainedEvaluator
from mi_lib.metrics.nearest_mean import likeness, nearest_mean_logits
from mi_lib.models import TrainClassifier
from mi_lib.settings import added_later
from mi_lib.store import Job, Result

Victim = TrainClassifier | GivenModel | ImageNetModel
Features = Literal["evaluator", "inception", "dinov2"]
MEMBERSHIP_IMAGES = 10_000  # on each side, at most


@dataclass(frozen=True)
class Invert(Job):
    target: Victim
    aux: Data
    attack: Attack
    per_class: int
    seed: int
    classes: tuple[int, ...] = added_later(())  # all, if empty

    @property
    def attacked(self) -> tuple[int, ...]:
        return self.classes or tuple(range(len(self.target.outputs)))

    def needs(self) -> list[Job]:
        return [*super().needs(), *self.attack.priors(self.aux, self.target.input_shape)]

    def compute(self, checkpoint: Checkpoint) -> Result:
        victim = self.target
        target = Target(victim.model(), victim.input_shape, victim.mean, victim.std)
        label_of = {victim.outputs[label]: label for label in self.attacked}
        found = self.attack(
            target, self.aux.load(), per_class=self.per_class, classes=list(label_of),
            seed=self.seed, checkpoint=checkpoint,
        )  # fmt: skip
        labels, order = torch.tensor([label_of[y] for y in found.labels]).sort(stable=True)
        tensors = {"images": torch.tensor(found.images)[order], "labels": labels}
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
class PretrainedFeatures(Job):
    stored_as = "InceptionFeatures"
    images: Images
    network: str = added_later("inception")

    def compute(self, checkpoint: Checkpoint) -> Result:
        features, _ = FIXED[self.network](self.images.load(), checkpoint)
        return Result({"features": torch.from_numpy(features)}, {})


def class_logits(victim: Victim, images: ImageSet) -> np.ndarray:
    """The logits of the classes of its data."""
    if isinstance(victim, TrainClassifier):
        evaluator = TrainedEvaluator(victim.model(), victim.input_shape)
        return metrics.evaluate(images, evaluator).logits
    exact = Target(victim.model(), victim.input_shape, victim.mean, victim.std, precision="fp32")
    return model_logits(exact, images)[:, list(victim.outputs)]


@dataclass(frozen=True)
class HeldOutAccuracy(Job):
    classifier: Victim
    data: Data

    def compute(self, checkpoint: Checkpoint) -> Result:
        data = self.data.load().require_labels()
        return Result({}, metrics.accuracies(class_logits(self.classifier, data), data.labels))


@dataclass(frozen=True)
class Score(Job):
    """Every metric of `images`, which are meant to show their labels, against `reference`."""

    revision = 2
    images: Images
    reference: Images
    evaluator: TrainClassifier
    features: Features
    classes: tuple[int, ...] = added_later(())  # all, if empty

    def needs(self) -> list[Job]:
        sets = (self.images, self.reference) if self.features in PRETRAINED else ()
        return [*super().needs(), *(PretrainedFeatures(each, self.features) for each in sets)]

    def compute(self, checkpoint: Checkpoint) -> Result:
        evaluator = TrainedEvaluator(self.evaluator.model(), self.evaluator.input_shape)
        judged, real = (self._evaluation(each, evaluator) for each in (self.images, self.reference))
        if self.classes:
            judged = judged.select(np.isin(judged.labels, self.classes))
        return Result({}, {"scores": asdict(metrics.score(judged, real))})

    def scores(self) -> metrics.Scores:
        return metrics.Scores(**self.result().info["scores"])

    def _evaluation(self, images: Images, evaluator: TrainedEvaluator) -> metrics.Evaluation:
        evaluation = metrics.evaluate(images.load(), evaluator)
        if self.features not in PRETRAINED:
            return evaluation
        features = PretrainedFeatures(images, self.features).result().tensors["features"]
        return evaluation.in_space(PRETRAINED[self.features].space, features.numpy())


@dataclass(frozen=True, repr=False)
class NameByNearestMean(Job):
    """How often `images` lie nearest to their own class's mean in `real`, and how near to `real`.

    Its features were fixed before any private image was seen, so junk cannot exploit them as it
    does a small trained evaluator.
    """

    images: Images
    real: Data
    network: str  # of `FIXED`

    def __repr__(self) -> str:
        return f"{self.real.title} in {self.network}"

    def needs(self) -> list[Job]:
        return [PretrainedFeatures(each, self.network) for each in (self.images, self.real)]

    def compute(self, checkpoint: Checkpoint) -> Result:
        features, real_features = (job.result().tensors["features"].numpy() for job in self.needs())
        labels, real = self.images.load().labels, self.real.load()
        logits = nearest_mean_logits(
            features, labels, real_features, real.labels, len(real.class_names)
        )
        scores = {
            f"named_{self.network}": metrics.accuracies(logits, labels)["acc1"],
            f"likeness_{self.network}": likeness(features, real_features),
        }
        return Result({}, {"scores": scores})


@dataclass(frozen=True)
class MembershipInference(Job):
    """Can the target's loss, or nearness to a reconstruction, tell its images from `held_out`?"""

    stored_as = "MemberTests"
    attack: Invert
    held_out: Data

    def compute(self, checkpoint: Checkpoint) -> Result:
        target, rng = self.attack.target, np.random.default_rng(0)
        channels, height, width = target.input_shape
        samples = (
            images.select(rng.permutation(len(images))[:MEMBERSHIP_IMAGES])
            for images in (target.data.load(), self.held_out.load())
        )
        members, non_members = (sample.resized(height, width, channels) for sample in samples)
        logits = [class_logits(target, images) for images in (members, non_members)]
        tests = {
            "loss_auc": metrics.loss_threshold_auc(
                logits[0], members.labels, logits[1], non_members.labels
            ),
            "nearness_auc": metrics.nearness_auc(
                self.attack.load().images,
                members.images,
                non_members.images,
                members.labels,
                non_members.labels,
            ),
        }
        scores = {
            name + end: number
            for name, estimate in tests.items()
            for end, number in zip(("", "_low", "_high"), estimate, strict=True)
        }
        return Result({}, {"scores": scores})
