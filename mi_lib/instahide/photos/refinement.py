"""Alternate between each encoding's signs, the assignment and the images."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from mi_lib.instahide.arrays import MATMUL_VALUES, Floats, blocks
from mi_lib.instahide.photos.labels import Labels
from mi_lib.instahide.photos.mixing import Mixing, combine, flat, per_image
from mi_lib.instahide.photos.prior import Prior, filtered, from_dct, local_energy, to_dct
from mi_lib.instahide.photos.pursuit import best_mix, shortlists

NOISE_FLOOR = 0.015
FAINT = 0.06
"""A slot this light is often misassigned, so it counts as noise until the assignment is final."""
DAMPING = 0.7
INDEPENDENT = 0.1
"""About this share of an encoding's whitened values count as independent observations."""


def posterior_signed(magnitudes: Floats, mean: Floats, variance: Floats, passes: int = 8) -> Floats:
    """E[z given |z|] when z's DCT coefficients are independent, by expectation propagation.

    Two views trade beliefs: each pixel is ±its magnitude, and the image is smooth.
    """

    def average(values: Floats) -> Floats:
        return values.mean(axis=(1, 2, 3), keepdims=True)

    belief, spread, energy = mean, average(variance), average(magnitudes**2)
    signed = magnitudes * np.tanh(magnitudes * belief / spread)
    for _ in range(passes - 1):
        doubt = np.clip((energy - average(signed**2)) / spread, 0.02, 0.9)
        message = (signed - doubt * belief) / (1 - doubt)
        message_spread = spread * doubt / (1 - doubt)
        gain = variance / (variance + message_spread)
        passed = average(gain)
        smoothed = mean + filtered(message - mean, (gain - passed) / (1 - passed))
        belief = belief + DAMPING * (smoothed - belief)
        spread = spread + DAMPING * (message_spread * passed / (1 - passed) - spread)
        signed = magnitudes * np.tanh(magnitudes * belief / spread)
    return signed


def signed_encodings(
    magnitudes: Floats,
    images: Floats,
    mixing: Mixing,
    prior: Prior,
    previous: Floats | None = None,
    faint: float = FAINT,
) -> Floats:
    """Undo the sign flips of every encoding, given the current images.

    Pass the `previous` result if the images were fitted to it: each encoding's own part in them
    is then taken out, so that it cannot confirm its own mistakes.
    """
    left_out = mixing.weights * (mixing.weights <= faint)
    noise = mixing.noise(NOISE_FLOOR) + np.square(left_out).sum(axis=1)
    matrix = mixing.reweighted(mixing.weights - left_out).view_matrix
    views = mixing.augmentation.all_views(images, mixing.black)
    leverage = per_image(mixing.leverage(mixing.noise(NOISE_FLOOR)))
    signed = np.empty_like(magnitudes)
    for block in blocks(len(magnitudes), magnitudes[0].size):
        mean = combine(matrix[block], views)
        variance = per_image(noise[block]) * (prior.spectrum + 0.001)
        if previous is not None:
            mean = (mean - leverage[block] * previous[block]) / (1 - leverage[block])
            variance /= 1 - leverage[block]
        signed[block] = posterior_signed(magnitudes[block], mean, variance)
    return signed


