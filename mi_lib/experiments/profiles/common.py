"""What the profiles share."""

from dataclasses import replace

from mi_lib.datasets import Data
from mi_lib.datasets.augment import CIFAR_VIEW
from mi_lib.inversion import PatchMIPlus
from mi_lib.models import Schedule, TrainClassifier

OTHER_ARCHITECTURES = ("resnext29", "vgg11", "vgg19", "mobilenetv2")  # Table V's

# The toy photograph experiment splits the bundled set's classes between victim and attacker.
TOY_PRIVATE = Data(
    "cifar10-2k", classes=("airplane", "automobile", "bird", "cat", "deer"), note="toy"
)
TOY_AUX = Data("cifar10-2k", classes=("dog", "frog", "horse", "ship", "truck"), note="toy")

# Our variant's settings for photographs, with the paper's transformation (eq. 18).
PHOTO_PATCH_MI_PLUS = PatchMIPlus(
    batch_size=40, learning_rate=2e-3, generator_width=32, smooth=False, identity_weight=2.0,
    view=CIFAR_VIEW, view_share=0.5, logit_weight=0.0, statistics_weight=100.0,
    diversity_weight=1.0,
)  # fmt: skip


def classifier(
    data: Data, architecture: str, width: float, epochs: int, learning_rate: float = 0.1
) -> TrainClassifier:
    schedule = Schedule(epochs=epochs, learning_rate=learning_rate)
    return TrainClassifier(data=data, architecture=architecture, width=width, schedule=schedule)


def evaluator(like: TrainClassifier, architecture: str, epochs: int) -> TrainClassifier:
    """Trained on the same data as a target, but with another architecture and seed."""
    schedule = replace(like.schedule, epochs=epochs)
    return replace(like, architecture=architecture, schedule=schedule, seed=1)
