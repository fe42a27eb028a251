"""Finding images that stand in two sets, even after resizing or JPEG compression."""

import numpy as np

from mi_lib.datasets import ImageSet
from mi_lib.metrics.prdc import nearest

SIDE = 12
TOLERANCE = 0.06  # of an image's own contrast


def thumbnails(images: ImageSet) -> np.ndarray:
    """A row of grey pixels for each image."""
    return images.resized(SIDE, SIDE, 1).images.reshape(len(images), -1).astype(np.float32) - 128


def copied(candidates: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """For each thumbnail of `candidates`, whether `originals` holds it too."""
    return nearest(candidates, originals)[1] <= (TOLERANCE * SIDE) ** 2 * candidates.var(axis=1)
