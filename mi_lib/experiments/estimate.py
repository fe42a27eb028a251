"""Roughly how long a job will take on this device, from a few steps on untrained networks."""

import math
from dataclasses import replace
from functools import cache, lru_cache
from statistics import median

import numpy as np
from torch import nn

from mi_lib.datasets import Data, ImageSet, bundled_auxiliary
from mi_lib.experiments.given_model import ImageNetModel
from mi_lib.experiments.jobs import (
    MEMBERSHIP_IMAGES,
    Images,
    Invert,
    PretrainedFeatures,
    Unrelated,
    Victim,
)
from mi_lib.experiments.membership import InferMembership
from mi_lib.hardware import default_device, random_stream
from mi_lib.inversion import Attack, Target
from mi_lib.inversion.timing import attack_seconds, job_seconds
from mi_lib.models import Schedule, TrainClassifier
from mi_lib.models.defences import TrainFolded, TrainPrivately
from mi_lib.models.denoiser import TrainDenoiser
from mi_lib.models.gan import TrainDCGAN
from mi_lib.models.training import fit
from mi_lib.stopwatch import Stopwatch
from mi_lib.store import Job

CPU_BATCH = 32  # beyond it, a CPU's time for training grows in step with the batch
PRIVATE_IMAGE, CANDIDATE = 2.0, 4.0  # in images of plain training
# In images of training a full-width ResNet-18, which takes 3 × 0.56 billion multiplications.
FEATURE_IMAGE = {"inception": 3.4, "dinov2": 0.9}
YARDSTICK = TrainClassifier(
    data=Data("cifar10-2k"), architecture="resnet18", schedule=Schedule(epochs=1, batch_size=256)
)


def estimate_seconds(job: Job) -> float:
    """Scoring takes seconds, and counts as nothing."""
    match job:
        case TrainFolded():
            return 0.0
        case TrainClassifier():
            images = job.schedule.epochs * job.data.outline.images
            return (PRIVATE_IMAGE if isinstance(job, TrainPrivately) else 1) * images * _image(job)
        case Invert():
            classes = len(job.attacked)
            return _attack(job.attack, job.target, job.aux, classes, job.per_class)
        case InferMembership():
            sides = job.target.data, job.non_members
            candidates = sum(min(MEMBERSHIP_IMAGES, side.outline.images) for side in sides)
            passes = CANDIDATE + 2 / 3 * job.references  # two forward passes a reference
            return passes * candidates * _image(job.target, whole=True)
        case PretrainedFeatures():
            return FEATURE_IMAGE.get(job.network, 1) * _count(job.images) * _image(YARDSTICK)
        case TrainDCGAN() | TrainDenoiser():
            return job_seconds(replace(job, aux=_stand_in(job.aux)))
    return 0.0


def planned_passes(job: Invert) -> int:
    """Images sent through the target, less any that only fill a batch for the statistics."""
    attack = job.attack
    images = attack.images_a_step(len(job.attacked), job.per_class)
    terms = attack.loss_terms(photographs=False)  # the data may be missing, and changes no count
    views = 1 + sum(term.extra_passes for term in terms if term.weight)
    return round(getattr(attack, "steps", 1) * images * views)


def _count(images: Images) -> int:
    match images:
        case Invert():
            return images.per_class * len(images.attacked)
        case Unrelated():
            return _count(images.like)
        case Data():
            return images.outline.images
    return len(images)


@cache
def _image(job: TrainClassifier, whole: bool = False) -> float:
    """The seconds of training for each image; of the `whole` network, though the job freezes it."""
    most = CPU_BATCH if default_device().type == "cpu" else math.inf
    batch, (channels, *size) = int(min(most, job.schedule.batch_size)), job.input_shape
    pixels = np.random.default_rng(0).integers(256, size=(batch, *size, channels), dtype=np.uint8)
    noise = ImageSet("noise", pixels, np.zeros(batch, int))
    schedule = replace(job.schedule, epochs=4, batch_size=batch, learning_rate=0)
    model = job._build(random_stream(0))
    model.features.requires_grad_(whole or not job.frozen)
    fit(model, noise, schedule, random_stream(0), stopwatch := Stopwatch())
    return median(stopwatch.laps) / batch


@cache
def _attack(attack: Attack, victim: Victim, aux: Data, classes: int, per_class: int) -> float:
    return attack_seconds(attack, _target(victim), _stand_in(aux), classes, per_class)


@lru_cache(maxsize=2)
def _target(victim: Victim) -> Target:
    if isinstance(victim, TrainClassifier):
        model: nn.Module = victim._build(random_stream(0))
    else:
        model = victim.untrained() if isinstance(victim, ImageNetModel) else victim.model()
    return Target(model, victim.input_shape, victim.mean, victim.std)


def _stand_in(aux: Data | ImageSet) -> ImageSet:
    """A few images of the same kind."""
    if isinstance(aux, Data) and aux.missing:
        aux = bundled_auxiliary(aux.outline.channels)
    return aux.load().select(slice(16))
