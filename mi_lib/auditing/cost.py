"""What an audit will take on this device, from a few real steps of each stage."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from mi_lib.auditing.attempt import fooling_noise, images_a_class
from mi_lib.auditing.base_weights import Base
from mi_lib.auditing.judges import BATCH_SIZE, MEAN_IMAGES, Evaluator, evaluator_steps
from mi_lib.auditing.records import HEADLINE, MOST_A_SIDE
from mi_lib.auditing.request import Request
from mi_lib.auditing.scores import MOST_AUXILIARY
from mi_lib.datasets import ImageSet, bundled_auxiliary
from mi_lib.inversion import Attack, Target
from mi_lib.inversion.batches import model_logits
from mi_lib.inversion.timing import attack_seconds, job_seconds
from mi_lib.membership import Case
from mi_lib.metrics.extractors import FrozenNetwork
from mi_lib.stopwatch import Stopwatch

SEARCH_PASSES, SEARCH_PASSES_WITH_TRANSFORM = 9000, 2500
SAMPLE_A_SIDE, MOST_FITTED = 2000, 20_000
FEW = 16  # images, to time a pass by


@dataclass(frozen=True, repr=False)
class Cost:
    seconds: dict[str, float]  # of each stage

    def __repr__(self) -> str:
        stages = "; ".join(f"{name} {_duration(each)}" for name, each in self.seconds.items())
        return f"It will take about {_duration(sum(self.seconds.values()))}: {stages}."


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _seconds_an_image(network: Callable[[ImageSet], object], images: ImageSet) -> float:
    network(images)  # the first call also prepares the kernels
    clock = Stopwatch()
    network(images)
    return clock.projected_seconds / len(images)


class Pricing:
    """Adds up the stages that it is told of."""

    def __init__(self, request: Request) -> None:
        self._request, self._shape = request, request.unchanged.input_shape
        self._seconds: dict[str, float] = {}
        self._sides = [min(len(labels), SAMPLE_A_SIDE) for labels in request.labels.values()]
        self._pass = 0.0
        if request.glance:
            self._few = request.glance.select(np.resize(np.arange(len(request.glance)), FEW))
            self._pass = _seconds_an_image(partial(model_logits, request.unchanged), self._few)
            given = request.transform or any(each.output for each in request.opened.values())
            passes = SEARCH_PASSES_WITH_TRANSFORM if given else SEARCH_PASSES
            self._seconds["reading the images"] = self._pass * (passes + sum(self._sides))

    @property
    def cost(self) -> Cost:
        return Cost(dict(self._seconds))

    def add_attack(self, attack: Attack, aux: ImageSet | None, per_class: int | None) -> None:
        request, classes = self._request, len(self._request.classes)
        aux = aux or bundled_auxiliary(self._shape[0], kind=request.likely_kind).load()
        target, few = Target(request.model, self._shape), aux.select(slice(200))
        priors = [job for job in attack.priors(aux, self._shape) if not job.path.exists()]
        if priors:
            self._seconds["training the prior, once"] = sum(map(job_seconds, priors))
        counts = images_a_class(per_class, classes, self._shape)
        self._seconds[f"drawing {counts[0] * classes:,} images of {classes} classes"] = sum(
            attack_seconds(method, target, few, classes, count)
            for method, count in zip((attack, fooling_noise(self._shape)), counts, strict=True)
        )

    @torch.inference_mode(False)
    @torch.enable_grad()
    def add_judge(self, network: FrozenNetwork | None, steps: int | None) -> None:
        request = self._request
        if not request.glance:
            return
        labels, clock = next(iter(request.labels.values())), Stopwatch()
        if network:
            real = min(len(labels), MEAN_IMAGES * len(request.classes))
            images = 2 * real + MOST_AUXILIARY[True] + 400
            self._seconds["judging"] = _seconds_an_image(network, self._few) * images
        else:
            kind, count = request.likely_kind, min(len(labels), MOST_FITTED)
            steps = steps or evaluator_steps(count, len(set(labels)), kind)
            batch = self._few.select(np.resize(np.arange(FEW), BATCH_SIZE))
            Evaluator(batch, self._shape, kind, steps, 0, clock)
            self._seconds["judging"] = clock.projected_seconds

    def add_records(self, base: Base, every_record: bool) -> None:
        request = self._request
        if len(self._sides) < 2 or not request.glance:
            return
        images = replace(request.glance, labels=np.zeros(len(request.glance), np.int64))
        case = Case(request.model, self._shape, images, base=base.weights)
        candidates, members = sum(self._sides), len(request.labels["train"])
        runs = [candidates]
        if every_record:
            parts = math.ceil(members / MOST_A_SIDE)
            runs += [members // parts + self._sides[1]] * parts
        seconds = HEADLINE.reader.seconds(case)
        total = sum(seconds(count) + count * self._pass for count in runs)
        self._seconds["membership inference"] = total
