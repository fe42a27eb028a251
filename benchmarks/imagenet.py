"""What an image from ImageNet's ResNet-18 costs, in CPU seconds and in plain passes.

    OMP_NUM_THREADS=1 python benchmarks/imagenet.py [patch-diffusion deepinversion]

A plain pass is the published model's forward and backward to the pixels, in fp32.
"""

import sys
import time

import torch
from common import report

from mi_lib.datasets import load
from mi_lib.experiments.imagenet import random_classes
from mi_lib.experiments.profiles.real_models import IMAGENET_DEEPINVERSION, RESNET18
from mi_lib.inversion import PatchDiffusion, Target

CLASSES = random_classes(10, tuning=True)
ATTACKS = {attack.name: attack for attack in (PatchDiffusion(), IMAGENET_DEEPINVERSION)}


def plain_pass_seconds() -> float:
    model, laps = RESNET18.model().requires_grad_(False), []
    for _ in range(3):
        images = torch.randn(len(CLASSES), *RESNET18.input_shape, requires_grad=True)
        started = time.process_time()
        model(images).sum().backward()
        laps.append(time.process_time() - started)
    return min(laps) / len(CLASSES)


def main(names: list[str]) -> None:
    target = Target(RESNET18.model(), RESNET18.input_shape, RESNET18.mean, RESNET18.std)
    leaves, plain, rows = load("dead-leaves"), plain_pass_seconds(), []
    for name in names:
        for prior in ATTACKS[name].priors(leaves, target.input_shape):
            prior.ensure()
        started = time.process_time()
        ATTACKS[name](target, leaves, per_class=1, classes=CLASSES)
        seconds = (time.process_time() - started) / len(CLASSES)
        rows.append({"attack": name, "seconds": seconds, "plain passes": seconds / plain})
    report(rows, "imagenet")


if __name__ == "__main__":
    main(sys.argv[1:] or list(ATTACKS))
