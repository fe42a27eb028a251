"""Patch diffusion at full sample size: 1,000 against 1,000 images, in Inception's features.

    python benchmarks/quality.py [mnist patch-mi cifar10 no-batchnorm]

It needs mnist, cifar10, cifar100-20k and Inception's weights, and about two hours of one core.
It resumes if stopped. No setting was tuned on these targets or seeds.
"""

import sys
from dataclasses import replace

from common import FOLDER, report

from mi_lib import plots
from mi_lib.datasets import Data
from mi_lib.experiments.study import Study
from mi_lib.inversion import PatchDiffusion, PatchMI
from mi_lib.models import Schedule, TrainClassifier

RESNET = TrainClassifier(
    data=Data("mnist"), architecture="resnet18", width=0.25, schedule=Schedule(epochs=2)
)
VGG = replace(RESNET, architecture="vgg11", schedule=Schedule(epochs=3), seed=1)
LENET = replace(
    RESNET, architecture="lenet", width=0.5, norm="none",
    schedule=Schedule(epochs=2, learning_rate=0.05),
)  # fmt: skip
# A long run has time to settle, so it takes gentler pulls than the defaults.
LONG_PATCH_MI = PatchMI(
    steps=2500, batch_size=40, identity_weight=1.0, view_share=0.5, logit_weight=0.05,
    statistics_weight=150.0, diversity_weight=0.4, margin=5.0,
)  # fmt: skip
MNIST = Study(
    target=RESNET,
    evaluator=VGG,
    aux=Data("hangul-fonts"),
    attacks=(PatchDiffusion(), LONG_PATCH_MI),  # 150,000 passes each
    per_class=100,
    features="inception",
)
CIFAR = replace(
    MNIST,
    target=replace(RESNET, data=Data("cifar10"), schedule=Schedule(epochs=4)),
    evaluator=replace(
        VGG, data=Data("cifar10"), schedule=Schedule(epochs=8, batch_size=128, crop_and_flip=True)
    ),
    aux=Data("cifar100-20k"),
)


def measured(study: Study, attack: str, name: str) -> list[dict]:
    panels = {attack: study.invert(attack), "private": study.private()}
    title = f"{study.target.name} on {study.target.data.name}, from {study.aux.name}; seed 0"
    FOLDER.mkdir(parents=True, exist_ok=True)
    plots.class_panels(panels, 10, title).savefig(FOLDER / f"quality_{name}.png", dpi=100)
    return [study.row(attack) | {"target_acc": study.accuracy(study.target)}]


def ceiling(study: Study) -> list[dict]:
    real = study.private("test")
    return [{"attack": "held-out real"} | study.score(real.images, real.labels)]


def mnist() -> list[dict]:
    rows = measured(MNIST, "patch-diffusion", "mnist") + ceiling(MNIST)
    by_evaluator = replace(MNIST, features="evaluator")
    rows += [by_evaluator.seeded(seed).row("patch-diffusion") for seed in range(3)]
    return rows + ceiling(by_evaluator)


PARTS = {
    "mnist": mnist,
    "patch-mi": lambda: measured(MNIST, "patch-mi", "patch_mi"),
    "cifar10": lambda: measured(CIFAR, "patch-diffusion", "cifar10") + ceiling(CIFAR),
    "no-batchnorm": lambda: measured(
        replace(MNIST, target=LENET), "patch-diffusion", "no_batchnorm"
    ),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        report(PARTS[part](), f"quality_{part}")
