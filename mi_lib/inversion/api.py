"""`invert`: from a model to reconstructions in one call."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from torch import nn

from mi_lib.datasets import ImageSet, bundled_auxiliary, load
from mi_lib.errors import MiLibError, choose
from mi_lib.hardware import DeviceName, announce_device, using_device
from mi_lib.inversion.attack import Attack, Reconstructions
from mi_lib.inversion.bmi import BMI
from mi_lib.inversion.deepinversion import DeepInversion
from mi_lib.inversion.gmi import GMI
from mi_lib.inversion.patch_diffusion import PatchDiffusion
from mi_lib.inversion.patch_mi import PatchMI
from mi_lib.inversion.patch_mi_plus import PatchMIPlus
from mi_lib.inversion.target import PerChannel, Target
from mi_lib.inversion.vmi import VMI
from mi_lib.user_code import load_object

ATTACKS: dict[str, type[Attack]] = {
    "bmi": BMI,
    "gmi": GMI,
    "vmi": VMI,
    "deepinversion": DeepInversion,
    "patch-mi": PatchMI,
    "patch-mi-plus": PatchMIPlus,
    "patch-diffusion": PatchDiffusion,
}


def make_attack(attack: str | Attack, **settings: Any) -> Attack:
    """An attack, by name, as FILE.py:NAME or as given, with some of its settings changed."""
    found: Any = attack
    if isinstance(attack, str):
        found = (
            load_object(attack, "attack") if ":" in attack else choose(ATTACKS, attack, "attack")
        )
    base = found() if isinstance(found, type) and issubclass(found, Attack) else found
    if not isinstance(base, Attack):
        raise MiLibError(f"{attack} is no attack. Subclass mi_lib.inversion.Attack.")
    for name in settings:
        choose({field.name: field for field in fields(base)}, name, f"{base.name} setting")
    return replace(base, **settings)


def invert(
    model: nn.Module,
    input_shape: Sequence[int],
    mean: PerChannel = 0.5,
    std: PerChannel = 0.5,
    *,
    aux: str | Path | ImageSet | None = None,
    kind: str | None = None,
    attack: str | Attack = "patch-diffusion",
    per_class: int = 100,
    classes: Sequence[int] | None = None,
    seed: int = 0,
    device: DeviceName = None,
    **settings: Any,
) -> Reconstructions:
    """Draw what a classifier has learned of each class, from its weights and unrelated images.

    Args:
        model: any module that maps a batch of images to class scores. It is left untouched.
        input_shape: C, H, W of one input.
        mean, std: the model's own normalisation of [0, 1] pixels; one value, or one a channel.
        aux: the attacker's images, as a name, a path or an `ImageSet`. By default a bundled
            set of the model's `kind`.
        kind: "photographs", "light-on-dark" or "dark-on-light". By default a grey model's images
            count as light drawings, and a colour one's as photographs.
        attack: a name in `ATTACKS`, FILE.py:NAME, or an `Attack`.
        per_class: how many images to draw of each class.
        classes: the class numbers to attack; all by default.
        device: such as "cpu", "cuda:1" or "mps". By default MI_LIB_DEVICE, or else a CUDA GPU if
            there is one.
        settings: the attack's own fields, such as `steps`.
    """
    chosen = make_attack(attack, **settings)
    with using_device(device):
        target = Target(model, input_shape, mean, std)
        bundled = bundled_auxiliary(target.input_shape[0], kind=kind)
        images = bundled.load() if aux is None else load(aux)
        announce_device()
        found = chosen(target, images, per_class=per_class, classes=classes, seed=seed)
    for note in found.notes:
        logging.getLogger("mi_lib").warning(note)
    return found
