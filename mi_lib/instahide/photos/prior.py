"""What the attack assumes about images: a mean, and a variance for each DCT coefficient."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.ndimage import uniform_filter1d

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Floats

PIXEL_VARIANCE = 0.25
"""That of photographs in [-1, 1]. The prior and the encodings are both brought to this scale."""

MIN_PRIOR_IMAGES = 20


@dataclass(frozen=True)
class Prior:
    """A Gaussian model of C×H×W images, and the examples it was measured on."""

    examples: Floats
    mean: Floats
    spectrum: Floats

    @classmethod
    def measure(cls, images: NDArray[np.uint8]) -> Prior:
        """Measure uint8 N×H×W×C images, which must not include the private ones."""
        examples = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / 127.5 - 1
        variance = examples.var(axis=0).mean()
        if len(examples) < MIN_PRIOR_IMAGES or variance < 1e-6:
            raise MiLibError(f"the prior needs at least {MIN_PRIOR_IMAGES} different images")
        examples *= np.sqrt(PIXEL_VARIANCE / variance)
        return cls(examples, examples.mean(axis=0), to_dct(examples).var(axis=0) + 1e-8)

    def whiten(self, images: Floats) -> Floats:
        """Flatten the spectrum. The floor keeps sign errors in the finest detail from ruling."""
        return filtered(images, (self.spectrum + 0.01) ** -0.5)


def to_dct(images: Floats) -> Floats:
    """The orthonormal DCT of N×C×H×W images over colour, row and column."""
    return _separable(images, *(_dct_matrix(size) for size in images.shape[1:]))


def from_dct(coefficients: Floats) -> Floats:
    """The inverse of `to_dct`."""
    return _separable(coefficients, *(_dct_matrix(size).T for size in coefficients.shape[1:]))


def filtered(images: Floats, gain: Floats) -> Floats:
    """Multiply each DCT coefficient by its gain."""
    return from_dct(to_dct(images) * gain)


def local_mean(images: Floats) -> Floats:
    """The mean over each value's 3×3×3 neighbourhood in colour, row and column."""
    return _separable(images, *(_box_matrix(size) for size in images.shape[1:]))


def local_energy(images: Floats) -> Floats:
    """The mean square over colours and a 3×3 window, as N×1×H×W."""
    return local_mean(np.square(images).mean(axis=1, keepdims=True))


def _separable(images: Floats, colours: Floats, rows: Floats, columns: Floats) -> Floats:
    # At image sizes, three matrix products are several times faster than scipy.fft.dctn.
    count, channels, height, width = images.shape
    result = rows @ (images.reshape(-1, width) @ columns.T).reshape(-1, height, width)
    if channels > 1:
        result = colours @ result.reshape(count, channels, height * width)
    return result.reshape(images.shape)


@cache
def _dct_matrix(size: int) -> Floats:
    return dct(np.eye(size), norm="ortho", axis=0).astype(np.float32)


@cache
def _box_matrix(size: int) -> Floats:
    return uniform_filter1d(np.eye(size, dtype=np.float32), 3, axis=0)
