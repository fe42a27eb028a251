"""Each main attack must draw digits, which `smoke`'s few steps cannot show."""

import numpy as np
import pytest
import torch
from torch import nn

import mi_lib
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import load
from mi_lib.inversion import BMI, DeepInversion, PatchDiffusion, PatchMI, PatchMIPlus
from mi_lib.models import Schedule
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.training import fit

SIDE = 16
DIGITS = load("mnist-12k").only_classes("037").first_per_class(300).resized(SIDE, SIDE)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    layers = []
    for inputs, outputs, stride in [(1, 8, 1), (8, 16, 2), (16, 16, 1), (16, 32, 2), (32, 32, 2)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 3))
    schedule = Schedule(epochs=8, learning_rate=0.05)
    fit(network, DIGITS, schedule, torch.Generator().manual_seed(0), Checkpoint())
    return network


def likeness(model, attack):
    """The median correlation, in pixels, with the nearest real digit of the intended class."""
    found = mi_lib.invert(model, (1, SIDE, SIDE), attack=attack, per_class=8)
    drawn, real = (s.images.reshape(len(s.images), -1) for s in (found, DIGITS))
    correlations = np.corrcoef(drawn, real)[: len(drawn), len(drawn) :]
    return np.median((correlations * (found.labels[:, None] == DIGITS.labels)).max(axis=1))


@pytest.mark.parametrize(
    ("attack", "least"),
    [
        (DeepInversion(steps=150, jitter=1, statistics_weight=1), 0.55),
        # Pulled harder than in the paper, to get somewhere in so few steps.
        (PatchMI(steps=250, batch_size=8, learning_rate=4e-3, statistics_weight=2000), 0.38),
        (PatchMIPlus(steps=200, batch_size=12, generator_width=8, discriminator_width=16), 0.55),
        (PatchDiffusion(steps=30, prior=PatchPrior(steps=200, width=16, batch_size=8)), 0.55),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_attack_draws_digits(model, attack, least):
    assert likeness(model, attack) > least


def test_noise_that_fools_the_model_would_fail(model):
    assert likeness(model, BMI(steps=50)) < 0.3
