"""Each profile's studies of large photographs (notebook 15) and of faces (notebook 16)."""

from dataclasses import dataclass, replace

from mi_lib.datasets import Data
from mi_lib.experiments.given_model import ImageNetModel
from mi_lib.experiments.profiles.common import TOY_PRIVATE, classifier, evaluator
from mi_lib.experiments.study import Study
from mi_lib.inversion import GMI, Attack, DeepInversion, PatchDiffusion
from mi_lib.models import Schedule, TrainClassifier
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.gan import DCGAN

RESNET18 = ImageNetModel("timm/resnet18.tv_in1k")
RESNET50 = ImageNetModel("timm/resnet50.a1_in1k")
VIT_TINY = ImageNetModel("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k")
VIT_BASE = ImageNetModel("timm/vit_base_patch16_224.augreg2_in21k_ft_in1k")

PEOPLE = tuple(f"s{number:02}" for number in range(1, 41))
FINE_TUNING = Schedule(
    epochs=4, optimiser="adamw", learning_rate=3e-4, batch_size=32, weight_decay=0.01,
    smallest_crop=0.35,
)  # fmt: skip
FACE_TRAINING = Schedule(epochs=30, learning_rate=0.02, batch_size=20, crop_and_flip=True)
# Tuned by benchmarks/tuning.py. Its steps cost about five times patch diffusion's time.
IMAGENET_DEEPINVERSION = DeepInversion(
    steps=500, batch_size=20, learning_rate=0.1, jitter=30, statistics_weight=0.01,
    total_variation_weight=1.0, flip=True, coarse_share=2 / 3,
)  # fmt: skip


@dataclass(frozen=True)
class RealModels:
    fine_tuned: Study
    faces: Study
    imagenet_classes: int = 0  # with one image each; none where nothing may be downloaded


def face_study(
    name: str, private: tuple[str, ...], schedule: Schedule, *attacks: Attack, width: float = 0.25
) -> Study:
    """Some people are private, and the attacker has photographs of all the others."""
    height, across = (112, 92) if name == "orl-faces" else (48, 40)
    target = TrainClassifier(
        data=Data(name, classes=private), architecture="vgg11", width=width, schedule=schedule,
        size=(height, across),
    )  # fmt: skip
    return Study(
        target=target,
        evaluator=replace(evaluator(target, "resnet18", schedule.epochs), size=(28, 24)),
        aux=Data(name, classes=tuple(person for person in PEOPLE if person not in private)),
        attacks=attacks,
        per_class=2,
        features="evaluator",
        namers=("pixels",),
    )


def _toy(epochs: int, per_class: int, diffusion: PatchDiffusion, gmi: GMI) -> RealModels:
    """Offline: the bundled photographs enlarged to 64 pixels, and the bundled small faces."""
    photographs = replace(TOY_PRIVATE, per_class=10 * epochs)
    target = replace(classifier(photographs, "vgg11", 0.125, epochs, 0.05), size=64)
    fine_tuned = Study(
        target=target,
        evaluator=replace(evaluator(target, "lenet", epochs), size=32),
        aux=Data("dead-leaves"),
        attacks=(diffusion,),
        per_class=per_class,
        features="evaluator",
        namers=("pixels",),
    )
    schedule = FACE_TRAINING.over(2 * epochs)
    faces = face_study("orl-faces-small", PEOPLE[20:], schedule, diffusion, gmi, width=0.125)
    return RealModels(fine_tuned, replace(faces, per_class=per_class // 2))


def _pretrained(images: int, gmi: GMI) -> RealModels:
    """With so many images a row."""
    target = TrainClassifier(
        data=Data("clothing"), architecture=RESNET18.name, schedule=FINE_TUNING, size=224
    )
    small = classifier(target.data, "dla", 0.25, epochs=12, learning_rate=0.05)
    fine_tuned = Study(
        target=target,
        evaluator=replace(small, seed=1),
        aux=Data("dead-leaves"),
        attacks=(),
        per_class=images // 10,
        features="dinov2",
        namers=("dinov2",),
    )
    faces = replace(
        face_study("orl-faces", PEOPLE[20:], FACE_TRAINING, gmi),
        per_class=images // 20, features="dinov2", namers=("pixels", "dinov2"),
    )  # fmt: skip
    return RealModels(fine_tuned, faces, imagenet_classes=min(images, 900))


REAL_MODELS = {
    "smoke": _toy(
        1, 2, PatchDiffusion(steps=5, prior=PatchPrior(steps=20, width=8)),
        GMI(steps=3, gan=DCGAN(steps=5)),
    ),
    "quick": _toy(
        10, 4, PatchDiffusion(prior=PatchPrior(steps=500)),
        GMI(steps=60, gan=DCGAN(steps=400, batch_size=16)),
    ),
    "standard": _pretrained(100, GMI(steps=100, gan=DCGAN(steps=1500, batch_size=16))),
    "paper": _pretrained(1000, GMI(steps=1000, gan=DCGAN(steps=20_000, width=64))),
}  # fmt: skip
