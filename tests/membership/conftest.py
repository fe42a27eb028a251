import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mi_lib.datasets import ImageSet, load
from mi_lib.datasets.tensors import to_tensor
from mi_lib.membership import Case, Roc, pooled

SHAPE = (3, 16, 16)


@dataclass
class Photos:
    """Small photographs: some for a base to learn, members, and two sets that nothing has seen."""

    public: ImageSet
    members: ImageSet
    others: ImageSet
    strangers: ImageSet

    @staticmethod
    def fit(model, images, epochs, rate=2e-3):
        x, y = to_tensor(images.images), torch.tensor(images.labels)
        optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], rate)
        for _ in range(epochs):
            for rows in torch.randperm(len(x)).split(25):
                optimiser.zero_grad()
                F.cross_entropy(model.train()(x[rows]), y[rows]).backward()
                optimiser.step()
        return model.eval()

    def fine_tuned(self, model, epochs=3, prepare=lambda model: None):
        """The model, and its base."""
        base = copy.deepcopy(self.fit(model, self.public, 2).state_dict())
        prepare(model)
        return self.fit(model, self.members, epochs, 1e-3), base

    def case(self, model, base=None, sides=None, **options):
        candidates, is_member = pooled(*(sides or (self.members, self.others)))
        return Case(model, SHAPE, candidates, base=base, **options), is_member

    @staticmethod
    def roc(attack, case, is_member):
        return Roc(attack(case, is_member), is_member, case.labels)


def small_resnet():
    def block(inputs, outputs, stride):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    body = *block(3, 16, 2), *block(16, 48, 2), *block(48, 64, 2), *block(64, 64, 1)
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


@pytest.fixture(scope="session")
def photos():
    whole = load("cifar10-2k").resized(*SHAPE[1:])
    whole = whole.select(np.random.default_rng(0).permutation(len(whole)))
    cuts = [(60, 0), (30, 60), (30, 90), (30, 120)]
    return Photos(*(whole.first_per_class(count, skip) for count, skip in cuts))


@pytest.fixture(scope="session")
def network(photos):
    torch.manual_seed(0)
    return photos.fine_tuned(small_resnet())


@pytest.fixture
def untrained():
    return small_resnet()
