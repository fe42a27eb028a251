"""Running a target on a whole image set."""

from collections.abc import Iterator

import numpy as np
import torch

from mi_lib.datasets import ImageSet
from mi_lib.datasets.tensors import to_tensor
from mi_lib.inversion.target import Target
from mi_lib.progress import progress


def model_batches(
    images: ImageSet, shape: tuple[int, int, int], pixels: int = 2**18
) -> Iterator[ImageSet]:
    """The images as the model sees them, a few at a time, since it may want them large."""
    channels, height, width = shape
    step = max(8, pixels // (height * width))
    for start in range(0, len(images), step):
        yield images.select(slice(start, start + step)).resized(height, width, channels)


@torch.no_grad()
def model_logits(target: Target, images: ImageSet) -> np.ndarray:
    pixels = 2**18 if target.device.type == "cpu" else 2**21  # a CPU is fastest within its cache
    batches = progress(model_batches(images, target.input_shape, pixels), "running the model")
    return torch.cat([target(to_tensor(b.images, target.device)).cpu() for b in batches]).numpy()
