"""A first assignment when the encoder cropped: templates are matched in every pose.

Edge features move with the image. So one encoding is a rough template for its heaviest image, and
the mean of its best matches, each moved back into place, is a better one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Flags, Floats, Integers, blocks, unit_rows
from mi_lib.instahide.augmentation import Augmentation
from mi_lib.instahide.photos.counting import MIRRORED_SHARE
from mi_lib.instahide.photos.labels import Labels
from mi_lib.instahide.photos.mixing import Mixing, flat, per_image
from mi_lib.instahide.photos.padding import offset_evidence
from mi_lib.instahide.photos.prior import local_mean
from mi_lib.instahide.photos.similarity import edge_features
from mi_lib.instahide.photos.templates import VISIBLE_SLOTS, with_first_weights

GROWTH = (3, 8, 20, 50, 1000)
"""At most how many encodings make up a template, round by round."""
SIGNIFICANT = 5  # standard deviations; the best of the wrong poses reaches 3 or 4
LEAST_MEMBERS = 6
VISIBLE_WEIGHT = 0.1
PATIENCE = 8
MAX_CROPPED_VALUES = 100_000_000
MAX_VIEW_VALUES = 300_000_000
CROP_ADVICE = "Undoing that takes more epochs than usual, and labels help"


class Matches(NamedTuple):
    """The encodings that show one image, best first."""

    rows: Integers
    poses: Integers
    scores: Floats  # in standard deviations

    def select(self, which: Integers) -> Matches:
        return Matches(self.rows[which], self.poses[which], self.scores[which])


def assign_over_shifts(magnitudes: Floats, labels: Labels, padding: int) -> Mixing:
    """Grow templates class by class, and give each encoding those that it matches best."""
    augmentation = Augmentation(True, padding)
    _check_size("the encodings", magnitudes.size, MAX_CROPPED_VALUES)
    features, lines = _shifting_features(magnitudes, padding), offset_evidence(magnitudes, padding)
    images, classes = [], []
    for label, weights in enumerate(labels.table.T):
        rows = np.flatnonzero(weights > VISIBLE_WEIGHT)
        # A strong line means a heavy image too, which is all there is to go by without labels.
        rows = rows[np.lexsort([-lines[rows].max(axis=2).sum(axis=1), -weights[rows]])]
        heavy = labels.table[rows].argmax(axis=1) == label
        for found in _distinct_images(features[rows], lines[rows], heavy, augmentation):
            images.append(found._replace(rows=rows[found.rows]))
            classes.append(label)
            values = len(images) * len(augmentation.poses) * magnitudes[0].size
            _check_size(f"{len(images):,} images in every pose", values, MAX_VIEW_VALUES)
    if len(images) < 2:
        raise MiLibError(
            "nothing was recovered: too few encodings look alike. The encoder cropped at random "
            f"from a padding of {padding}. {CROP_ADVICE}"
        )

    scores = np.zeros((len(features), len(images)), np.float32)
    poses = np.zeros(scores.shape, np.intp)
    for image, found in enumerate(images):
        poses[found.rows, image], scores[found.rows, image] = found.poses, found.scores
    pairs = np.argsort(-scores, axis=1)[:, : labels.slots if labels.given else VISIBLE_SLOTS]
    scores, poses = np.take_along_axis(scores, pairs, 1), np.take_along_axis(poses, pairs, 1)
    mirrored = augmentation.poses[poses, 0]
    if np.average(mirrored, weights=scores) < MIRRORED_SHARE:  # only symmetric images matched so
        augmentation = Augmentation(False, padding)
        poses, scores = poses * (1 - mirrored), scores * (mirrored == 0)
    return with_first_weights(Mixing(pairs, scores, np.array(classes), augmentation, poses), labels)


def _check_size(what: str, values: int, limit: int) -> None:
    if values > limit:
        raise MiLibError(
            f"the encoder cropped at random, and {what} have {values:,} values: past the limit "
            f"of {limit:,} for random crops"
        )


def _shifting_features(magnitudes: Floats, padding: int) -> Floats:
    """Unit edge features, m×3×H×W, without the padding's lines and with less of what is broad."""
    height, width = magnitudes.shape[2:]
    features = np.empty((len(magnitudes), 3, height - 1, width - 1), np.float32)
    border = np.r_[:padding, -padding:0]
    for block in blocks(len(features), features[0].size):
        edges = edge_features(magnitudes[block]).reshape(-1, *features.shape[1:])
        edges[:, :, border] -= edges[:, :, border].mean(axis=3, keepdims=True)
        edges[..., border] -= edges[..., border].mean(axis=2, keepdims=True)
        broad = local_mean(edges.reshape(-1, 1, height - 1, width - 1)).reshape(edges.shape)
        features[block] = edges - 0.5 * broad
    features -= features.mean(axis=0)
    return unit_rows(flat(features)).reshape(features.shape)


