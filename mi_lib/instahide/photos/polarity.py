"""The one sign that the magnitudes cannot give: photographs, or their negatives?"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from mi_lib.instahide.arrays import Floats
from mi_lib.instahide.photos.mixing import Mixing, flat
from mi_lib.instahide.photos.prior import Prior, local_mean, to_dct
from mi_lib.instahide.photos.similarity import pooled

PUBLIC_VOTES = 50
SURE_LOG_ODDS = 10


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
