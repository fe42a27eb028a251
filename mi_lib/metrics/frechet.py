"""The Fréchet distance between Gaussians fitted to two feature sets: FID, with Inception's."""

import numpy as np

from mi_lib.errors import MiLibError


def checked_features(real: np.ndarray, fake: np.ndarray, least: int) -> list[np.ndarray]:
    pair = [np.asarray(features, np.float64) for features in (real, fake)]
    shapes = f"{pair[0].shape} and {pair[1].shape}"
    if any(features.ndim != 2 for features in pair) or pair[0].shape[1] != pair[1].shape[1]:
        raise MiLibError(f"Features must be two N×D arrays with the same D, not {shapes}.")
    if min(map(len, pair)) < least:
        raise MiLibError(f"This metric needs at least {least} images a side, but got {shapes}.")
    if not all(np.isfinite(features).all() for features in pair):
        raise MiLibError("The features hold NaN or infinity. Check the feature network's input.")
    return pair


def frechet_distance(real: np.ndarray, fake: np.ndarray) -> float:
    """|μ₁ − μ₂|² + tr Σ₁ + tr Σ₂ − 2 tr (Σ₁Σ₂)^½.

    With Σ₁ = AᵀA and Σ₂ = BᵀB the last trace is the nuclear norm of ABᵀ, which needs no matrix
    square root and stays real and finite however few the images are.
    """
    real, fake = checked_features(real, fake, least=2)
    a, b = _covariance_factor(real), _covariance_factor(fake)
    gap = real.mean(axis=0) - fake.mean(axis=0)
    distance = gap @ gap + np.sum(a**2) + np.sum(b**2) - 2 * np.linalg.norm(a @ b.T, "nuc")
    return max(0.0, float(distance))


def _covariance_factor(features: np.ndarray) -> np.ndarray:
    """An A with AᵀA = Σ, and no more rows than columns."""
    centred = (features - features.mean(axis=0)) / np.sqrt(len(features) - 1)
    tall = len(centred) > centred.shape[1]
    return np.asarray(np.linalg.qr(centred, mode="r")) if tall else centred
