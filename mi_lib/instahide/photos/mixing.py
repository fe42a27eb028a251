"""The linear model behind the encodings: signed encodings = W × images + public noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mi_lib.instahide.arrays import Floats, Integers

PUBLIC_SHARE = 0.36
"""The squared weights of four public images sum to about this much of their total's square."""


@dataclass(frozen=True)
class Mixing:
    """Which two of n private images each encoding holds, and with what weights.

    W has a last column for the mean public image, which takes the weight that the pair leaves.
    Estimating it like a private image makes the attack indifferent to the pixel normalisation.
    """

    pairs: Integers  # m×2
    weights: Floats  # m×2
    n: int

    @cached_property
    def public_weight(self) -> Floats:
        """ρ = 1 - λ1 - λ2."""
        return np.maximum(1 - self.weights.sum(axis=1), 0)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """W, m×(n + 1)."""
        columns = np.column_stack([self.pairs, np.full(len(self.pairs), self.n)])
        return slot_matrix(columns, np.column_stack([self.weights, self.public_weight]), self.n + 1)

    def noise(self, floor: float) -> Floats:
        """s, the variance that W leaves in each encoding, in units of one image's variance."""
        # An even split is only the labels' stand-in for an unknown one.
        guessed = np.where(self.weights[:, 0] == self.weights[:, 1], self.weights[:, 0], 0)
        return PUBLIC_SHARE * self.public_weight**2 + guessed**2 + floor

    def normal_equations(self, noise: Floats) -> tuple[sparse.csr_array, Floats]:
        """Wᵀ diag(1/s) and Wᵀ diag(1/s) W, the two sides of weighted least squares."""
        gather = sparse.csr_array(self.matrix.T.multiply(1 / noise))
        return gather, (gather @ self.matrix).toarray()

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