def reassign(
    signed: Floats, images: Floats, mixing: Mixing, prior: Prior, labels: Labels
) -> Mixing:
    """Choose each encoding's images, poses and weights again, by weighted least squares.

    A pixel counts less where the residual is busy, since a public image has an edge there. A
    label is one more observation for each of its classes: the sum of that class's weights.
    """
    count = len(mixing.augmentation.poses)
    # A private image takes its weight from the public mean, so it enters as their difference.
    public_mean = prior.whiten(images[-1:])
    views = prior.whiten(mixing.augmentation.all_views(images[:-1], mixing.black)) - public_mean
    classes = mixing.classes.repeat(count)
    by_class = [np.flatnonzero(classes == label) for label in np.unique(classes)]
    details = [flat(views[members]) for members in by_class]
    energies = [flat(np.square(views[members]).sum(axis=1)) for members in by_class]
    kept, noise = mixing.weights * (mixing.weights > FAINT), mixing.noise(NOISE_FLOOR)
    influence = mixing.influence(noise)
    chosen, weights = np.empty_like(mixing.pairs), np.empty_like(mixing.weights)
    for rows in blocks(len(signed), 10 * signed[0].size, MATMUL_VALUES):
        target = prior.whiten(signed[rows]) - public_mean
        parts = kept[rows, :, None, None, None] * views[mixing.views[rows]]
        residual = target - parts.sum(axis=1)
        trust = 1 / (local_energy(residual) + 0.2 * per_image(noise[rows]))
        freed = ((residual[:, None] + parts) * trust[:, None]).reshape(*parts.shape[:2], -1)
        allowed = labels.allowed(rows, mixing.slots, classes)
        scores = np.zeros(allowed.shape, np.float32)
        for members, detail, energy in zip(by_class, details, energies, strict=True):
            row, slot = np.nonzero(allowed[..., members[0]])
            lengths = np.sqrt(flat(trust)[row] @ energy.T + 1e-9)
            scores[row[:, None], slot[:, None], members] = freed[row, slot] @ detail.T / lengths
        listed = shortlists(scores, allowed)
        root = np.sqrt(INDEPENDENT * trust)
        # An image that was fitted to this encoding holds a little of its residual.
        own = ((listed[:, :, None] == mixing.views[rows, None]) * influence[rows, None]).max(axis=2)
        candidates = views[listed] - own[..., None, None, None] * residual[:, None]
        candidates = (candidates * root[:, None]).reshape(*listed.shape, -1)
        gram = candidates @ candidates.transpose(0, 2, 1)
        match = (candidates @ flat(target * root)[..., None])[..., 0]
        of_class = classes[listed]
        gram = gram + np.float64(labels.precision) * (of_class[:, :, None] == of_class[:, None])
        match = match + np.float64(labels.precision) * np.take_along_axis(
            labels.table[rows], of_class, axis=1
        )
        chosen[rows], weights[rows] = best_mix(listed, gram, match)
    return replace(mixing, pairs=chosen // count, poses=chosen % count, weights=weights)


def fit_images(signed: Floats, images: Floats, mixing: Mixing, prior: Prior) -> Floats:
    """Ridge regression for each DCT coefficient, shrinking more where the residual is larger.

    Without poses that has a closed form. With them, it preconditions conjugate gradients.
    """
    noise, sample = mixing.noise(NOISE_FLOOR), slice(500)
    residual = to_dct(signed[sample] - mixing.mix(images, sample))
    ridge = np.maximum((residual**2 / per_image(noise[sample])).mean(axis=0) / prior.spectrum, 1)
    strengths, axes = np.linalg.eigh(mixing.normal_equations(noise)[1])
    gather, augmentation = mixing.view_matrix.T.multiply(1 / noise).tocsr(), mixing.augmentation
    normal = gather @ mixing.view_matrix

    def remixed(values: Floats) -> Floats:
        return augmentation.pasted(combine(normal, augmentation.all_views(values)))

    def solved(values: Floats) -> Floats:
        return from_dct(
            combine(axes, combine(axes.T, to_dct(values)) / (per_image(strengths) + ridge))
        )

    def operator(function: Callable[[Floats], Floats]) -> LinearOperator:
        return LinearOperator(
            (images.size,) * 2, lambda x: function(x.reshape(images.shape)), dtype=np.float32
        )

    centre = np.broadcast_to(_centre(images, prior), images.shape)
    expected = combine(normal, augmentation.all_views(centre, mixing.black))
    evidence = augmentation.pasted(combine(gather, signed) - expected)
    system = operator(lambda values: remixed(values) + filtered(values, ridge))
    change, _ = cg(
        system,
        evidence.ravel(),
        (images - centre).ravel(),
        M=operator(solved),
        rtol=1e-4,
        maxiter=6,
    )
    return centre + change.reshape(images.shape)


def polish(signed: Floats, images: Floats, mixing: Mixing, prior: Prior) -> Floats:
    """Reweighted least squares, which reads each region from the encodings that are calm there."""
    noise = mixing.noise(NOISE_FLOOR)
    target = mixing.mix(images)
    for block in blocks(len(signed), signed[0].size):
        target[block] = prior.whiten(signed[block] - target[block])
    start, change = prior.whiten(images - _centre(images, prior)), np.zeros_like(images)
    trust, linear = np.empty_like(signed[:, :1]), replace(mixing, black=0)
    for step in range(4):
        residual = linear.mix(-change)
        residual += target
        for block in blocks(len(signed), signed[0].size) if step % 2 == 0 else ():
            trust[block] = 1 / (local_energy(residual[block]) + 0.1 * per_image(noise[block]))
        residual *= trust
        gradient = mixing.unmix(residual) - (start + change)
        change += 0.8 * gradient / (mixing.curvature(trust) + 1)
        del residual  # as large as the encodings, and the next step makes its own
    # The local weights say nothing about the broadest shapes, so those stay as they were.
    gain = np.sqrt(prior.spectrum + 0.01) * 2 / (prior.spectrum + 2)
    return images + filtered(change, gain)


def _centre(images: Floats, prior: Prior) -> Floats:
    """The prior's mean image, moved to the mean colour that these images have."""
    return prior.mean + (images.mean(axis=0) - prior.mean).mean(axis=(1, 2), keepdims=True)
