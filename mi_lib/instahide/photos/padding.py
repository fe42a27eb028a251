"""What the black padding of a random crop gives away: its width, each shift, and the signs.

The padding's edge is a straight line in the encoding, and its value is known to be negative.
"""

from dataclasses import replace

import numpy as np

from mi_lib.instahide.arrays import Floats, blocks
from mi_lib.instahide.photos.mixing import Mixing, per_image
from mi_lib.instahide.photos.prior import Prior
from mi_lib.instahide.photos.refinement import posterior_signed
from mi_lib.instahide.photos.signs import negate_regions

BORDER_STEP = 3
"""Lines within the padding are at least this much stronger than the first one past it."""
STEPS = 10
FLIP_STEPS = (4, 7)


def crop_padding(magnitudes: Floats) -> int:
    """How far from the border the padding reaches, or 0 if none shows.

    Unlike a picture's frame, a crop's padding is never on two opposite sides.
    """
    sample = magnitudes[:: max(1, len(magnitudes) // 500)]
    depth, steps = min(sample.shape[2:]) // 3, []
    for lines in _line_strengths(sample):
        one_sided = np.square(lines - lines[:, ::-1]).mean(axis=0)
        steps.append(np.minimum.accumulate(one_sided[:depth]) / (one_sided[1 : depth + 1] + 1e-9))
    step = np.min(steps, axis=0)
    return int(step.argmax()) + 1 if step.max() > BORDER_STEP else 0


def offset_evidence(magnitudes: Floats, padding: int) -> Floats:
    """m×2×(2 padding + 1): how clearly each encoding has the line of each top, and each left."""
    lines = np.stack(
        [x[:, np.r_[padding - 1 : -padding - 1 : -1]] for x in _line_strengths(magnitudes)], axis=1
    )
    return np.insert((lines - lines.mean()) / lines.std(), padding, 0, axis=2)


def signed_from_the_border(magnitudes: Floats, mixing: Mixing, prior: Prior) -> Floats:
    """The n private images and the mean public image, by EM from grey ones.

    At first only the signs under the padding are known. Smoothness carries them inward in each
    encoding, and the shifts carry them further in the next.
    """
    images = np.zeros((mixing.n + 1, *magnitudes.shape[1:]), np.float32)
    noise, private = mixing.noise(0.05), np.square(mixing.weights).sum(axis=1)
    curvature = mixing.curvature(np.ones_like(magnitudes[:, :1]) / per_image(noise))
    for step in range(STEPS):
        # Images that are still unknown count as noise.
        variance = noise + (1 - step / STEPS) ** 2 * private
        residual = mixing.mix(images)
        for block in blocks(len(magnitudes), magnitudes[0].size):
            mean, spectrum = residual[block], per_image(variance[block]) * (prior.spectrum + 0.001)
            residual[block] = posterior_signed(magnitudes[block], mean, spectrum, passes=4) - mean
        residual /= per_image(noise)
        images[:-1] += (0.8 * (mixing.unmix(residual) - images) / (curvature + 1))[:-1]
        if step in FLIP_STEPS:
            images[:] = negate_regions(magnitudes, images, mixing)
    return images


def with_fitted_black(signed: Floats, images: Floats, mixing: Mixing) -> Mixing:
    """Correct the padding's value by least squares."""
    if not mixing.augmentation.padding:
        return mixing
    rows = slice(1000)
    cover = replace(mixing, black=1).mix(np.zeros_like(images[:, :1]), rows)
    residual = (signed[rows] - mixing.mix(images, rows)).mean(axis=1, keepdims=True)
    return replace(mixing, black=mixing.black + float((cover * residual).sum() / (cover**2).sum()))


def _line_strengths(magnitudes: Floats) -> list[Floats]:
    """The typical step between each two rows, and between each two columns."""
    grey = magnitudes.mean(axis=1)
    return [np.median(np.abs(np.diff(grey, axis=axis)), axis=3 - axis) for axis in (1, 2)]
