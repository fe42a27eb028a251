"""The one sign that the magnitudes cannot give: photographs, or their negatives?"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from mi_lib.instahide.arrays import Floats
from mi_lib.instahide.photos.mixing import Mixing, flat
from mi_lib.instahide.photos.prior import Prior, local_mean, to_dct
from mi_lib.instahide.photos.similarity import pooled

PUBLIC_VOTES = 50
SURE_LOG_ODDS = 10
# In `_distance`'s units. Even two classes of the prior's own kind of photographs are within 1.5.
ALIKE = 2.0
CHANCE = 110
"""Over n^1.5, how much nearer than their kind n images can be by luck: 3.5 for ten, 1.2 for 20."""


def upright_log_odds(images: Floats, mixing: Mixing, prior: Prior) -> float:
    """The log odds that the images and the public mean are photographs, not all negatives.

    A classifier learns the difference on the prior: bright tops, warm centres, dark creases.
    """
    examples = np.column_stack([_layout(prior.examples), _skewness(prior.examples)])
    scale = np.sqrt(np.square(examples).mean(axis=0)) + 1e-3
    classifier = LogisticRegression(C=0.01, fit_intercept=False).fit(
        np.concatenate([examples, -examples]) / scale, np.repeat([1, 0], len(examples))
    )
    # Layout is linear, so the public mean can vote for the many images that it averages.
    votes = np.r_[np.ones(mixing.n), PUBLIC_VOTES * mixing.public_weight.mean()]
    evidence = np.r_[votes @ _layout(images), _skewness(images[:-1]).sum(axis=0)]
    return float(classifier.coef_[0] @ (evidence / scale))


def resembles_prior(images: Floats, prior: Prior) -> bool:
    """Whether the images are near the prior's examples, or far nearer than their negatives are.

    If not, `upright_log_odds` means nothing: images of another kind all repeat the same mistake,
    so that their votes add up to any confidence. A handful can hardly show that they are alike.
    """
    examples = _traits(prior.examples)
    upright, negative = (_distance(_traits(sign * images), examples) for sign in (1, -1))
    return upright + CHANCE / len(images) ** 1.5 < max(ALIKE, negative / 2)


def _distance(sample: Floats, examples: Floats) -> float:
    """The squared Mahalanobis distance between the two means, less what chance alone adds."""
    centre, spread = examples.mean(axis=0), examples.std(axis=0) + 1e-3
    sample, examples = (sample - centre) / spread, (examples - centre) / spread
    precision = np.linalg.inv(np.cov(examples.T) + 0.1 * np.eye(len(centre)))
    products = sample @ precision @ sample.T
    return float((products.sum() - products.trace()) / max(1, len(sample) * (len(sample) - 1)))


def _traits(images: Floats) -> Floats:
    """The cues to polarity and the balance of the spectrum, all regardless of contrast."""
    centred = _centred(images)
    centred = centred / (centred.std(axis=(1, 2, 3), keepdims=True) + 1e-3)
    energy = np.square(to_dct(centred)) / centred[0].size
    octave = np.log2(1 + np.hypot(*np.indices(energy.shape[2:]))).astype(int)
    shares = [energy[:, 0, octave == index].sum(axis=1) for index in (1, 2, 3)]
    colour = energy[:, 1:].sum(axis=(1, 2, 3))
    balance = np.log(np.column_stack([*shares, colour]) + 1e-4)
    return np.column_stack([_layout(centred), _skewness(images), balance])


def _layout(images: Floats) -> Floats:
    """The broadest shapes, without the mean colour, which depends on the normalisation."""
    return flat(to_dct(_centred(images))[..., :4, :4])


def _skewness(images: Floats) -> Floats:
    """Which sign each band has where another is strong."""
    centred = _centred(images)
    brightness = centred.mean(axis=1, keepdims=True)
    shapes = local_mean(local_mean(brightness))
    bands = [brightness, shapes, brightness - shapes, centred - brightness]
    bands = [band / (band.std(axis=(1, 2, 3), keepdims=True) + 1e-3) for band in bands]
    return np.column_stack([(a * np.abs(b)).mean(axis=(2, 3)) for a in bands for b in bands])


def _centred(images: Floats) -> Floats:
    small = pooled(images)
    return small - small.mean(axis=(2, 3), keepdims=True)
