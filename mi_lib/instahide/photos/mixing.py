"""The linear model behind the encodings: signed encodings = W × images + public noise."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mi_lib.instahide.arrays import Flags, Floats, Integers
from mi_lib.instahide.augmentation import Augmentation

PUBLIC_SHARE = 0.36
"""The squared weights of four public images sum to about this much of their total's square."""


@dataclass(frozen=True)
class Mixing:
    """Which of n private images each encoding holds in its slots, in what poses and weights.

    W has a last column for the mean public image, which takes the weight that the slots leave.
    Estimating it like a private image makes the attack indifferent to the pixel normalisation.
    """

    pairs: Integers  # m×slots
    weights: Floats  # m×slots
    classes: Integers  # n, numbered as in `Labels.table`
    augmentation: Augmentation = Augmentation()
    poses: Integers = field(default_factory=lambda: np.zeros((1, 1), np.intp))  # up to m×slots
    black: float = -1  # the padding's value, on the prior's scale

    @property
    def n(self) -> int:
        """The number of private images."""
        return len(self.classes)

    @property
    def slots(self) -> int:
        """The number of private images in a mix."""
        return self.pairs.shape[1]

    @cached_property
    def public_weight(self) -> Floats:
        """ρ = 1 - Σ λ."""
        return np.maximum(1 - self.weights.sum(axis=1), 0)

    @property
    def usage(self) -> Floats:
        """In how many encodings each image has a weight that shows."""
        return np.bincount(self.pairs.ravel(), (self.weights > 0.1).ravel(), self.n).astype(float)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """W, m×(n + 1), regardless of poses."""
        columns = np.column_stack([self.pairs, np.full(len(self.pairs), self.n)])
        return slot_matrix(columns, np.column_stack([self.weights, self.public_weight]), self.n + 1)

    @cached_property
    def views(self) -> Integers:
        """Each slot's image and pose as one number, m×slots."""
        return self.pairs * len(self.augmentation.poses) + self.poses

    @cached_property
    def view_matrix(self) -> sparse.csr_array:
        """W with a column for every pose of every image."""
        count = len(self.augmentation.poses)
        public = np.full(len(self.pairs), self.n * count + self.augmentation.upright)
        weights = np.column_stack([self.weights, self.public_weight])
        return slot_matrix(np.column_stack([self.views, public]), weights, (self.n + 1) * count)

    def mix(self, images: Floats, rows: slice = slice(None)) -> Floats:
        """The signed encodings that n + 1 images predict."""
        return combine(self.view_matrix[rows], self.augmentation.all_views(images, self.black))

    def unmix(self, encodings: Floats) -> Floats:
        """The adjoint of `mix`'s linear part."""
        return self.augmentation.pasted(combine(self.view_matrix.T, encodings))

    def curvature(self, trust: Floats) -> Floats:
        """The diagonal of least squares' Hessian, if the encodings' pixels have these weights."""
        return self.augmentation.pasted(combine(self.view_matrix.T**2, trust))

    def reweighted(self, weights: Floats) -> Mixing:
        """The same slots with other weights."""
        return replace(self, weights=weights.astype(np.float32))

    def keeping(self, keep: Flags) -> Mixing:
        """Only some of the images. The others' slots become empty."""
        numbers = np.maximum(np.cumsum(keep) - 1, 0)
        weights = self.weights * keep[self.pairs]
        return replace(self, pairs=numbers[self.pairs], weights=weights, classes=self.classes[keep])

    def merging(self, into: Integers) -> Mixing:
        """Image j replaced by image into[j], which stands for itself."""
        return replace(self, pairs=into[self.pairs]).keeping(into == np.arange(self.n))

    def heaviest(self, slots: int) -> Mixing:
        """Only each encoding's heaviest slots, in that order, with empty ones added if need be."""
        order = np.argsort(-self.weights, axis=1)[:, :slots]
        pairs, weights, poses = (
            np.pad(np.take_along_axis(values, order, axis=1), [(0, 0), (0, slots - len(order.T))])
            for values in np.broadcast_arrays(self.pairs, self.weights, self.poses)
        )
        return replace(self, pairs=pairs, weights=weights, poses=poses)

    def noise(self, floor: float) -> Floats:
        """s, the variance that W leaves in each encoding, in units of one image's variance."""
        return PUBLIC_SHARE * self.public_weight**2 + floor

    def normal_equations(self, noise: Floats) -> tuple[sparse.csr_array, Floats]:
        """Wᵀ diag(1/s) and Wᵀ diag(1/s) W, the two sides of weighted least squares."""
        gather = sparse.csr_array(self.matrix.T.multiply(1 / noise))
        return gather, (gather @ self.matrix).toarray()

    def influence(self, noise: Floats) -> Floats:
        """How far each slot's image follows that encoding's residual, as if fitted without it."""
        gather, normal = self.normal_equations(noise)
        spread = gather.T @ np.linalg.inv(normal + np.eye(self.n + 1, dtype=np.float32))
        return np.take_along_axis(spread, self.pairs, axis=1) / (1 - self.leverage(noise))[:, None]

    def leverage(self, noise: Floats) -> Floats:
        """How much of its own fitted value each encoding supplies, in a unit-ridge fit."""
        gather, normal = self.normal_equations(noise)
        inverse = np.linalg.inv(normal + np.eye(self.n + 1, dtype=np.float32))
        return gather.T.multiply(self.matrix @ inverse).sum(axis=1)


def slot_matrix(columns: Integers, weights: Floats, width: int) -> sparse.csr_array:
    """A sparse matrix with weights[i, s] added at (i, columns[i, s])."""
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    return sparse.csr_array((weights.ravel(), (rows, columns.ravel())), (len(columns), width))


def combine(matrix: Floats | sparse.csr_array, images: Floats) -> Floats:
    """The product of a matrix and a stack of images, as a stack of images."""
    return (matrix @ flat(images)).reshape(-1, *images.shape[1:])


def flat(images: Floats) -> Floats:
    """A stack of images as rows."""
    return images.reshape(len(images), -1)


def per_image(values: Floats) -> Floats:
    """One value an image, shaped to broadcast over N×C×H×W."""
    return values[:, None, None, None]
