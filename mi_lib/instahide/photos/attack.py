"""The whole attack on real images, from encodings to photographs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mi_lib.datasets import ImageSet, load
from mi_lib.datasets.sources import NAMED
from mi_lib.errors import MiLibError, require_count
from mi_lib.instahide.arrays import Floats, Integers, blocks, checked_rows, root_mean_square
from mi_lib.instahide.augmentation import Augmentation
from mi_lib.instahide.photos.counting import filled_slots, merged, worth_keeping
from mi_lib.instahide.photos.fit import (
    GOOD_FIT,
    LEAST_EVIDENCE,
    LEAST_FIT,
    LEAST_SMOOTHNESS,
    Fit,
    held_out_fit,
    label_evidence,
    smoothness,
)
from mi_lib.instahide.photos.labels import MAX_SLOTS, Labels, read_labels
from mi_lib.instahide.photos.layout import Layout, read_layout
from mi_lib.instahide.photos.mixing import PUBLIC_SHARE, Mixing
from mi_lib.instahide.photos.padding import crop_padding, signed_from_the_border, with_fitted_black
from mi_lib.instahide.photos.polarity import SURE_LOG_ODDS, turned_upright
from mi_lib.instahide.photos.prior import PIXEL_VARIANCE, Prior
from mi_lib.instahide.photos.refinement import fit_images, polish, reassign, signed_encodings
from mi_lib.instahide.photos.shifts import CROP_ADVICE, assign_over_shifts
from mi_lib.instahide.photos.signs import signed_images
from mi_lib.instahide.photos.similarity import FeatureSpace, similarity_features
from mi_lib.instahide.photos.templates import assign_by_features
from mi_lib.instahide.photos.weights import evened, true_contrast
from mi_lib.progress import progress

DEFAULT_PRIOR = f"{NAMED}cifar10-2k"
PRIOR_IMAGES = 2_000
PRIOR_VALUES = 50_000_000
MAX_ENCODINGS = 125_000
MAX_VALUES = 800_000_000
MIN_ENCODINGS = 20
ROUNDS = 3
USUAL_MIXED_VARIANCE = 0.25
"""That of a mix of six images, in units of one image's."""


@dataclass(frozen=True)
class ImageRecovery:
    """Estimates of the private images, and the evidence for them."""

    images: Floats  # n rows in the encodings' own layout and scale
    classes: Integers | None  # n, each image's label column; None without labels
    pairs: Integers  # m×k_private, the images in each encoding
    epochs: int  # as given, or else the encodings for each image
    augmentation: Augmentation  # what the encoder was found to do
    fit: float  # see `held_out_fit`
    image_fits: Floats  # n, the same measure for each image
    upright_log_odds: float  # how sure it is that these are no negatives; 0 if unlike the prior
    layout: Layout

    @property
    def verdict(self) -> str:
        """Either "good", or "partial" when many images are likely to be damaged or mixed up."""
        return "good" if self.fit >= GOOD_FIT else "partial"

    @property
    def may_be_negatives(self) -> bool:
        """The encodings fit -images equally well, and the prior cannot choose."""
        return self.upright_log_odds < SURE_LOG_ODDS

    def pictures(self) -> NDArray[np.uint8]:
        """The images for viewing, as uint8 N×H×W×C."""
        return to_pictures(self.layout.to_planes(self.images))


