"""Photographs or drawings, and the bundled auxiliary set that suits each kind."""

import numpy as np
from scipy.ndimage import binary_opening

from mi_lib.datasets.data import Data
from mi_lib.datasets.image_set import ImageSet
from mi_lib.errors import choose

KINDS = PHOTOGRAPHS, DRAWINGS, LIGHT_ON_DARK, DARK_ON_LIGHT = (
    "photographs", "drawings", "light-on-dark", "dark-on-light"
)  # fmt: skip

SIDE, THICKEST_STROKE, FAINTEST_INK = 32, 9, 56  # pixels, pixels at that side, and grey levels


def image_kind(sample: ImageSet | None, stated: str | None = None, channels: int = 3) -> str:
    """One of "photographs", "light-on-dark" and "dark-on-light".

    What the user has `stated` comes first, then the `sample`. With neither, grey means drawings.
    """
    if stated is not None:
        choose(dict.fromkeys(KINDS), stated, "kind of images")
    elif sample is None:
        stated = DRAWINGS if channels == 1 else PHOTOGRAPHS
    else:
        stated = DRAWINGS if _are_strokes(sample) else PHOTOGRAPHS
    if stated != DRAWINGS:
        return stated
    if sample is None:
        return LIGHT_ON_DARK
    # Most pixels are background, and the ink pulls the mean away from it.
    pixels = sample.images[:: max(1, len(sample) // 500)]
    return DARK_ON_LIGHT if pixels.mean() < np.median(pixels) else LIGHT_ON_DARK


def _are_strokes(images: ImageSet) -> bool:
    """A plain background is not enough: scans, dim scenes and product shots have one too."""
    if images.background is None:
        return False
    few = images.select(slice(None, None, max(1, len(images) // 200))).resized(SIDE, SIDE, 1)
    contrast = np.abs(few.images[..., 0].astype(np.int16) - images.background)
    ink = contrast > 16
    width = THICKEST_STROKE + round(2 * SIDE / min(images.input_shape[1:]))  # blur adds 2 pixels
    solid = binary_opening(ink, np.ones((1, width, width)))
    return bool(
        np.median(contrast.max(axis=(1, 2))) >= FAINTEST_INK and solid.sum() <= ink.sum() / 2
    )


def bundled_auxiliary(
    channels: int, sample: ImageSet | None = None, kind: str | None = None
) -> Data:
    """The auxiliary set for a model of `channels` whose images are like `sample`, or of `kind`."""
    names = {
        PHOTOGRAPHS: "dead-leaves-grey" if channels == 1 else "dead-leaves",
        LIGHT_ON_DARK: "hangul-fonts",
        DARK_ON_LIGHT: "hangul-fonts-on-white",
    }
    return Data(names[image_kind(sample, kind, channels)])
