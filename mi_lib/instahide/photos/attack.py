"""The whole attack on real images, from encodings and labels to photographs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mi_lib.datasets import ImageSet, load
from mi_lib.datasets.sources import NAMED
from mi_lib.errors import MiLibError, require_count
from mi_lib.instahide.arrays import Floats, Integers, blocks, checked_rows, root_mean_square
from mi_lib.instahide.photos.clustering import choose_epochs, class_samples, cluster_slots
from mi_lib.instahide.photos.fit import (
    GOOD_FIT,
    LEAST_EVIDENCE,
    LEAST_FIT,
    Fit,
    held_out_fit,
    label_evidence,
)
from mi_lib.instahide.photos.flow import assign_by_features
from mi_lib.instahide.photos.labels import Slots, read_slots
from mi_lib.instahide.photos.layout import Layout, read_layout
from mi_lib.instahide.photos.mixing import PUBLIC_SHARE, Mixing
from mi_lib.instahide.photos.polarity import SURE_LOG_ODDS, resembles_prior, upright_log_odds
from mi_lib.instahide.photos.prior import PIXEL_VARIANCE, Prior
from mi_lib.instahide.photos.refinement import fit_images, polish, reassign, signed_encodings
from mi_lib.instahide.photos.signs import signed_images
from mi_lib.instahide.photos.similarity import FeatureSpace, similarity_features
from mi_lib.progress import progress

DEFAULT_PRIOR = f"{NAMED}cifar10-2k"
PRIOR_IMAGES = 2_000
PRIOR_VALUES = 50_000_000
MAX_ENCODINGS = 125_000
MAX_VALUES = 800_000_000
ROUNDS = 3


@dataclass(frozen=True)
class ImageRecovery:
    """Estimates of the private images, and the evidence for them."""

    images: Floats  # n rows in the encodings' own layout and scale
    classes: Integers  # n, each image's label column
    pairs: Integers  # m×2, the images in each encoding
    epochs: int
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
    labels: ArrayLike,
    *,
    epochs: int | None = None,
    prior: str | Path | ImageSet = DEFAULT_PRIOR,
    seed: int = 0,
) -> ImageRecovery:
    """Recover the private images behind InstaHide encodings that mix two of them each.

    Args:
        encodings: m images, grey or colour, channels first or last or flat, at any scale.
        labels: m×classes mixed labels.
        epochs: How often the private set was encoded. Chosen by fit if not given.
        prior: Images of the same kind, none of them private. Only their statistics are used.
        seed: For the clustering.

    Raises:
        MiLibError: If the input is malformed, or the result does not fit the encodings.
    """
    rows, slots = _checked_input(encodings, labels)
    if epochs is not None:
        require_count("epochs", epochs)
        slots.image_classes(epochs)
    layout = read_layout(rows)
    statistics = load_prior(prior, layout.shape)
    magnitudes, scale = scaled_magnitudes(layout.to_planes(rows), slots)

    mixing, epochs = _first_assignment(magnitudes, slots, epochs, seed)
    images = signed_images(magnitudes, mixing)
    if upright_log_odds(images, mixing, statistics) < 0:
        images = -images
    images, mixing, fit = refine(magnitudes, images, mixing, statistics, slots, epochs)
    if not fit.overall >= LEAST_FIT:
        raise MiLibError(
            f"nothing was recovered: the fit is {fit.overall:.2f}, below {LEAST_FIT}. Check that "
            f"these are InstaHide encodings of {epochs} epochs, without augmentation"
        )
    log_odds = upright_log_odds(images, mixing, statistics)
    upright = -images[:-1] if log_odds < 0 else images[:-1]
    return ImageRecovery(
        images=layout.to_stored(upright * np.float32(scale)),
        classes=slots.class_ids[slots.image_classes(epochs)],
        pairs=mixing.pairs,
        epochs=epochs,
        fit=fit.overall,
        image_fits=fit.images,
        upright_log_odds=abs(log_odds) if resembles_prior(upright, statistics) else 0.0,
        layout=layout,
    )


def load_prior(source: str | Path | ImageSet, shape: tuple[int, int, int]) -> Prior:
    """Measure a prior for C×H×W images on an even sample of a data set."""
    channels, height, width = shape
    found = load(source)
    count = min(len(found), PRIOR_IMAGES, max(100, PRIOR_VALUES // (channels * height * width)))
    sample = found.select(np.linspace(0, len(found) - 1, count).astype(int))
    return Prior.measure(sample.resized(height, width, channels).images)


def scaled_magnitudes(encodings: Floats, slots: Slots) -> tuple[Floats, float]:
    """|encodings| / scale, as if the images had the prior's variance; and that scale."""
    public_weight = 1 - slots.weights.sum(axis=1)
    mixed_variance = np.square(slots.weights).sum(axis=1) + PUBLIC_SHARE * public_weight**2
    scale = root_mean_square(encodings) / float(np.sqrt(PIXEL_VARIANCE * mixed_variance.mean()))
    if scale == 0:
        raise MiLibError("the encodings are all zero")
    magnitudes = np.empty(encodings.shape, np.float32)
    for block in blocks(len(encodings), encodings[0].size):
        magnitudes[block] = np.abs(encodings[block] / np.float64(scale))
    return magnitudes, scale


def refine(
    magnitudes: Floats, images: Floats, mixing: Mixing, prior: Prior, slots: Slots, epochs: int
) -> tuple[Floats, Mixing, Fit]:
    """Improve signs, assignment and images in turn, then polish. Also returns the fit."""
    signed = None
    for _ in progress(range(ROUNDS), "Refining"):
        signed = signed_encodings(magnitudes, images, mixing, prior, signed)
        mixing = reassign(signed, images, mixing, prior, slots, epochs)
        images = fit_images(signed, images, mixing, prior)
    signed = signed_encodings(magnitudes, images, mixing, prior, signed, faint=0)
    images = fit_images(signed, images, mixing, prior)
    return polish(signed, images, mixing, prior), mixing, held_out_fit(signed, images, mixing)


def to_pictures(images: Floats) -> NDArray[np.uint8]:
    """N×C×H×W images as uint8 N×H×W×C, with each channel stretched over the whole set."""
    low, high = np.quantile(images, [0.003, 0.997], axis=(0, 2, 3), keepdims=True)
    stretched = np.clip((images - low) / np.maximum(high - low, 1e-30), 0, 1)
    return np.rint(255 * stretched).astype(np.uint8).transpose(0, 2, 3, 1)


def _checked_input(encodings: ArrayLike, labels: ArrayLike) -> tuple[Floats, Slots]:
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
    if np.shape(labels)[:1] != rows.shape[:1]:
        raise MiLibError(f"there are {len(rows)} encodings but labels of shape {np.shape(labels)}")
    return rows, read_slots(labels)


def _first_assignment(
    magnitudes: Floats, slots: Slots, epochs: int | None, seed: int
) -> tuple[Mixing, int]:
    space = FeatureSpace.fit(similarity_features(magnitudes), seed)
    if not label_evidence(space.coordinates, slots, seed) >= LEAST_EVIDENCE:
        raise MiLibError(
            "these are no InstaHide encodings with these labels: those of one class do not look "
            "alike. Check the order of the rows, and that nothing was added after the sign flips"
        )
    samples = class_samples(space, slots)
    epochs = epochs or choose_epochs(samples, slots, seed)
    clustered = cluster_slots(samples, slots, epochs, seed)
    return assign_by_features(space, slots, clustered, epochs), epochs