def recover_images(
    encodings: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    epochs: int | None = None,
    prior: str | Path | ImageSet = DEFAULT_PRIOR,
    seed: int = 0,
) -> ImageRecovery:
    """Recover the private images behind InstaHide encodings.

    The number of images, how many are in a mix, and any mirroring or padded crops are all found.

    Args:
        encodings: m images, grey or colour, channels first or last or flat, at any scale.
        labels: m×classes mixed labels, which may be rounded. They improve the result a little.
        epochs: How often the private set was encoded. At least m / epochs images are then sought.
        prior: Images of the same kind, none of them private. Only their statistics are used.
        seed: For the search for principal directions.

    Raises:
        MiLibError: If the input is malformed, or the result does not fit the encodings.
    """
    rows, evidence = _checked_input(encodings, labels)
    if epochs is not None:
        require_count("epochs", epochs)
    layout = read_layout(rows)
    statistics = load_prior(prior, layout.shape)
    magnitudes, scale = scaled_magnitudes(layout.to_planes(rows), evidence)

    mixing = _first_assignment(magnitudes, evidence, epochs, seed)
    images = rough_images(magnitudes, mixing, statistics)
    images, mixing, fit = refine(magnitudes, images, mixing, statistics, evidence, epochs)
    _check_result(fit, mixing, epochs)
    sign, log_odds = turned_upright(images[:-1], statistics)
    if mixing.augmentation.padding and sign < 0 and log_odds < SURE_LOG_ODDS:
        sign, log_odds = 1, 0.0  # that the padding is black is a better guess than the prior's
    return ImageRecovery(
        images=layout.to_stored(images[:-1] * np.float32(sign * scale)),
        classes=evidence.class_ids[mixing.classes] if evidence.given else None,
        pairs=mixing.pairs,
        epochs=epochs or round(len(rows) / mixing.n),
        augmentation=mixing.augmentation,
        fit=fit.overall,
        image_fits=fit.images,
        upright_log_odds=log_odds,
        layout=layout,
    )


