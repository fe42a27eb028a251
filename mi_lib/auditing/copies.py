"""Finding images that stand in two sets, even after resizing or JPEG compression."""

import numpy as np

from mi_lib.datasets import ImageSet
from mi_lib.metrics.prdc import nearest

SIDE = 8
TOLERANCE = 0.06  # of an image's own contrast


def thumbnails(images: ImageSet) -> np.ndarray:
    """A row of grey pixels for each image."""
    return images.resized(SIDE, SIDE, 1).images.reshape(len(images), -1).astype(np.float32) - 128


def copied(candidates: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """For each thumbnail of `candidates`, whether `originals` holds it too."""
    limits = (TOLERANCE * SIDE) ** 2 * candidates.var(axis=1)
    # Under a fixed camera all images look alike, so a copy must also be nearer than is usual.
    distinct = np.unique(originals, axis=0)
    asked = np.arange(len(distinct)) % max(2, len(distinct) // 200) == 1
    usual = np.median(nearest(distinct[asked], distinct[~asked])[1]) if asked.any() else 0
    return nearest(candidates, distinct)[1] <= np.minimum(limits, usual / 4)
