from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import mi_lib
from mi_lib.auditing import judges
from mi_lib.datasets import ImageSet, load
from mi_lib.datasets.tensors import to_tensor
from mi_lib.inversion import Attack
from mi_lib.metrics.extractors import Extraction, FrozenNetwork

SIDE = 14


def small_cnn(classes=10):
    layers = [nn.Conv2d(1, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(288, classes))


def trained(model, images, steps=150):
    x, y = to_tensor(images.images), torch.tensor(images.labels)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        rows = torch.randint(len(x), (64,))
        optimiser.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    return model.eval()


@dataclass(frozen=True, kw_only=True)
class Replay(Attack):
    """Hands back prepared images, so that a test knows what the verdict should be."""

    name = "replay"
    source: ImageSet

    def groups(self, labels):
        return [torch.arange(len(labels))]

    def draw(self, scene, labels, rng):
        images = torch.zeros(len(labels), *scene.target.input_shape)
        for label in labels.unique().tolist():
            own = self.source.images[self.source.labels == label]
            images[labels == label] = to_tensor(own[: int((labels == label).sum())])
        return images


class Bench:
    """Small digits, a model of them, and a quick audit."""

    cnn, fit, replay = staticmethod(small_cnn), staticmethod(trained), Replay

    def __init__(self):
        digits = load("mnist-12k").first_per_class(180).resized(SIDE, SIDE)
        digits = digits.select(np.random.default_rng(0).permutation(len(digits)))
        self.train, self.test = digits.first_per_class(120), digits.first_per_class(30, skip=120)
        self.strangers = digits.first_per_class(30, skip=150)
        self.aux = load("hangul-fonts").select(slice(None, None, 11)).resized(SIDE, SIDE)
        torch.manual_seed(0)
        self.model = trained(small_cnn(), self.train)

    def audit(self, drawn=None, model=None, **options):
        defaults = {"train": self.train, "test": self.test, "aux": self.aux, "per_class": 12}
        defaults |= {"attack": Replay(source=drawn or self.strangers), "evaluator_steps": 57}
        defaults |= {"only": "classes"}  # quicker, and most tests are of that part
        return mi_lib.audit(model or self.model, (1, SIDE, SIDE), **defaults | options)


@pytest.fixture(scope="session")
def bench():
    return Bench()


@pytest.fixture(scope="session")
def leak(bench):
    """The report of an attack that draws real digits, which the model never saw."""
    return bench.audit(only=None)


@pytest.fixture
def pixel_judge(monkeypatch):
    """Pixels in the place of a pretrained network's features, which tests may not download."""

    def pixels(self, images, checkpoint=None):
        return Extraction(images.images.reshape(len(images), -1) + 1.0, None)

    monkeypatch.setattr(judges, "load_backbone", lambda name, side: None)
    monkeypatch.setattr(FrozenNetwork, "__call__", pixels)
    return {"judge": "dinov2"}
