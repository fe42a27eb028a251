"""From an assignment to signed images: per-pixel phase retrieval, coarse to fine."""

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from mi_lib.instahide.arrays import Floats, blocks, unit_rows
from mi_lib.instahide.photos.mixing import Mixing, combine, flat, slot_matrix
from mi_lib.instahide.photos.prior import PIXEL_VARIANCE, local_mean
from mi_lib.instahide.photos.spectral_start import local_signs

COARSEST_SIDE = 8
SMOOTHNESS = 12
NOISE_FLOOR = 0.01


class FoldedModel:
    """At each pixel, the magnitudes are |W x + Gaussian noise| for the images' values x."""

    def __init__(self, magnitudes: Floats, mixing: Mixing) -> None:
        self.magnitudes, self.mixing = flat(magnitudes), mixing
        noise = mixing.noise(NOISE_FLOOR)
        self.gather, normal = mixing.normal_equations(noise)
        self.inverse = np.linalg.inv(normal + np.eye(len(normal), dtype=np.float32))
        self.precision = 1 / (noise[:, None] * PIXEL_VARIANCE)
        self.pixel_blocks = list(blocks(self.magnitudes.shape[1], min(len(magnitudes), 4000)))

    def fit(self, signed: Floats) -> Floats:
        """The images that explain signed encodings, by weighted ridge regression."""
        return combine(self.inverse, combine(self.gather, signed))

    def improve(self, images: Floats, steps: int) -> Floats:
        """EM: the expected signed encodings given the images, then a ridge fit to them."""
        result = flat(images).copy()
        for block in self.pixel_blocks:
            observed, values = self.magnitudes[:, block].copy(), result[:, block]
            evidence = observed * self.precision
            for _ in range(steps):
                values = self.fit(observed * np.tanh(evidence * (self.mixing.matrix @ values)))
            result[:, block] = values
        return result.reshape(images.shape)

    def restart(self, images: Floats, steps: int) -> Floats:
        """Run EM from each pixel's neighbourhood mean, and keep it where it ends up likelier."""
        rival = self.improve(local_mean(images), steps)
        better = np.empty(images[0].size, bool)
        for block in self.pixel_blocks:
            new, old = (self.mixing.matrix @ flat(x)[:, block] for x in (rival, images))
            better[block] = self._likelihood_gain(new, old, block).sum(axis=0) > 0
        return synchronise(np.where(better.reshape(images.shape[1:]), rival, images))

    def flip(self, images: Floats) -> Floats:
        """Negate single values where the likelihood and the neighbours' signs together say so."""
        pairs, weights, values = self.mixing.pairs, self.mixing.weights, flat(images)
        gain = -SMOOTHNESS * values * flat(27 * local_mean(images) - images) / 26
        members = slot_matrix(pairs, np.ones_like(weights), len(images)).T
        for block in self.pixel_blocks:
            first, second = (weights[:, [s]] * values[:, block][pairs[:, s]] for s in (0, 1))
            gain[:, block] += members @ self._likelihood_gain(first - second, first + second, block)
        return np.where(gain.reshape(images.shape) > 0, -images, images)

    def _likelihood_gain(self, new: Floats, old: Floats, block: slice) -> Floats:
        """The change in log cosh(y M / v) - M² / 2v, for each encoding and pixel."""
        evidence = self.magnitudes[:, block] * self.precision
        folded = _log_cosh(evidence * new) - _log_cosh(evidence * old)
        return folded - (new**2 - old**2) * (self.precision / 2)


def signed_images(magnitudes: Floats, mixing: Mixing) -> Floats:
    """The n private images and the mean public image, right up to one sign shared by all."""
    levels = max(0, round(np.log2(min(magnitudes.shape[2:]) / COARSEST_SIDE)))
    for level in range(levels + 1):
        stride = 2 ** (levels - level)
        grid = magnitudes[..., ::stride, ::stride]
        model = FoldedModel(grid, mixing)
        if level == 0:
            signs = synchronise(local_signs(magnitudes, mixing, stride))
            images = model.improve(model.fit(grid * signs), 5)
        else:
            images = model.improve(_doubled(images, grid.shape[2:]), 8 if level == 1 else 3)
        for _ in range(2 if level < 2 else 1):
            images = model.improve(model.flip(images), 3)
        for _ in range(3 - level if level < 2 else 0):
            images = model.restart(images, 10)
    return images


def synchronise(images: Floats) -> Floats:
    """Fix each pixel's sign, which all images share, so that neighbouring pixels agree.

    Signs spread along the spanning tree of the neighbours that are most clearly alike or opposite.
    """
    pixels = unit_rows(flat(images).T)
    index = np.arange(len(pixels)).reshape(images.shape[1:])
    here = np.concatenate([np.delete(index, 0, axis).ravel() for axis in range(3)])
    there = np.concatenate([np.delete(index, -1, axis).ravel() for axis in range(3)])
    cosines = np.einsum("ij,ij->i", pixels[here], pixels[there])
    doubt = sparse.csr_array((2 - np.abs(cosines), (here, there)), (len(pixels), len(pixels)))
    order, parents = breadth_first_order(minimum_spanning_tree(doubt), 0, directed=False)
    signs = np.ones(len(pixels), np.float32)
    for pixel in order[1:]:
        parent = parents[pixel]
        signs[pixel] = signs[parent] if pixels[pixel] @ pixels[parent] >= 0 else -signs[parent]
    return images * signs.reshape(images.shape[1:])


def _doubled(images: Floats, size: tuple[int, ...]) -> Floats:
    """Linear interpolation from the even rows and columns to all of them."""
    repeated = images.repeat(2, axis=2).repeat(2, axis=3)
    smooth = uniform_filter(repeated, 2, origin=-1, mode="nearest", axes=(2, 3))
    return smooth[..., : size[0], : size[1]]


def _log_cosh(values: Floats) -> Floats:
    """log(2 cosh x), without overflow."""
    size = np.abs(values)
    return size + np.log(1 + np.exp(-2 * np.minimum(size, 10)))
