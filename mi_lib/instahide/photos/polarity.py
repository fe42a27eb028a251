"""The one sign that the magnitudes cannot give: photographs, or their negatives?"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from mi_lib.instahide.arrays import Floats
from mi_lib.instahide.photos.mixing import flat
from mi_lib.instahide.photos.prior import Prior, local_mean, to_dct
from mi_lib.instahide.photos.similarity import pooled

SURE_LOG_ODDS = 10
KIND_VARIANCE = 0.02
"""How much the mean vote differs between kinds of photographs that pass for the same."""
# In `_distance`'s units. Even two classes of the prior's own kind of photographs are within 1.5.
ALIKE = 2.0
CHANCE = 110
"""Over n^1.5, how much nearer than their kind n images can be by luck: 3.5 for ten, 1.2 for 20."""


def turned_upright(images: Floats, prior: Prior) -> tuple[int, float]:
    """The sign, 1 or -1, that makes these photographs and not negatives, and its log odds.

    Broad cues, such as bright tops, hold only for the prior's own kind of images. For another
    kind, the sign is a guess from local cues, such as dark creases, and the log odds are 0.
    """
    log_odds = _log_odds(_all_cues(images), _all_cues(prior.examples))
    sign = -1 if log_odds < 0 else 1
    if resembles_prior(sign * images, prior):
        return sign, abs(log_odds)
    return -1 if _log_odds(_shading(images), _shading(prior.examples)) < 0 else 1, 0.0


def resembles_prior(images: Floats, prior: Prior) -> bool:
    """Whether the images are near the prior's examples, or far nearer than their negatives are.

    If not, the log odds mean nothing: images of another kind all repeat the same mistake,
    so that their votes add up to any confidence. A handful can hardly show that they are alike.
    """
    examples = _traits(prior.examples)
    upright, negative = (_distance(_traits(sign * images), examples) for sign in (1, -1))
    return upright + CHANCE / len(images) ** 1.5 < max(ALIKE, negative / 2)


def _log_odds(cues: Floats, examples: Floats) -> float:
    """That the images are not all negatives, by a classifier of cues that a negative reverses."""
    scale = np.sqrt(np.square(examples).mean(axis=0)) + 1e-3
    classifier = LogisticRegression(alpha=100, fit_intercept=False).fit(
        np.concatenate([examples, -examples]) / scale, np.repeat([1, 0], len(examples))
    )
    votes, usual = (x @ (classifier.coef_[0] / scale) for x in (cues, examples))
    # Votes are about N(μ, 2μ). A whole kind shares one bias too, which no number of them removes.
    return float(votes.sum() / (1 + len(votes) * KIND_VARIANCE / (2 * usual.mean() + 1e-9)))


def _all_cues(images: Floats) -> Floats:
    return np.column_stack([_layout(images), _skewness(images), _shading(images)])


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


def _shading(images: Floats) -> Floats:
    """`_odd_moments` of fine detail, vertical gradients and opponent colours."""
    centred = _centred(images)
    brightness = centred.mean(axis=1, keepdims=True)
    soft = local_mean(brightness)
    bands = [brightness - soft, soft - local_mean(local_mean(soft))]
    bands += [np.gradient(band, axis=2) for band in (brightness, soft)]
    if images.shape[1] == 3:
        for colour in (centred[:, :1] - centred[:, 2:], centred[:, 1:2] - brightness):
            bands += [colour, colour - local_mean(local_mean(colour))]
    return _odd_moments(bands)


def _skewness(images: Floats) -> Floats:
    """`_odd_moments` of the brightness, its shapes and detail, and the colours."""
    centred = _centred(images)
    brightness = centred.mean(axis=1, keepdims=True)
    shapes = local_mean(local_mean(brightness))
    return _odd_moments([brightness, shapes, brightness - shapes, centred - brightness])


def _odd_moments(bands: list[Floats]) -> Floats:
    """Which sign each band has where another is strong. A negative has the opposite ones."""
    bands = [band - band.mean(axis=(2, 3), keepdims=True) for band in bands]
    bands = [band / (band.std(axis=(1, 2, 3), keepdims=True) + 1e-3) for band in bands]
    return np.column_stack([(a * np.abs(b)).mean(axis=(2, 3)) for a in bands for b in bands])


def _centred(images: Floats) -> Floats:
    small = pooled(images)
    return small - small.mean(axis=(2, 3), keepdims=True)
