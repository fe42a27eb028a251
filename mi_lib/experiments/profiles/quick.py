"""`quick`: minutes on two cores, offline. Real results on digits, and a toy on photographs."""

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
from mi_lib.inversion import BMI, GMI, VMI, DeepInversion, PatchDiffusion, PatchMI
from mi_lib.models import Schedule
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.gan import DCGAN

DIGIT_TARGET = classifier(Data("mnist-12k"), "resnet18", 0.25, epochs=3)
PHOTO_TARGET = classifier(TOY_PRIVATE, "resnet18", 0.125, epochs=6, learning_rate=0.05)
PHOTO_GAN = DCGAN(steps=500)

DIGITS = Study(
    target=DIGIT_TARGET,
    evaluator=evaluator(DIGIT_TARGET, "vgg11", epochs=5),
    aux=Data("hangul-fonts"),
    attacks=(GMI(steps=200), VMI(steps=100), DeepInversion(steps=150)),
    per_class=10,
    features="evaluator",
    few_classes=(2, 7),
    ablation_scale=0.5,
)
SUITE = Suite(
    handwriting={"digits": DIGITS},
    photos=Study(
        target=PHOTO_TARGET,
        evaluator=evaluator(PHOTO_TARGET, "dla", epochs=6),
        aux=TOY_AUX,
        attacks=(
            BMI(steps=60),
            GMI(steps=60, gan=PHOTO_GAN),
            VMI(steps=30, batch_size=16, gan=PHOTO_GAN),
            DeepInversion(steps=60),
            PatchMI(steps=100, batch_size=8),
            replace(PHOTO_PATCH_MI_PLUS, steps=160, batch_size=10, generator_width=16),
            PatchDiffusion(steps=40, prior=PatchPrior(steps=500)),
        ),
        per_class=8,
        features="evaluator",
        few_classes=(0, 1),
        ablation_scale=0.5,
    ),
    architectures=tuple(replace(PHOTO_TARGET, architecture=name) for name in OTHER_ARCHITECTURES),
    undefended=replace(
        DIGITS, target=classifier(DIGIT_TARGET.data, "lenet", 0.25, 2, 0.05), per_class=6
    ),
    private_schedule=Schedule(epochs=2, learning_rate=0.1, batch_size=100, weight_decay=0),
    curve_steps=(100, 350, 700),
    every_class=False,
)
