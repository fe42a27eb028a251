"""Model inversion: attacks that draw a classifier's classes from its weights."""

# These come first, so that an attack's own file can import them from here.
from mi_lib.inversion.attack import Attack, Reconstructions, Scene
from mi_lib.inversion.target import Target

# isort: split
from mi_lib.inversion.api import ATTACKS, invert, make_attack
from mi_lib.inversion.bmi import BMI
from mi_lib.inversion.deepinversion import DeepInversion
from mi_lib.inversion.gmi import GMI
from mi_lib.inversion.patch_diffusion import PatchDiffusion
from mi_lib.inversion.patch_mi import PatchMI
from mi_lib.inversion.patch_mi_plus import PatchMIPlus
from mi_lib.inversion.vmi import VMI

__all__ = [
    "ATTACKS",
    "BMI",
    "GMI",
    "VMI",
    "Attack",
    "DeepInversion",
    "PatchDiffusion",
    "PatchMI",
    "PatchMIPlus",
    "Reconstructions",
    "Scene",
    "Target",
    "invert",
    "make_attack",
]