def _distinct_images(
    features: Floats, lines: Floats, heavy: Flags, augmentation: Augmentation
) -> Iterator[Matches]:
    """Grow a template from each encoding that none explains yet, until nothing new comes.

    Its best matches must be `heavy` in this class, or it has drifted to an image of another.
    """
    shown = np.zeros((0, len(features)), bool)
    failures = 0
    for seed in np.flatnonzero(heavy).tolist():
        if shown[:, seed].any():
            continue
        found = _grown(features, lines, seed, augmentation)
        best = found.rows[:10]
        new = (shown[:, best].mean(axis=1) < 0.5).all() and heavy[best].mean() > 0.5
        if new and len(found.rows) >= LEAST_MEMBERS:
            shown, failures = np.vstack([shown, np.isin(range(len(features)), found.rows)]), 0
            yield found
        elif (failures := failures + 1) > PATIENCE + len(shown) // 2:
            return


def _grown(features: Floats, lines: Floats, seed: int, augmentation: Augmentation) -> Matches:
    found = Matches(np.array([seed]), np.array([augmentation.upright]), np.ones(1, np.float32))
    for most in GROWTH:
        # The first encodings are the likeliest to match, and a young template finds no others.
        pool = features if most > 20 else features[: max(len(features) // 2, found.rows.max() + 1)]
        found = _matches(pool, _centred(found, lines, augmentation), augmentation)
        significant = np.count_nonzero(found.scores > SIGNIFICANT)
        found = found.select(np.arange(np.clip(significant, GROWTH[0], most)))
        if most > GROWTH[0] and significant < GROWTH[0]:
            break
    return found


def _matches(features: Floats, members: Matches, augmentation: Augmentation) -> Matches:
    """Every encoding's best pose for the members' template. A member's own part is left out."""
    own = np.arange(len(members.rows))
    aligned = _posed(features[members.rows], own, augmentation.undone(members.poses), augmentation)
    aligned = flat(aligned)
    template = (members.scores @ aligned).reshape(1, *features.shape[1:])
    views = _posed(template, own[:1], np.arange(len(augmentation.poses)), augmentation)
    products = flat(features) @ unit_rows(flat(views)).T
    noise = 1.48 * np.median(np.abs(products[:200])) + 1e-9
    poses, scores = products.argmax(axis=1), products.max(axis=1)
    others = unit_rows(flat(template) - members.scores[:, None] * aligned)
    poses[members.rows] = members.poses
    scores[members.rows] = np.einsum("ij,ij->i", aligned, others)
    if len(own) == 1:  # a seed has no others to match, and counts as much as its best match
        scores[members.rows] = scores.max()
    return Matches(np.arange(len(scores)), poses, scores / noise).select(np.argsort(-scores))


def _centred(found: Matches, lines: Floats, augmentation: Augmentation) -> Matches:
    """Move the template to where its members' poses best explain their padding's lines."""
    mirrored, *offsets = augmentation.poses[found.poses].T
    reach = 2 * augmentation.padding
    moves = np.arange(-augmentation.padding, augmentation.padding + 1)[:, None]
    for axis, direction in enumerate([1, 1 - 2 * mirrored]):
        moved = offsets[axis] + moves * direction
        inside = moved.clip(0, reach)
        evidence = np.where(moved == inside, lines[found.rows, axis, inside], -2)
        offsets[axis] = inside[(evidence @ found.scores).argmax()]
    return found._replace(poses=augmentation.numbers(mirrored, *offsets))


def _posed(
    features: Floats, images: Integers, poses: Integers, augmentation: Augmentation
) -> Floats:
    """`Augmentation.views` of edge features, whose diagonal one changes sign in a mirror."""
    views = augmentation.views(augmentation.padded(features, 0), images, poses)
    views[:, 1:2] *= per_image(1 - 2 * augmentation.poses[poses, 0])
    return views
