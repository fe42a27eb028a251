"""Alternate between each encoding's signs, the assignment and the images."""

from dataclasses import replace

import numpy as np

from mi_lib.instahide.arrays import CACHE_VALUES, Floats, Integers, blocks
from mi_lib.instahide.photos.flow import assign_slots
from mi_lib.instahide.photos.labels import Slots
from mi_lib.instahide.photos.mixing import Mixing, combine, flat, per_image
from mi_lib.instahide.photos.prior import Prior, filtered, from_dct, local_energy, to_dct

NOISE_FLOOR = 0.003
FAINT = 0.06
"""A slot this light is often misassigned, so it counts as noise until the assignment is final."""
DAMPING = 0.7
SHORTLIST = 10
PASSES = 8


def posterior_signed(magnitudes: Floats, mean: Floats, variance: Floats) -> Floats:
    """E[z given |z|] when z's DCT coefficients are independent, by expectation propagation.

    Two views trade beliefs: each pixel is ±its magnitude, and the image is smooth.
    """

    def average(values: Floats) -> Floats:
        return values.mean(axis=(1, 2, 3), keepdims=True)

    belief, spread, energy = mean, average(variance), average(magnitudes**2)
    signed = magnitudes * np.tanh(magnitudes * belief / spread)
    for _ in range(PASSES - 1):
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
    matrix = replace(mixing, weights=mixing.weights - left_out).matrix
    leverage = per_image(mixing.leverage(mixing.noise(NOISE_FLOOR)))
    signed = np.empty_like(magnitudes)
    for block in blocks(len(magnitudes), magnitudes[0].size):
        mean = combine(matrix[block], images)
        variance = per_image(noise[block]) * (prior.spectrum + 0.001)
        if previous is not None:
            mean = (mean - leverage[block] * previous[block]) / (1 - leverage[block])
            variance /= 1 - leverage[block]
        signed[block] = posterior_signed(magnitudes[block], mean, variance)
    return signed


def reassign(
    signed: Floats, images: Floats, mixing: Mixing, prior: Prior, slots: Slots, epochs: int
) -> Mixing:
    """Score every image in every slot by how much residual it removes, and solve the flow again.

    A pixel counts less where the residual is busy, since a public image has an edge there.
    """
    image_classes = slots.image_classes(epochs)
    whitened = prior.whiten(images)
    private, public_mean = whitened[:-1], whitened[-1]
    energies = flat(np.square(private).sum(axis=1))
    kept, noise = mixing.weights * (mixing.weights > FAINT), mixing.noise(NOISE_FLOOR)
    gains = np.zeros((len(signed), 2, mixing.n), np.float32)
    weights, same_class, resolved = mixing.weights.copy(), slots.same_class, {}
    for rows, possible in slots.batches(epochs, max(8, CACHE_VALUES // signed[0].size)):
        target = prior.whiten(signed[rows]) - per_image(mixing.public_weight[rows]) * public_mean
        parts = [per_image(kept[rows, s]) * private[mixing.pairs[rows, s]] for s in (0, 1)]
        residual = target - parts[0] - parts[1]
        trust = 1 / (local_energy(residual) + 0.2 * per_image(noise[rows]))
        cost, candidates = flat(trust) @ energies[possible].T, flat(private[possible])
        for side, part in enumerate(parts):
            weight = mixing.weights[rows, side, None]
            match = flat((residual + part) * trust) @ candidates.T
            gains[rows[:, None], side, possible] = weight * match - weight**2 * cost / 2
        for i in np.flatnonzero(same_class[rows]):
            row = rows[i]
            rivals = np.flatnonzero(image_classes == slots.classes[row, 0])
            rivals = rivals[np.argsort(-gains[row][:, rivals].max(axis=0))[:SHORTLIST]]
            pair, weights[row] = _best_split(
                target[i], private[rivals], trust[i], weights[row].sum()
            )
            resolved[row] = rivals[pair]
    pairs = assign_slots(gains, slots, image_classes)
    for row, pair in resolved.items():
        pairs[row] = pair
    return Mixing(pairs, weights, mixing.n)


def fit_images(signed: Floats, images: Floats, mixing: Mixing, prior: Prior) -> Floats:
    """Ridge regression for each DCT coefficient, shrinking more where the residual is larger."""
    noise, sample = mixing.noise(NOISE_FLOOR), slice(500)
    residual = to_dct(signed[sample] - combine(mixing.matrix[sample], images))
    ridge = np.maximum((residual**2 / per_image(noise[sample])).mean(axis=0) / prior.spectrum, 1)
    gather, normal = mixing.normal_equations(noise)
    strengths, axes = np.linalg.eigh(normal)
    centre = _centre(images, prior)
    evidence = to_dct(combine(gather, signed) - per_image(gather.sum(axis=1)) * centre)
    solved = combine(axes, combine(axes.T, evidence) / (per_image(strengths) + ridge))
    return centre + from_dct(solved)


def polish(signed: Floats, images: Floats, mixing: Mixing, prior: Prior) -> Floats:
    """Reweighted least squares, which reads each region from the encodings that are calm there."""
    noise = mixing.noise(NOISE_FLOOR)
    centre = prior.whiten(_centre(images, prior)[None])
    target = np.empty_like(signed)
    for block in blocks(len(signed), signed[0].size):
        target[block] = prior.whiten(signed[block])
    start = current = prior.whiten(images)
    trust = np.empty_like(signed[:, :1])
    for step in range(4):
        residual = combine(mixing.matrix, -current)
        residual += target
        for block in blocks(len(signed), signed[0].size) if step % 2 == 0 else ():
            trust[block] = 1 / (local_energy(residual[block]) + 0.1 * per_image(noise[block]))
        residual *= trust
        gradient = combine(mixing.matrix.T, residual) - (current - centre)
        current = current + 0.8 * gradient / (combine(mixing.matrix.T**2, trust) + 1)
    # The local weights say nothing about the broadest shapes, so those stay as they were.
    gain = np.sqrt(prior.spectrum + 0.01) * 2 / (prior.spectrum + 2)
    return images + filtered(current - start, gain)


def _centre(images: Floats, prior: Prior) -> Floats:
    """The prior's mean image, moved to the mean colour that these images have."""
    return prior.mean + (images.mean(axis=0) - prior.mean).mean(axis=(1, 2), keepdims=True)


def _best_split(
    target: Floats, rivals: Floats, trust: Floats, total: float
) -> tuple[Integers, Floats]:
    """The pair (a, b) and share u >= total / 2 for which u x_a + (total - u) x_b fits best."""
    weighted = flat(rivals * trust)
    overlap, match = weighted @ flat(rivals).T, weighted @ target.ravel()
    energy = overlap.diagonal()
    curvature = energy[:, None] + energy - 2 * overlap + 1e-6
    slope = match[:, None] - match - total * (overlap - energy)
    share = np.clip(slope / np.maximum(curvature, 1e-6), total / 2, total)
    gain = total * match - total**2 * energy / 2 + share * slope - share**2 * curvature / 2
    best = np.unravel_index(gain.argmax(), gain.shape)
    return np.array(best), np.array([share[best], total - share[best]])
