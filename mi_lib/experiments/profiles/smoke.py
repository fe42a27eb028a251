"""`smoke`: the least work that still runs every line. Its numbers mean nothing."""

from dataclasses import replace

from mi_lib.datasets import Data
from mi_lib.experiments.profiles.common import (
    OTHER_ARCHITECTURES,
    PHOTO_PATCH_MI_PLUS,
    TOY_AUX,
    TOY_PRIVATE,
    classifier,
    evaluator,
)
from mi_lib.experiments.study import Study
from mi_lib.experiments.suite import Suite
from mi_lib.inversion import BMI, GMI, VMI, DeepInversion, PatchDiffusion, PatchMI, PatchMIPlus
from mi_lib.models import Schedule
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.gan import DCGAN

GAN = DCGAN(steps=10)
BASELINES = BMI(steps=5), GMI(steps=5, gan=GAN), VMI(steps=2, gan=GAN), DeepInversion(steps=3)
PATCH_MI = PatchMI(steps=4, batch_size=4)
DIFFUSION = PatchDiffusion(steps=5, prior=PatchPrior(steps=20, width=8))
DIGIT_TARGET = classifier(Data("mnist-12k", per_class=100), "resnet18", 0.125, epochs=2)
PHOTO_TARGET = classifier(replace(TOY_PRIVATE, per_class=8), "resnet18", 0.125, 1, 0.01)

DIGITS = Study(
    target=DIGIT_TARGET,
    evaluator=evaluator(DIGIT_TARGET, "vgg11", epochs=2),
    aux=Data("hangul-fonts", per_class=1),
    attacks=(*BASELINES, PATCH_MI, PatchMIPlus(steps=6), DIFFUSION),
    per_class=4,
    features="evaluator",
    few_classes=(0, 1),
    ablation_scale=0.5,
)
SUITE = Suite(
    handwriting={"digits": DIGITS},
    photos=replace(
        DIGITS,
        target=PHOTO_TARGET,
        evaluator=evaluator(PHOTO_TARGET, "dla", epochs=1),
        aux=TOY_AUX,
        attacks=(
            *BASELINES,
            PATCH_MI,
            replace(PHOTO_PATCH_MI_PLUS, steps=4, batch_size=10),
            DIFFUSION,
        ),
    ),
    architectures=tuple(replace(PHOTO_TARGET, architecture=name) for name in OTHER_ARCHITECTURES),
    undefended=replace(DIGITS, target=classifier(DIGIT_TARGET.data, "lenet", 0.125, 1, 0.05)),
    private_schedule=Schedule(epochs=1, batch_size=100),
    curve_steps=(2, 4),
    every_class=False,
    seeds=2,
    variations=True,
)
