"""From an assignment to signed images: per-pixel phase retrieval, coarse to fine."""

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter
from scipy.sparse.linalg import eigsh

from mi_lib.instahide.arrays import Floats, blocks, unit_rows
from mi_lib.instahide.photos.mixing import Mixing, combine, flat, slot_matrix
from mi_lib.instahide.photos.prior import PIXEL_VARIANCE, local_mean
from mi_lib.instahide.photos.spectral_start import local_signs

COARSEST_SIDE = 16
SMOOTHNESS = 12
NOISE_FLOOR = 0.1
"""High, since the first weights are rough and EM with too little noise locks in their errors."""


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
            new, old = (
                self._log_likelihood(self.mixing.matrix @ flat(x)[:, block], block)
                for x in (rival, images)
            )
            better[block] = (new - old).sum(axis=0) > 0
        return np.where(better.reshape(images.shape[1:]), rival, images)

    def flip(self, images: Floats) -> Floats:
        """Negate single values where the likelihood and the neighbours' signs together say so."""
        agreement = images * (27 * local_mean(images) - images) / 26
        return np.where(self.flip_gains(images) > SMOOTHNESS * agreement, -images, images)

    def negate(self, images: Floats) -> Floats:
        """Negate whole images where that is likelier."""
        return np.where(
            self.flip_gains(images).sum(axis=(1, 2, 3), keepdims=True) > 0, -images, images
        )

    def flip_gains(self, images: Floats) -> Floats:
        """The change in log likelihood from negating each value alone."""
        views = self.mixing.augmentation.all_views(images)
        pairs, weights, values = self.mixing.views, self.mixing.weights, flat(views)
        padded = flat(self.mixing.augmentation.all_views(images, self.mixing.black))
        gain = np.zeros_like(values)
        members = [
            slot_matrix(pairs[:, [s]], np.ones_like(weights[:, [s]]), len(views)).T
            for s in range(self.mixing.slots)
        ]
        for block in self.pixel_blocks:
            parts = weights.T[..., None] * values[:, block][pairs.T]
            mixed = self.mixing.view_matrix @ padded[:, block]
            before = self._log_likelihood(mixed, block)
            for holders, part in zip(members, parts, strict=True):
                gain[:, block] += holders @ (self._log_likelihood(mixed - 2 * part, block) - before)
        return self.mixing.augmentation.pasted(gain.reshape(views.shape))

    def _log_likelihood(self, mixed: Floats, block: slice) -> Floats:
        """log cosh(y M / v) - M² / 2v, for each encoding and pixel."""
        scaled = mixed * self.precision
        return _log_cosh(self.magnitudes[:, block] * scaled) - mixed * scaled / 2


def signed_images(magnitudes: Floats, mixing: Mixing) -> Floats:
    """The n private images and the mean public image, right up to one sign shared by all."""
    levels = max(1, round(np.log2(min(magnitudes.shape[2:]) / COARSEST_SIDE)))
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
        for _ in range(3 - 2 * level):
            images = model.restart(model.negate(images), 10)
        # On the coarsest grid, neighbours are too far apart for their values to tell.
        if level > 0:
            images = synchronise(images)
    return images


def negate_regions(magnitudes: Floats, images: Floats, mixing: Mixing) -> Floats:
    """Turn the patches that settled on the wrong sign before the other images were known."""
    model = FoldedModel(magnitudes, mixing)
    # Under more noise than there is, any flip that shrinks the mixes would look like a gain.
    misfit = flat(np.square(np.abs(mixing.mix(images)) - magnitudes))
    model.precision = 1 / (misfit.mean(axis=1, keepdims=True) + 1e-4)
    return np.where(local_mean(model.flip_gains(images)) > 0, -images, images)


def synchronise(images: Floats) -> Floats:
    """Fix each pixel's sign, which all images share, so that neighbouring pixels agree.

    The signs are those of the top eigenvector of the neighbours' cosines, so that no single
    pixel can turn a region. Most of the mean image is taken out first: in aligned images, such as
    faces, it changes sign along lines where each image's departure from it does not.
    """
    pixels = unit_rows(flat(images - 0.7 * images.mean(axis=0)).T)
    index = np.arange(len(pixels)).reshape(images.shape[1:])
    steps = [(axis, step) for axis in range(3) for step in (1, 2) if step < index.shape[axis]]
    here = np.concatenate([np.delete(index, np.s_[:step], axis).ravel() for axis, step in steps])
    there = np.concatenate([np.delete(index, np.s_[-step:], axis).ravel() for axis, step in steps])
    cosines = np.einsum("ij,ij->i", pixels[here], pixels[there]).astype(np.float64)
    links = sparse.csr_array((cosines**3, (here, there)), (len(pixels), len(pixels)))
    links += links.T
    scaling = sparse.diags_array((abs(links).sum(axis=1) + 1e-9) ** -0.5)
    _, vector = eigsh(scaling @ links @ scaling, k=1, which="LA", v0=np.ones(len(pixels)), tol=1e-4)
    return np.where(vector.reshape(images.shape[1:]) < 0, -images, images)


def _doubled(images: Floats, size: tuple[int, ...]) -> Floats:
    """Linear interpolation from the even rows and columns to all of them."""
    repeated = images.repeat(2, axis=2).repeat(2, axis=3)
    smooth = uniform_filter(repeated, 2, origin=-1, mode="nearest", axes=(2, 3))
    return smooth[..., : size[0], : size[1]]


def _log_cosh(values: Floats) -> Floats:
    """log(2 cosh x), without overflow."""
    size = np.abs(values)
    return size + np.log(1 + np.exp(-2 * np.minimum(size, 10)))
