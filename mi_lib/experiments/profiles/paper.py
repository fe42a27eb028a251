"""`paper`: Patch-MI's own sizes, schedules and per-class generators. It needs a GPU."""

from dataclasses import replace

from mi_lib.datasets import CATALOG, Data
from mi_lib.experiments.profiles.common import OTHER_ARCHITECTURES, PHOTO_PATCH_MI_PLUS
from mi_lib.experiments.study import Study
from mi_lib.experiments.suite import Suite
from mi_lib.inversion import BMI, GMI, VMI, DeepInversion, PatchMI, PatchMIPlus
from mi_lib.models import PAPER_SCHEDULES, Schedule, TrainClassifier
from mi_lib.models.gan import DCGAN


def _classifier(data: str, architecture: str = "resnet18") -> TrainClassifier:
    schedule = PAPER_SCHEDULES[data]
    return TrainClassifier(data=Data(data), architecture=architecture, schedule=schedule)


def _study(data: str, aux: str, photographs: bool = False, stand_in: str = "") -> Study:
    target = _classifier(data)
    fifty_epochs = 50 * CATALOG[aux].outline.images // 256
    gan = DCGAN(steps=fifty_epochs, batch_size=256, width=128, learning_rate=2e-4)
    return Study(
        target=target,
        evaluator=replace(target, architecture="dla", seed=1),
        aux=Data(stand_in or aux),
        attacks=(
            BMI(),
            GMI(steps=1000, learning_rate=0.02, gan=gan),
            VMI(steps=3100, batch_size=256, learning_rate=0.01, gan=gan),
            DeepInversion(steps=2000),
            PatchMI.as_published(photographs),
            replace(PHOTO_PATCH_MI_PLUS if photographs else PatchMIPlus(), steps=10_000),
        ),
        per_class=1000,
        features="inception",
    )


def suite(stand_in: str = "") -> Suite:
    """With `stand_in`, that set takes the place of SERI95. The budgets stay the paper's."""
    digits = _study("mnist", "seri95", stand_in=stand_in)
    return Suite(
        handwriting={
            "digits": digits,
            "letters": _study("emnist-letters", "seri95", stand_in=stand_in),
        },
        photos=_study("cifar10", "cifar100", photographs=True),
        architectures=tuple(_classifier("cifar10", name) for name in OTHER_ARCHITECTURES),
        undefended=digits,
        curve_steps=(1000, 3000, 8000, 24_000),
        # The paper does not give its DP-SGD schedule, so this one is ours.
        private_schedule=Schedule(epochs=20, learning_rate=0.2, batch_size=1000, weight_decay=0),
    )


SUITE = suite()
