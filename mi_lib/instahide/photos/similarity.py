"""Features that ignore sign flips, so that encodings of one image look alike."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mi_lib.instahide.arrays import MATMUL_VALUES, Floats, blocks, unit_rows
from mi_lib.instahide.photos.mixing import flat
from mi_lib.instahide.photos.prior import to_dct

EDGE_SHARE = 0.7
FEATURE_SIDE = 32
MAX_DIRECTIONS = 600


def edge_features(images: Floats) -> Floats:
    """The direction and strength of the gradient in each 2×2 cell of N×C×H×W images.

    These are entries of the structure tensor, which negating a region leaves unchanged.
    """
    falling = images[..., 1:, 1:] - images[..., :-1, :-1]
    rising = images[..., :-1, 1:] - images[..., 1:, :-1]
    across, down = falling + rising, falling - rising
    xx, yy, xy = (across**2).sum(axis=1), (down**2).sum(axis=1), (across * down).sum(axis=1)
    energy = xx + yy
    contrast = energy + 0.3 * energy.mean(axis=(1, 2), keepdims=True) + 1e-12
    strength = energy / contrast
    strength -= strength.mean(axis=(1, 2), keepdims=True)
    return flat(np.stack([(xx - yy) / contrast, 2 * xy / contrast, strength], axis=1))


def similarity_features(magnitudes: Floats) -> Floats:
    """One unit row per m×C×H×W encoding; inner products say which encodings share an image."""
    small = pooled(magnitudes)
    split = edge_features(small[:1]).size
    features = np.empty((len(small), split + small[0].size), np.float32)
    edges, spectra = features[:, :split], features[:, split:]
    for block in blocks(*features.shape):
        edges[block], spectra[block] = edge_features(small[block]), flat(to_dct(small[block]))
    features -= features.mean(axis=0)
    spectra /= np.sqrt(np.einsum("ij,ij->j", spectra, spectra)) + 1e-12
    for block in blocks(*features.shape):
        edges[block] = unit_rows(edges[block]) * EDGE_SHARE**0.5
        spectra[block] = unit_rows(spectra[block]) * (1 - EDGE_SHARE) ** 0.5
    return features


@dataclass(frozen=True)
class FeatureSpace:
    """Features with their leading principal directions, in which recurring images show."""

    features: Floats  # m×f
    directions: Floats  # r×f
    coordinates: Floats  # m×r
    ceiling: float  # a direction with more variance than this holds more than noise

    @classmethod
    def fit(cls, features: Floats, seed: int = 0) -> FeatureSpace:
        """Find the leading directions: about three for each private image at 50 epochs."""
        m, width = features.shape
        rank = max(1, min(max(150, m // 16), MAX_DIRECTIONS, m // 4, width // 4))
        *_, directions = randomized_svd(
            features, rank, n_iter=2, n_oversamples=0, transpose=False, random_state=seed
        )
        coordinates = features @ directions.T
        unexplained = max(1 - float(np.square(coordinates).sum(axis=1).mean()), 1e-6)
        noise = unexplained / width / max(1 - rank / m, 0.5)
        # Noise alone reaches the Marchenko–Pastur edge, which is high when encodings are few.
        edge = (1 + (width / m) ** 0.5) ** 2
        return cls(features, directions, coordinates, noise * max(4, 1.2 * edge))

    def suppress(self, nuisance: Floats) -> None:
        """Shrink away what recurs in the `nuisance` coordinates, in `features` themselves.

        Otherwise a template matches what all photographs share, or a much used public image.
        """
        variances, axes = np.linalg.eigh(nuisance.T @ nuisance / max(1, len(nuisance)))
        shrinkage = np.sqrt(self.ceiling / np.maximum(variances, self.ceiling))
        change = (self.coordinates @ axes * (shrinkage - 1)) @ axes.T
        for block in blocks(len(change), self.features.shape[1], MATMUL_VALUES):
            self.features[block] = unit_rows(self.features[block] + change[block] @ self.directions)


def pooled(images: Floats) -> Floats:
    """Average large images down to between one and two times FEATURE_SIDE."""
    count, channels, height, width = images.shape
    factor = min(height, width) // FEATURE_SIDE
    if factor < 2:
        return images
    rows, columns = height // factor, width // factor
    cropped = images[..., : rows * factor, : columns * factor]
    return cropped.reshape(count, channels, rows, factor, columns, factor).mean(axis=(3, 5))
