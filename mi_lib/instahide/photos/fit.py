"""How well a recovery explains the encodings, measured without the true images."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from mi_lib.instahide.arrays import MATMUL_VALUES, Floats, blocks, unit_rows
from mi_lib.instahide.photos.labels import Labels
from mi_lib.instahide.photos.mixing import Mixing, flat, per_image, slot_matrix
from mi_lib.instahide.photos.refinement import NOISE_FLOOR
from mi_lib.instahide.photos.similarity import edge_features, pooled

GOOD_FIT = 0.75
LEAST_FIT = 0.25
LEAST_EVIDENCE = 6
LEAST_SMOOTHNESS = 0.1


class Fit(NamedTuple):
    """About 0 for noise, and about 1 for a clean recovery."""

    overall: float
    images: Floats


def held_out_fit(signed: Floats, images: Floats, mixing: Mixing) -> Fit:
    """How closely each encoding's edges follow those predicted from all the other encodings.

    This is their cosine, over the share of the encoding's detail that is private. A wrong sign
    in an image adds an edge that no encoding has, so it lowers the fit too.
    """
    leverage = per_image(mixing.leverage(mixing.noise(NOISE_FLOOR)))
    cosines, detail = np.empty((2, len(signed)))
    for block in blocks(len(signed), min(signed[0].size, 10_000), MATMUL_VALUES):
        observed = pooled(np.abs(signed[block]))
        predicted = mixing.mix(images, block) - leverage[block] * signed[block]
        seen, expected = (edge_features(x) for x in (observed, pooled(predicted)))
        seen, expected = (unit_rows(x - x.mean(axis=0)) for x in (seen, expected))
        cosines[block] = np.einsum("ij,ij->i", seen, expected)
        detail[block] = np.square(flat(np.diff(observed))).mean(axis=1)
    shares = _private_shares(detail, mixing)
    emphasis = slot_matrix(mixing.pairs, mixing.weights**2, mixing.n).T
    by_image = (emphasis @ cosines) / np.maximum(emphasis @ shares, 1e-9)
    return Fit(float(cosines.sum() / shares.sum()), by_image)


def smoothness(magnitudes: Floats) -> float:
    """The correlation of neighbouring magnitudes: about 0 for noise, and high for any encoding."""
    sample = magnitudes[:: max(1, len(magnitudes) // 200)]
    sample = sample - sample.mean(axis=(2, 3), keepdims=True)
    return float((sample[..., 1:] * sample[..., :-1]).mean() / (np.square(sample).mean() + 1e-12))


def label_evidence(coordinates: Floats, labels: Labels, seed: int = 0) -> float:
    """By how many standard deviations encodings of a class resemble each other beyond chance.

    This permutation test fits nothing. `held_out_fit` alone can credit noise with up to 0.4 when
    epochs are few, because the assignment is chosen to make edges match.
    """
    rng = np.random.default_rng(seed)
    orders = [np.arange(len(coordinates)), *(rng.permutation(len(coordinates)) for _ in range(30))]
    real, *shuffled = (np.square(labels.table[order].T @ coordinates).sum() for order in orders)
    return float((real - np.mean(shuffled)) / (np.std(shuffled) + 1e-4 * real + 1e-30))


def _private_shares(detail: Floats, mixing: Mixing) -> Floats:
    """Split each encoding's detail by its weights; the public part depends on k, so fit it."""
    private, public = np.square(mixing.weights).sum(axis=1), mixing.public_weight**2
    (of_private, of_public), _ = nnls(
        np.column_stack([private, public]), detail / detail.max(initial=1e-30)
    )
    return private / (private + np.clip(of_public / max(of_private, 1e-9), 0.2, 0.7) * public)
