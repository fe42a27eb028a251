"""Compare a recovery with the truth. Nothing in the attack imports this."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from skimage.metrics import structural_similarity
from sklearn.metrics.pairwise import euclidean_distances

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Floats, Integers
from mi_lib.instahide.augmentation import Augmentation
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
    found: int  # how many images the recovery has

    def summary(self) -> dict[str, float]:
        """The figures of one table row."""
        return {
            "images": len(self.matched),
            "found": self.found,
            "identified": self.identified,
            "slots right": self.slots_right,
            "PSNR": float(self.psnr.mean()),
            "SSIM": float(self.ssim.mean()),
            "worst SSIM": float(self.ssim.min()),
        }


def score_images(truth: ImageInstance, images: Floats, pairs: Integers) -> ImageScore:
    """Score N×H×W×C images in the encodings' scale.

    Only their order is fitted to the truth, and their pose if the encoder mirrored or cropped.
    A true image that is left without a match scores as a grey one, with an SSIM of 0.
    """
    if images.shape[1:] != truth.private.shape[1:]:
        raise MiLibError(f"recovered {images.shape} images, but the truth is {truth.private.shape}")
    real = truth.private / 255
    found, order = _matched(real, truth.to_pixels(images), truth.augmentation)
    right = (order[truth.pairs][:, :, None] == pairs[:, None]).any(axis=2)
    clear = truth.weights[:, : truth.pairs.shape[1]] > 0.1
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
        ssim=np.where(order >= 0, similarities, 0),
        slots_right=float(right.mean()),
        identified=int((hits > 0.7 * chances).sum()),
        found=len(images),
    )


def _matched(real: Floats, found: Floats, augmentation: Augmentation) -> tuple[Floats, Integers]:
    """For each real image, its own found one in its closest pose, and that one's number or -1."""
    views = augmentation.all_views(found.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    distances = euclidean_distances(flat(real), flat(views), squared=True)
    distances = distances.reshape(len(real), len(found), -1)
    # With a concave cost, a missing image does not take another's match and start a chain.
    rows, columns = linear_sum_assignment(distances.min(axis=2) ** 0.25)
    matched, order = np.full_like(real, 0.5), np.full(len(real), -1)
    matched[rows] = views[columns * distances.shape[2] + distances[rows, columns].argmin(axis=1)]
    order[rows] = columns
    return matched, order
