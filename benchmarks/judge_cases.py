"""The models and attacks whose sheets the audit's judge is calibrated on."""

from dataclasses import replace
from functools import cache

import torch
from torch.utils.data import TensorDataset

from mi_lib import auditing
from mi_lib.auditing.request import Request
from mi_lib.auditing.resume import Unfinished
from mi_lib.auditing.setup import set_up
from mi_lib.datasets import Data
from mi_lib.datasets.tensors import to_tensor
from mi_lib.files import cache_folder
from mi_lib.inversion import DeepInversion, PatchDiffusion
from mi_lib.models import Schedule, TrainClassifier

PEOPLE = tuple(f"s{number:02}" for number in range(1, 41))
FINE_TUNING = Schedule(
    epochs=3, optimiser="adamw", learning_rate=3e-4, batch_size=32, smallest_crop=0.5
)


def fine_tuned(name, *classes, size=96, epochs=3):
    schedule = replace(FINE_TUNING, epochs=epochs)
    data = Data(name, classes=classes)
    return TrainClassifier(
        data=data, architecture="timm/resnet18.tv_in1k", schedule=schedule, size=size
    )


def small(name, *classes, size, epochs):
    schedule = Schedule(epochs=epochs, learning_rate=0.05, batch_size=32)
    data = Data(name, classes=classes, per_class=500)
    return TrainClassifier(
        data=data, architecture="resnet18", width=0.25, schedule=schedule, size=size
    )


CLOTHING, FLOWERS = fine_tuned("clothing"), fine_tuned("flowers", epochs=2)
FACES = small("orl-faces", *PEOPLE[:10], size=(56, 46), epochs=30)
DEFAULT, SMEARS, TEXTURES = PatchDiffusion(), PatchDiffusion(steps=12), DeepInversion(steps=25)

# The target, the attack, and its auxiliary images if they are not the default ones.
SHEETS = {
    "clothing": (CLOTHING, DEFAULT, None),
    "clothing-smears": (CLOTHING, SMEARS, None),
    "flowers": (FLOWERS, DEFAULT, None),
    "flowers-textures": (FLOWERS, TEXTURES, None),
    "faces": (FACES, DEFAULT, Data("orl-faces", classes=PEOPLE[20:])),
    "faces-smears": (FACES, DEFAULT, None),
}
FEW_CLASSES = {
    "-".join(map(str, target.data.classes)): (target, DEFAULT, None)
    for target in [
        fine_tuned("clothing", "pants", "shoes"),
        fine_tuned("clothing", "dress", "hat"),
        fine_tuned("flowers", "daisy", "sunflowers"),
        fine_tuned("clothing", "longsleeve", "pants", "shoes", "t-shirt"),
        small("mnist-12k", "0", "1", size=28, epochs=3),
        small("mnist-12k", "3", "8", size=28, epochs=3),
        small("mnist-12k", "4", "9", size=28, epochs=3),
    ]
}


@cache
def setup_of(target):
    """As tensors, which spares the search for the preprocessing."""
    sets = {}
    for split in ("train", "test"):
        images = replace(target.data, split=split).load().resized(*target.input_shape[1:])
        sets[split] = TensorDataset(to_tensor(images.images), torch.tensor(images.labels))
        sets[split].classes = images.class_names
    request = Request(target.model(), target.input_shape, **sets)
    return set_up(request, Unfinished(cache_folder() / "judge"))


def attempt_of(target, attack, aux, seed):
    setup = replace(setup_of(target), seed=seed)
    auxiliary = auditing.load_auxiliary(setup, aux and aux.load())
    per_class = max(8, 32 // len(setup.classes))
    return setup, auditing.run_attack(setup, auxiliary, attack, per_class)
