"""Finding images that stand in two sets, even after resizing or JPEG compression."""

import numpy as np
from PIL import Image

from mi_lib.datasets import ImageSet
from mi_lib.datasets.image_set import fit_picture
from mi_lib.metrics.prdc import nearest

SIDE = 8
TOLERANCE = 0.06  # of an image's own contrast


def thumbnail(picture: Image.Image) -> np.ndarray:
    """A row of grey pixels."""
    return fit_picture(picture, SIDE, SIDE, 1).ravel().astype(np.float32) - 128


def thumbnails(images: ImageSet) -> np.ndarray:
    return np.array([thumbnail(images.picture(row)) for row in range(len(images))])


def copied(candidates: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """For each thumbnail of `candidates`, whether `originals` holds it too."""
    limits = (TOLERANCE * SIDE) ** 2 * candidates.var(axis=1)
    # Under a fixed camera all images look alike, so a copy must also be nearer than is usual.
    distinct = np.unique(originals, axis=0)
    asked = np.arange(len(distinct)) % max(2, len(distinct) // 200) == 1
    usual = np.median(nearest(distinct[asked], distinct[~asked])[1]) if asked.any() else 0
    return nearest(candidates, distinct)[1] <= np.minimum(limits, usual / 4)
