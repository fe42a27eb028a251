"""A minute of real work on a device, held against the same work on the CPU's plain path."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.tensors import to_tensor
from mi_lib.hardware import DeviceName, default_device, drawing_from, random_stream, using_device
from mi_lib.inversion import (
    BMI,
    GMI,
    VMI,
    Attack,
    DeepInversion,
    PatchDiffusion,
    PatchMI,
    PatchMIPlus,
    Target,
)
from mi_lib.inversion.batches import model_logits
from mi_lib.models import Schedule, build_classifier
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.gan import DCGAN
from mi_lib.models.training import fit
from mi_lib.scratch import scratch_store

SHAPE, CLASSES, PER_CLASS = (1, 32, 32), (0, 1, 2, 3), 6
TRAINING, TEST = Data("mnist-12k", per_class=300, side=32), Data("mnist-12k", "test", 50, side=32)
AUX, GAN = Data("hangul-fonts", per_class=1), DCGAN(steps=200, width=8, batch_size=16)
ATTACKS: tuple[Attack, ...] = (
    BMI(steps=60),
    GMI(steps=60, gan=GAN),
    VMI(steps=30, gan=GAN),
    DeepInversion(steps=40),
    PatchMI(steps=50),
    PatchMIPlus(steps=100),
    PatchDiffusion(steps=30, prior=PatchPrior(steps=200, width=16)),
)
# Rounding grows during training and attacks, so those are compared by what they achieve.
MOST_ERROR, MOST_GRADIENT_ERROR, MOST_ACCURACY_LOST, MOST_SUCCESS_LOST = 0.05, 0.5, 0.05, 0.3


class Finding(NamedTuple):
    name: str
    passed: bool
    detail: str
    seconds: float  # on the device


def check_device(device: DeviceName = None) -> Iterator[Finding]:
    """Train, run a model and attack it. It downloads nothing, and leaves nothing in the store."""
    device = default_device(device)
    with using_device("cpu"):
        model = _trained()
        plain = Target(model, SHAPE, fast=False)
    checks: dict[str, Callable[[Target], tuple[bool, str]]] = {
        "fast path": partial(_same_answers, plain),
        "training": partial(_learns_as_well, plain),
    }
    with scratch_store(), using_device("cpu"):
        usual = {attack: _success(attack, plain, plain) for attack in ATTACKS}
    checks |= {a.name: partial(_attacks_as_well, a, plain, share) for a, share in usual.items()}
    with scratch_store(), using_device(device):
        for name, check in checks.items():
            started = time.perf_counter()
            try:
                passed, detail = check(Target(model, SHAPE))
            except Exception as error:  # whatever a device raises is the finding
                passed, detail = False, f"{type(error).__name__}: {error}"
            yield Finding(name, passed, detail, time.perf_counter() - started)


def _same_answers(plain: Target, target: Target) -> tuple[bool, str]:
    def answers(each: Target) -> list[torch.Tensor]:
        images = to_tensor(TEST.load().images[::10], each.device).requires_grad_()
        logits, moments = each.observe(images)
        assert moments is not None
        (gradient,) = torch.autograd.grad(logits.square().mean() + moments.divergence(), images)
        return [part.detach().cpu() for part in (logits, moments.variance, gradient)]

    pairs = zip(answers(target), answers(plain), strict=True)
    logits, statistics, gradient = (float((a - b).norm() / b.norm()) for a, b in pairs)
    return (
        logits <= MOST_ERROR and statistics <= MOST_ERROR and gradient <= MOST_GRADIENT_ERROR,
        f"{', '.join(target.speedups) or 'no speed-ups'}: logits off by {logits:.1%}, statistics "
        f"by {statistics:.1%}, gradient by {gradient:.0%}",
    )


def _learns_as_well(plain: Target, _: Target) -> tuple[bool, str]:
    own = Target(_trained(), SHAPE, device="cpu", fast=False)
    found, usual = (_accuracy(each, TEST.load()) for each in (own, plain))
    return found >= usual - MOST_ACCURACY_LOST, f"accuracy {found:.0%}; on the CPU {usual:.0%}"


def _attacks_as_well(
    attack: Attack, plain: Target, usual: float, target: Target
) -> tuple[bool, str]:
    found = _success(attack, target, plain)
    return found >= usual - MOST_SUCCESS_LOST, f"{found:.0%} of their class; on the CPU {usual:.0%}"


def _trained() -> nn.Module:
    with drawing_from(rng := random_stream(0)):
        model = build_classifier("resnet18", channels=1, classes=10, width=0.125)
    fit(model, TRAINING.load(), Schedule(epochs=2), rng, Checkpoint())
    return model


def _success(attack: Attack, target: Target, plain: Target) -> float:
    found = attack(target, AUX.load(), per_class=PER_CLASS, classes=CLASSES)
    return _accuracy(plain, ImageSet(attack.name, found.images, found.labels))


def _accuracy(plain: Target, images: ImageSet) -> float:
    return float(np.mean(model_logits(plain, images).argmax(axis=1) == images.labels))
