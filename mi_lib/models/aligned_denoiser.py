"""The whole-image prior, for auxiliary images that share one layout, as aligned faces do."""

import math

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torch.nn import functional as F

from mi_lib.datasets import ImageSet
from mi_lib.datasets.augment import Warp
from mi_lib.datasets.tensors import to_tensor
from mi_lib.hardware import random_stream

EXAMPLES = 560
VARIATION = Warp(degrees=3, area=(0.92, 1.05), shift=0.02, flip=True)
WINDOWS_ACROSS = 6.3  # each overlaps half of the next, so it spans about a third of the image
LEAST_ALIGNMENT = 0.12
COMPONENTS, KEPT = 400, 0.9


def alignment(images: ImageSet) -> float:
    """The mean correlation between the details of two of the images.

    Shading is taken out first: a bright sky or a dark backdrop is no layout.
    """
    few = images.select(slice(None, None, max(1, len(images) // 300))).resized(24, 24, 1)
    pixels, count = few.images[..., 0].astype(float), len(few)
    details = normalize((pixels - gaussian_filter(pixels, (0, 2, 2))).reshape(count, -1))
    return float(np.triu(details @ details.T, 1).sum() / max(1, math.comb(count, 2)))


def are_aligned(images: ImageSet) -> bool:
    return images.background is None and alignment(images) >= LEAST_ALIGNMENT


class AlignedDenoiser(nn.Module):
    """Each window becomes the posterior mean of the auxiliary images' windows at the same place.

    So eyes lie where eyes do, but may be another person's than the chin. It needs no training
    (compare the local score machine of Kamb and Ganguli, 2025).
    """

    mean: Tensor
    taper: Tensor
    examples: Tensor
    energies: Tensor
    components: Tensor
    variances: Tensor

    def __init__(self, aux: ImageSet, shape: tuple[int, int, int]) -> None:
        super().__init__()
        (channels, height, width), rng = shape, random_stream(0)
        rows = np.resize(torch.randperm(len(aux), generator=rng).numpy(), EXAMPLES)
        images = VARIATION(to_tensor(aux.select(rows).resized(height, width, channels).images), rng)
        self._stride = round(math.sqrt(height * width) / WINDOWS_ACROSS)
        self._padding = [0, -width % self._stride, 0, -height % self._stride]
        # The squares of overlapping sines sum to 1, so the windows join without seams.
        sine = torch.sin((torch.arange(2 * self._stride) + 0.5) * math.pi / (2 * self._stride))
        self.register_buffer("taper", sine.outer(sine).flatten().repeat(channels))
        self.register_buffer("mean", images.mean(dim=0))
        self.register_buffer("examples", self._windows(images).contiguous())
        self.register_buffer("energies", self.examples.square().sum(dim=2)[:, None] / 2)
        centred = (images - self.mean).flatten(1)
        squares, mixtures = torch.linalg.eigh(centred @ centred.T)
        self.register_buffer("components", F.normalize(mixtures[:, -COMPONENTS:].T @ centred))
        self.register_buffer("variances", squares[-COMPONENTS:].clamp(min=0) / EXAMPLES)

    def forward(self, noisy: Tensor, sigma: float) -> Tensor:
        weights = ((self._windows(noisy) @ self.examples.mT - self.energies) / sigma**2).softmax(2)
        windows = (weights @ self.examples * self.taper).permute(1, 2, 0)
        (height, width), stride = noisy.shape[2:], self._stride
        padded = height + self._padding[3], width + self._padding[1]
        joined = F.fold(windows, padded, 2 * stride, padding=stride, stride=stride)
        return self.mean + joined[..., :height, :width]

    def with_build_of(self, clean: Tensor, denoised: Tensor, sigma: float) -> Tensor:
        """`denoised`, with most of what it lost of `clean` along the ways in which faces differ.

        Windows alone can only be strangers'. This is the Wiener filter of a Gaussian fitted to the
        whole images, so that a face may be broader or darker than any of theirs.
        """
        lost = (clean - denoised).flatten(1) @ self.components.T
        gains = KEPT * self.variances / (self.variances + sigma**2)
        return denoised + (gains * lost @ self.components).view(denoised.shape)

    def _windows(self, images: Tensor) -> Tensor:
        """Places × images × values."""
        padded, stride = F.pad(images - self.mean, self._padding), self._stride
        windows = F.unfold(padded, 2 * stride, padding=stride, stride=stride)
        return windows.permute(2, 0, 1) * self.taper
