"""Compare a recovery with the truth. Nothing in the attack imports this."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.metrics import structural_similarity

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Floats, Integers
from mi_lib.instahide.encoder import ImageInstance
from mi_lib.instahide.photos.mixing import flat


@dataclass(frozen=True)
class ImageScore:
    """Quality of each private image, in the order of the true ones."""

    matched: NDArray[np.uint8]  # n×H×W×C, the recovered images
    psnr: Floats  # dB
    ssim: Floats  # scikit-image's: 7×7 window, data range 1
    slots_right: float
    identified: int  # images with over 70% of their slots of weight above 0.1 right

    def summary(self) -> dict[str, float]:
        """The figures of one table row."""
        return {
            "images": len(self.matched),
            "identified": self.identified,
            "slots right": self.slots_right,
            "PSNR": float(self.psnr.mean()),
            "SSIM": float(self.ssim.mean()),
            "worst SSIM": float(self.ssim.min()),
        }


def score_images(truth: ImageInstance, images: Floats, pairs: Integers) -> ImageScore:
    """Score N×H×W×C images in the encodings' scale. Only their order is fitted to the truth."""
    if images.shape != truth.private.shape:
        raise MiLibError(f"recovered {images.shape} images, but the truth is {truth.private.shape}")
    real, found = truth.private / 255, truth.to_pixels(images).astype(np.float64)
    _, order = linear_sum_assignment(cdist(flat(real), flat(found), "sqeuclidean"))
    found = found[order]
    right = (order[truth.pairs][:, :, None] == pairs[:, None]).any(axis=2)
    clear = truth.weights[:, :2] > 0.1
    hits, chances = (
        np.bincount(truth.pairs[s], minlength=len(real)) for s in (clear & right, clear)
    )
    similarities = [
        structural_similarity(a, b, data_range=1, channel_axis=-1)
        for a, b in zip(real, found, strict=True)
    ]
    return ImageScore(
        matched=np.rint(255 * found).astype(np.uint8),
        psnr=-10 * np.log10(np.maximum(np.square(flat(real - found)).mean(axis=1), 1e-12)),
        ssim=np.array(similarities),
        slots_right=float(right.mean()),
        identified=int((hits > 0.7 * chances).sum()),
    )
