"""Precision and recall (Kynkäänniemi et al., 2019), density and coverage (Naeem et al., 2020)."""

from collections.abc import Iterator

import numpy as np

from mi_lib.errors import require_count
from mi_lib.metrics.frechet import checked_features

NAMES = ("precision", "recall", "density", "coverage")
BLOCK = 2**22  # distances held at once


def prdc(real: np.ndarray, fake: np.ndarray, k: int = 3) -> dict[str, float]:
    """Each point has a ball that reaches its k-th nearest neighbour in its own set.

    precision: the share of fakes in some real ball. recall: the share of reals in some fake ball.
    density: the real balls that hold a fake, on average, over k. coverage: the share of real
    balls that hold a fake. A ball is open, but always holds copies of its own centre.
    """
    require_count("k", k)
    real, fake = checked_features(real, fake, least=k + 1)
    real, fake = real - real[0], fake - real[0]  # an offset would only add rounding error
    # Distances closer than rounding can tell apart count as equal.
    slack = 1e-12 * max(_squared_norms(real).max(), _squared_norms(fake).max()) + 1e-300
    real_radii, fake_radii = (np.maximum(_radii(x, k) - slack, slack) for x in (real, fake))
    balls_holding, covered, recalled = np.zeros(len(fake)), 0, 0
    for rows, distances in _squared_distances(real, fake):
        inside = distances < real_radii[rows, None]
        balls_holding += inside.sum(axis=0)
        covered += int(inside.any(axis=1).sum())
        recalled += int((distances < fake_radii).any(axis=1).sum())
    return {
        "precision": float(np.mean(balls_holding > 0)),
        "recall": recalled / len(real),
        "density": float(balls_holding.mean() / k),
        "coverage": covered / len(real),
    }


def prdc_per_class(
    real: np.ndarray, real_labels: np.ndarray, fake: np.ndarray, fake_labels: np.ndarray, k: int = 3
) -> dict[str, float]:
    """The mean over those of the fakes' classes that have enough images; NaN if none has."""
    compared = [
        prdc_on_equal_counts(real[real_labels == label], fake[fake_labels == label], k)
        for label in np.unique(fake_labels)
    ]
    scores = [found for count, found in compared if count]
    return {name: float(np.mean([s[name] for s in scores])) if scores else np.nan for name in NAMES}


def prdc_on_equal_counts(
    real: np.ndarray, fake: np.ndarray, k: int = 3
) -> tuple[int, dict[str, float]]:
    """How many of each side were compared, which is 0 unless a point has k neighbours; and PRDC."""
    count = min(len(real), len(fake))
    return (count, prdc(real[:count], fake[:count], k)) if count > k else (0, {})


def nearest(points: np.ndarray, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `points`, the nearest row of `pool` and the squared distance to it."""
    rows = np.concatenate([block.argmin(axis=1) for _, block in _squared_distances(points, pool)])
    return rows, _squared_norms(points - pool[rows])  # exact for copies, unlike the blocks


def _squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _squared_distances(
    a: np.ndarray, b: np.ndarray, upper: bool = False
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of rows of the distance matrix; with `upper`, only from the diagonal on."""
    a_norms, b_norms, step = _squared_norms(a), _squared_norms(b), max(1, BLOCK // len(b))
    for start in range(0, len(a), step):
        rows, columns = slice(start, start + step), slice(start if upper else 0, None)
        distances = -2 * a[rows] @ b[columns].T
        distances += a_norms[rows, None]
        distances += b_norms[columns]
        yield rows, distances


def _radii(points: np.ndarray, k: int) -> np.ndarray:
    """The squared distance to each k-th neighbour. Each pair is computed once, for both ends."""
    nearest = np.full((len(points), k + 1), np.inf)  # a point's own 0 is among them
    for rows, block in _squared_distances(points, points, upper=True):
        for owners, seen in [(rows, block), (slice(rows.stop, None), block[:, len(block) :].T)]:
            nearest[owners] = np.partition(np.hstack([nearest[owners], seen]), k)[:, : k + 1]
    return nearest.max(axis=1)
