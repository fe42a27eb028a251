"""A first guess at every encoding's sign around a pixel, from the detail it shares with others.

Where a signed encoding z keeps one sign s, the gradient of |z| is s times the gradient of z. So
two encodings of one image have gradients that correlate with the sign s_i s_j, and the top
eigenvector of those correlations estimates s. Public images hardly disturb this: their fine
detail averages out within one window, which their brightness does not.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from mi_lib.instahide.arrays import Floats, Integers
from mi_lib.instahide.photos.mixing import Mixing, flat

SLOTS_PER_IMAGE = 60
SAMPLES_PER_STRIDE = 4


def local_signs(magnitudes: Floats, mixing: Mixing, stride: int) -> Floats:
    """Soft signs, m×1×h×w, at every `stride`th pixel. Each pixel's are right up to one flip."""
    step = max(1, stride // SAMPLES_PER_STRIDE)
    gradients = _gradients(magnitudes[..., ::step, ::step].mean(axis=1))
    members, weights = _heaviest_slots(mixing)
    radius = max(3, 3 * stride // step // 2)
    signs = np.empty_like(magnitudes[:, :1, ::stride, ::stride])
    for row, column in np.ndindex(signs.shape[2:]):
        rows, columns = (
            slice(max(0, at * stride // step - radius), at * stride // step + radius)
            for at in (row, column)
        )
        detail = flat(gradients[:, rows, columns])[members] * weights[..., None]
        signs[:, 0, row, column] = _agreeing_signs(detail, members, len(magnitudes))
    return signs


def _gradients(brightness: Floats) -> Floats:
    """Diagonal differences, m×H×W×2, flattened so that a strong edge cannot outvote the rest."""
    falling = brightness[:, 1:, 1:] - brightness[:, :-1, :-1]
    rising = brightness[:, :-1, 1:] - brightness[:, 1:, :-1]
    energy = falling**2 + rising**2
    contrast = np.sqrt(energy + 0.3 * energy.mean(axis=(1, 2), keepdims=True) + 1e-12)
    return np.stack([falling / contrast, rising / contrast], axis=-1)


def _heaviest_slots(mixing: Mixing) -> tuple[Integers, Floats]:
    """For each image, the encodings that show it best, and its share of their amplitude."""
    amplitude = np.sqrt(np.square(mixing.weights).sum(axis=1) + mixing.noise(0.01))
    shares = (mixing.weights / amplitude[:, None]).ravel()
    order = np.lexsort([-shares, mixing.pairs.ravel()])
    counts = np.bincount(mixing.pairs.ravel(), minlength=mixing.n)[:, None]
    ranks = np.arange(min(SLOTS_PER_IMAGE, int(counts.max())))
    slots = order[np.minimum(np.cumsum(counts)[:, None] - counts + ranks, len(order) - 1)]
    return slots // mixing.slots, shares[slots] * (ranks < counts)


def _agreeing_signs(detail: Floats, members: Integers, m: int) -> Floats:
    """Soft signs from the top eigenvector of the correlations within each image's encodings."""
    agreement = detail @ detail.transpose(0, 2, 1)
    agreement *= members[:, :, None] != members[:, None]
    if not agreement.any():
        return np.ones(m)
    # Without these two normalisations the eigenvector settles on a few high-contrast images.
    agreement /= np.sqrt(np.square(agreement).sum(axis=(1, 2), keepdims=True)) + 1e-12
    degrees = np.bincount(members.ravel(), np.abs(agreement).sum(axis=2).ravel(), m)
    scaling = (degrees + 0.2 * degrees.mean()) ** -0.5

    def vote(signs: Floats) -> Floats:
        votes = agreement @ (scaling * signs).astype(np.float32)[members, None]
        return scaling * np.bincount(members.ravel(), votes.ravel(), m)

    operator = LinearOperator((m, m), vote, dtype=float)
    _, vector = eigsh(operator, k=1, which="LA", v0=np.ones(m), tol=1e-2)
    signs = scaling * vector[:, 0]
    return np.tanh(2 * signs / np.abs(signs).mean())
