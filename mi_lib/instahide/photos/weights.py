"""Mixing weights without labels: the encodings give only weight × image, so the scheme decides."""

from functools import cache

import numpy as np

from mi_lib.instahide.arrays import Floats
from mi_lib.instahide.encoder import mixing_weights
from mi_lib.instahide.photos.mixing import Mixing, flat

ASSUMED_K = 6
"""The attack works as if mixes had this many images; `true_contrast` corrects it at the end."""


def evened(mixing: Mixing, slots: int) -> Mixing:
    """Scale each image's weights to the same sum of squares, that of `slots` in a mix."""
    energies = np.bincount(mixing.pairs.ravel(), np.square(mixing.weights).ravel(), mixing.n)
    wanted = _energies(ASSUMED_K, slots)[0] * len(mixing.pairs) / mixing.n
    scales = np.sqrt(wanted / np.maximum(energies, 1e-9)).astype(np.float32)
    return mixing.reweighted(np.minimum(mixing.weights * scales[mixing.pairs], 0.7))


def true_contrast(magnitudes: Floats, images: Floats, mixing: Mixing) -> tuple[Floats, Mixing]:
    """Rescale `evened` weights and their images, for the k that the encodings show.

    That is the k whose public images carry as much variance as the private ones leave over.
    That variance hardly grows past k = 6, so a larger k is not told apart.
    """
    sample = slice(2000)
    left_over = np.square(magnitudes[sample]).mean() - np.square(mixing.mix(images, sample)).mean()
    used = np.square(mixing.weights[sample]).sum(axis=1).mean()
    ratio = left_over / (used * flat(images[:-1]).var(axis=0).mean() + 1e-12)
    private, public = np.transpose(
        [_energies(k, mixing.slots) for k in range(mixing.slots, ASSUMED_K + 1)]
    )
    gain = np.sqrt(used / np.interp(ratio, public / private, private))
    return images[-1] + np.float32(gain) * (images - images[-1]), mixing.reweighted(
        mixing.weights / gain
    )


@cache
def _energies(k: int, slots: int) -> tuple[float, float]:
    """The mean sums of squares of a mix's private weights and of its public ones."""
    squares = np.square(mixing_weights(4000, k, np.random.default_rng(0))).mean(axis=0)
    return float(squares[:slots].sum()), float(squares[slots:].sum())