def load_prior(source: str | Path | ImageSet, shape: tuple[int, int, int]) -> Prior:
    """Measure a prior for C×H×W images on an even sample of a data set."""
    channels, height, width = shape
    found = load(source)
    count = min(len(found), PRIOR_IMAGES, max(100, PRIOR_VALUES // (channels * height * width)))
    sample = found.select(np.linspace(0, len(found) - 1, count).astype(int))
    return Prior.measure(sample.resized(height, width, channels).images)


def scaled_magnitudes(encodings: Floats, labels: Labels) -> tuple[Floats, float]:
    """|encodings| / scale, as if the images had the prior's variance; and that scale."""
    mixed_variance = USUAL_MIXED_VARIANCE
    if labels.given:
        public = PUBLIC_SHARE * (1 - labels.table.sum(axis=1)) ** 2
        mixed_variance = float((np.square(labels.table).sum(axis=1) + public).mean())
    scale = root_mean_square(encodings) / (PIXEL_VARIANCE * mixed_variance) ** 0.5
    if scale == 0:
        raise MiLibError("the encodings are all zero")
    magnitudes = np.empty(encodings.shape, np.float32)
    for block in blocks(len(encodings), encodings[0].size):
        magnitudes[block] = np.abs(encodings[block] / np.float64(scale))
    return magnitudes, scale


def rough_images(magnitudes: Floats, mixing: Mixing, prior: Prior) -> Floats:
    """`signed_images`, turned the way that the prior finds likelier."""
    if mixing.augmentation.padding:
        return signed_from_the_border(magnitudes, mixing, prior)
    images = signed_images(magnitudes, mixing)
    return turned_upright(images[:-1], prior)[0] * images


def refine(
    magnitudes: Floats,
    images: Floats,
    mixing: Mixing,
    prior: Prior,
    labels: Labels,
    epochs: int | None = None,
) -> tuple[Floats, Mixing, Fit]:
    """Improve signs, assignment and images in turn, then polish. Also returns the fit."""
    signed, slots = None, mixing.slots
    if not labels.show_all_slots:
        mixing = mixing.heaviest(MAX_SLOTS)
    for step in progress(range(ROUNDS), "Refining"):
        signed = signed_encodings(magnitudes, images, mixing, prior, signed)
        images, mixing = merged(images, with_fitted_black(signed, images, mixing), prior)
        if step == ROUNDS - 1:
            keep = worth_keeping(mixing.usage, mixing.classes, labels, epochs)
            images, mixing = images[np.r_[keep, True]], mixing.keeping(keep)
        mixing = reassign(signed, images, mixing, prior, labels)
        if not labels.show_all_slots and step < 2:
            slots = max(labels.slots, filled_slots(mixing))
            mixing = mixing.heaviest(MAX_SLOTS if step == 0 else slots)
        if not labels.given:
            mixing = evened(mixing, slots)
        images = fit_images(signed, images, mixing, prior)
    signed = signed_encodings(magnitudes, images, mixing, prior, signed, faint=0)
    images = fit_images(signed, images, mixing, prior)
    fit, images = held_out_fit(signed, images, mixing), polish(signed, images, mixing, prior)
    if not labels.given:
        images, mixing = true_contrast(magnitudes, images, mixing)
    return images, mixing, fit


def to_pictures(images: Floats) -> NDArray[np.uint8]:
    """N×C×H×W images as uint8 N×H×W×C, with each channel stretched over the whole set."""
    low, high = np.quantile(images, [0.003, 0.997], axis=(0, 2, 3), keepdims=True)
    stretched = np.clip((images - low) / np.maximum(high - low, 1e-30), 0, 1)
    return np.rint(255 * stretched).astype(np.uint8).transpose(0, 2, 3, 1)


def _checked_input(encodings: ArrayLike, labels: ArrayLike | None) -> tuple[Floats, Labels]:
    rows = np.asarray(encodings)
    if rows.size > MAX_VALUES or (rows.ndim > 1 and len(rows) > MAX_ENCODINGS):
        raise MiLibError(
            f"encodings of shape {rows.shape} are past the limit of {MAX_ENCODINGS:,} encodings "
            f"and {MAX_VALUES:,} values"
        )
    if rows.dtype.kind == "u":
        raise MiLibError(
            f"the encodings are {rows.dtype}, which holds no signs; give the signed values, "
            "not pictures of them"
        )
    rows = checked_rows(rows, "encodings")
    if len(rows) < MIN_ENCODINGS:
        raise MiLibError(f"{len(rows)} encodings are too few: the attack needs {MIN_ENCODINGS}")
    if labels is None:
        return rows, Labels.absent(len(rows))
    if np.shape(labels)[:1] != rows.shape[:1]:
        raise MiLibError(f"there are {len(rows)} encodings but labels of shape {np.shape(labels)}")
    return rows, read_labels(labels)


def _first_assignment(magnitudes: Floats, labels: Labels, epochs: int | None, seed: int) -> Mixing:
    if not smoothness(magnitudes) >= LEAST_SMOOTHNESS:
        raise MiLibError(
            "these are no InstaHide encodings: neighbouring values have unrelated magnitudes, as "
            "in noise. Check that nothing was added after the sign flips. For the Gaussian model, "
            "give --k-pub"
        )
    if padding := crop_padding(magnitudes):
        return assign_over_shifts(magnitudes, labels, padding)
    space = FeatureSpace.fit(similarity_features(magnitudes), seed)
    if labels.given and not label_evidence(space.coordinates, labels, seed) >= LEAST_EVIDENCE:
        raise MiLibError(
            "these are no InstaHide encodings with these labels: those of one class do not look "
            "alike. Check the order of the rows, or leave the labels out"
        )
    return assign_by_features(space, labels, epochs, seed)


def _check_result(fit: Fit, mixing: Mixing, epochs: int | None) -> None:
    if not fit.overall >= LEAST_FIT:
        advice = "Check that these are InstaHide encodings, with each image in at least ten epochs"
        if padding := mixing.augmentation.padding:
            advice = f"The encoder cropped at random from a padding of {padding}. {CROP_ADVICE}"
        raise MiLibError(
            f"nothing was recovered: the fit is {fit.overall:.2f}, below {LEAST_FIT}. {advice}"
        )
    if epochs and fit.overall >= GOOD_FIT and len(mixing.pairs) > 1.15 * epochs * mixing.n:
        raise MiLibError(
            f"the encodings fit no assignment with {epochs} epochs: {mixing.n} images explain all "
            f"{len(mixing.pairs):,} of them. Leave the number of epochs out"
        )
