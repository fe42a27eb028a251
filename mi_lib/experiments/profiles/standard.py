"""`standard`: full data sets and narrow networks, for hours on two cores. Its results are kept."""

from dataclasses import replace

from mi_lib.datasets import Data
from mi_lib.experiments.profiles.common import PHOTO_PATCH_MI_PLUS, classifier, evaluator
from mi_lib.experiments.study import Study
from mi_lib.experiments.suite import Suite
from mi_lib.inversion import BMI, GMI, VMI, DeepInversion, PatchMI, PatchMIPlus
from mi_lib.models import Schedule, TrainClassifier
from mi_lib.models.gan import DCGAN

MNIST, CIFAR = Data("mnist"), Data("cifar10")
GAN = DCGAN(steps=4000, width=32)
# A long run has time to settle, so it takes gentler pulls than the defaults.
HANDWRITING_PATCH_MI_PLUS = PatchMIPlus(
    identity_weight=1.0, view_share=0.5, logit_weight=0.05, statistics_weight=150.0,
    diversity_weight=0.4, margin=5.0,
)  # fmt: skip


def _study(
    target: TrainClassifier, epochs: int, aux: str, plus: PatchMIPlus, classes: int = 10
) -> Study:
    """At least 1,000 images a row, and 150 passes an image for every attack but the paper's."""
    per_class = -(-1000 // classes)
    return Study(
        target=target,
        evaluator=evaluator(target, "dla", epochs),
        aux=Data(aux),
        attacks=(
            BMI(steps=150),
            GMI(steps=150, gan=GAN),
            VMI(steps=5 * per_class, batch_size=30, gan=GAN),
            DeepInversion(steps=150),
            PatchMI(steps=2000),
            replace(plus, steps=25 * per_class, batch_size=4 * classes),
        ),
        per_class=per_class,
        features="inception",
        few_classes=(0, 3, 6),
        ablation_scale=0.4,
    )


DIGIT_TARGET = classifier(MNIST, "resnet18", 0.25, epochs=2)
LETTER_TARGET = classifier(Data("emnist-letters-a-l"), "resnet18", 0.25, epochs=8)
DIGITS = _study(DIGIT_TARGET, 2, "hangul-fonts", HANDWRITING_PATCH_MI_PLUS)
PHOTOS = _study(classifier(CIFAR, "resnet18", 0.25, 5), 4, "cifar100-20k", PHOTO_PATCH_MI_PLUS)
# benchmarks/tuning.py chose these, on another target.
PHOTOS = PHOTOS.with_attacks(
    PHOTOS.attack("gmi", learning_rate=0.03),
    PHOTOS.attack("vmi", learning_rate=0.02),
    PHOTOS.attack("deepinversion", learning_rate=0.5, total_variation_weight=5.0),
)

SUITE = Suite(
    handwriting={
        "digits": DIGITS,
        "letters": _study(LETTER_TARGET, 8, "hangul-fonts", HANDWRITING_PATCH_MI_PLUS, classes=12),
    },
    photos=replace(PHOTOS, few_classes=(1, 4, 7)),
    architectures=(
        classifier(CIFAR, "resnext29", 0.125, epochs=4),
        classifier(CIFAR, "vgg11", 0.25, epochs=6),
        classifier(CIFAR, "vgg19", 0.25, epochs=6, learning_rate=0.05),
        classifier(CIFAR, "mobilenetv2", 0.25, epochs=3),
    ),
    undefended=replace(DIGITS, target=classifier(MNIST, "lenet", 0.25, 3, learning_rate=0.05)),
    private_schedule=Schedule(epochs=3, learning_rate=0.15, batch_size=250, weight_decay=0),
    curve_steps=(250, 750, 2000, 6000),
    seeds=3,
    variations=True,
    other_aux=Data("omniglot"),
    wide_target=classifier(MNIST, "resnet18", 1.0, epochs=1, learning_rate=0.05),
)
