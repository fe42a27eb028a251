"""Roughly how long a job will take on this machine, from timing a few steps on noise."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import Data, ImageSet
from mi_lib.experiments.jobs import Images, Invert, PretrainedFeatures, Unrelated
from mi_lib.hardware import default_device, random_stream
from mi_lib.models import Schedule, TrainClassifier, build_classifier
from mi_lib.models.defences import TrainFolded, TrainPrivately
from mi_lib.models.denoiser import TrainDenoiser
from mi_lib.models.gan import TrainDCGAN
from mi_lib.models.training import fit
from mi_lib.store import Job

# Costs in units of one image of plain training.
PASS, PRIVATE_IMAGE = 0.8, 2.0
INCEPTION_IMAGE = 3.4  # of a full-width ResNet-18: 5.7 against 3 × 0.56 billion multiplications


def estimate_seconds(job: Job) -> float:
    """Scoring takes seconds, and counts as nothing. So do attacks on a model that is given."""
    match job:
        case TrainFolded():
            return 0.0
        case TrainClassifier():
            images = job.schedule.epochs * job.data.outline.images
            dearer = PRIVATE_IMAGE if isinstance(job, TrainPrivately) else 1
            return dearer * images * _per_image(job.architecture, job.width)
        case Invert(target=TrainClassifier() as target):
            return PASS * planned_passes(job) * _per_image(target.architecture, target.width)
        case PretrainedFeatures():
            return INCEPTION_IMAGE * _count(job.images) * _per_image("resnet18", 1.0)
        case TrainDCGAN() | TrainDenoiser():
            brief = replace(job, aux=_noise(16), settings=replace(job.settings, steps=3))  # type: ignore[arg-type]
            return job.settings.steps * _per_step(brief.compute)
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
def _per_image(architecture: str, width: float) -> float:
    batch = 32 if default_device().type == "cpu" else 256
    model = build_classifier(architecture, channels=3, classes=10, width=width)
    schedule, data = Schedule(epochs=3, batch_size=batch, learning_rate=0), _noise(batch)
    return _per_step(lambda clock: fit(model, data, schedule, random_stream(0), clock)) / batch


@cache
def _noise(count: int) -> ImageSet:
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    return ImageSet("noise", pixels, np.arange(count) % 10)


def _per_step(work: Callable[[Checkpoint], object]) -> float:
    """The fastest step, since the first also pays for setting up."""
    laps = []

    class Stopwatch(Checkpoint):
        def steps(self, count: int, label: str, *state: object) -> Iterator[int]:
            for step in range(count):
                started = time.perf_counter()
                yield step
                laps.append(time.perf_counter() - started)

    work(Stopwatch())
    return min(laps)
