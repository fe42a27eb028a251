"""The four profiles. They share one code path, and set only data, widths and budgets."""

from dataclasses import replace

from mi_lib.datasets import Data
from mi_lib.experiments.study import Study
from mi_lib.inversion import BMI, GMI, VMI, Attack, PatchDiffusion, PatchMI
from mi_lib.models import PAPER_SCHEDULES, Schedule, TrainClassifier
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.gan import DCGAN


def _smoke() -> Study:
    data, schedule, gan = Data("mnist-12k", per_class=100), Schedule(epochs=2), DCGAN(steps=10)
    target = TrainClassifier(data=data, architecture="resnet18", width=0.125, schedule=schedule)
    return Study(
        target=target,
        evaluator=replace(target, architecture="vgg11", seed=1),
        aux=Data("hangul-fonts", per_class=1),
        attacks=(
            BMI(steps=5),
            GMI(steps=5, gan=gan),
            VMI(steps=2, gan=gan),
            PatchMI(steps=10),
            PatchDiffusion(steps=5, prior=PatchPrior(steps=20, width=8)),
        ),
        per_class=4,
        features="evaluator",
        ablation_scale=0.5,
    )


def _quick() -> Study:
    data = Data("mnist-12k")
    target = TrainClassifier(
        data=data, architecture="resnet18", width=0.25, schedule=Schedule(epochs=3)
    )
    return Study(
        target=target,
        evaluator=replace(target, architecture="vgg11", schedule=Schedule(epochs=5), seed=1),
        aux=Data("hangul-fonts"),
        attacks=(BMI(), GMI(steps=200), VMI(steps=100), PatchMI(), PatchDiffusion()),
        per_class=10,
        features="evaluator",
        ablation_scale=0.5,
    )


def _standard(data: str, epochs: int, classes: int) -> Study:
    schedule, gan = Schedule(epochs=epochs), DCGAN(steps=5000, width=32)
    target = TrainClassifier(
        data=Data(data), architecture="resnet18", width=0.25, schedule=schedule
    )
    return Study(
        target=target,
        evaluator=replace(target, architecture="dla", seed=1),
        aux=Data("hangul-fonts"),
        attacks=(
            BMI(),
            GMI(gan=gan),
            VMI(steps=500, batch_size=32, gan=gan),
            PatchMI(steps=150 * classes, batch_size=50),
            PatchDiffusion(),
        ),
        per_class=100,
        features="inception",
    )


def _paper(data: str) -> Study:
    target = TrainClassifier(
        data=Data(data), architecture="resnet18", schedule=PAPER_SCHEDULES[data]
    )
    # 50 epochs of SERI95's 520,000 images.
    gan = DCGAN(steps=50 * 520_000 // 256, batch_size=256, width=128, learning_rate=2e-4)
    attacks: tuple[Attack, ...] = (
        BMI(),
        GMI(steps=1000, learning_rate=0.02, gan=gan),
        VMI(steps=3100, batch_size=256, learning_rate=0.01, gan=gan),
        PatchMI.as_published(),
        PatchDiffusion(),
    )
    return Study(
        target=target,
        evaluator=replace(target, architecture="dla", seed=1),
        aux=Data("seri95"),
        attacks=attacks,
        per_class=1000,
        features="inception",
    )


STUDIES: dict[str, dict[str, Study]] = {
    "smoke": {"digits": _smoke()},
    "quick": {"digits": _quick()},
    "standard": {
        "digits": _standard("mnist", epochs=2, classes=10),
        "letters": _standard("emnist-letters-a-l", epochs=8, classes=12),
    },
    "paper": {"digits": _paper("mnist"), "letters": _paper("emnist-letters")},
}
