"""Photographs or drawings, and the bundled auxiliary set that suits each kind."""

import numpy as np

from mi_lib.datasets.data import Data
from mi_lib.datasets.image_set import ImageSet
from mi_lib.errors import choose

KINDS = PHOTOGRAPHS, DRAWINGS, LIGHT_ON_DARK, DARK_ON_LIGHT = (
    "photographs", "drawings", "light-on-dark", "dark-on-light"
)  # fmt: skip


def image_kind(sample: ImageSet | None, stated: str | None = None, channels: int = 3) -> str:
    """One of "photographs", "light-on-dark" and "dark-on-light".

    What the user has `stated` comes first, then the `sample`. With neither, grey means drawings.
    """
    if stated is not None:
        choose(dict.fromkeys(KINDS), stated, "kind of images")
    elif sample is None:
        stated = DRAWINGS if channels == 1 else PHOTOGRAPHS
    else:
        stated = PHOTOGRAPHS if sample.background is None else DRAWINGS
    if stated != DRAWINGS:
        return stated
    if sample is None:
        return LIGHT_ON_DARK
    # Most pixels are paper, and the ink pulls the mean away from it.
    pixels = sample.images[:: max(1, len(sample) // 500)]
    return DARK_ON_LIGHT if pixels.mean() < np.median(pixels) else LIGHT_ON_DARK


def bundled_auxiliary(
    channels: int, sample: ImageSet | None = None, kind: str | None = None
) -> Data:
    """The auxiliary set for a model of `channels` whose images are like `sample`, or of `kind`."""
    names = {
        PHOTOGRAPHS: "cifar10-2k-grey" if channels == 1 else "cifar10-2k",
        LIGHT_ON_DARK: "hangul-fonts",
        DARK_ON_LIGHT: "hangul-fonts-on-white",
    }
    return Data(names[image_kind(sample, kind, channels)])
