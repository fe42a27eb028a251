"""How many private images there are: drop what explains little, and merge what is seen twice."""

from dataclasses import replace

import numpy as np

from mi_lib.instahide.arrays import Flags, Floats, Integers, unit_rows
from mi_lib.instahide.augmentation import Augmentation
from mi_lib.instahide.photos.labels import Labels
from mi_lib.instahide.photos.mixing import Mixing, flat
from mi_lib.instahide.photos.prior import Prior

MAX_IMAGES = 2_500
SAME_DETAIL = 0.25
MIRRORED_SHARE = 0.3
CROWD_USE, LEAST_USE, FULL_USE = 0.15, 0.3, 0.48
REAL_SLOT = 0.45
"""A slot that holds an image has at least this share of the weight of the next heavier one."""


def typical_use(use: Floats) -> float:
    """That of a well found image, however many little-used candidates there are."""
    falling = -np.sort(-use)
    return float(falling[np.searchsorted(np.cumsum(falling), 0.25 * use.sum())])


def worth_keeping(use: Floats, classes: Integers, labels: Labels, epochs: int | None) -> Flags:
    """The images that are used about as much as most, and the best others of a short class.

    All images are in equally many mixes, so the labels give the classes' relative sizes, and the
    number of epochs a lower bound on them.
    """
    order, typical = np.argsort(-use), typical_use(use)
    keep, surely = use >= LEAST_USE * typical, use >= FULL_USE * typical
    # A crowd of little-used images is a small public pool, whose images recur too.
    if (
        np.count_nonzero(use >= CROWD_USE * typical) > 1.4 * np.count_nonzero(surely)
        and not labels.given
    ):
        keep = surely
    mixes = labels.slot_counts() / labels.slots
    kept = np.bincount(classes[keep], minlength=len(mixes))
    each = epochs or np.median(mixes[kept > 0] / kept[kept > 0])
    for label, size in enumerate(np.maximum(np.rint(mixes / each).astype(int), 1)):
        keep[order[classes[order] == label][:size]] = True
    return keep


def filled_slots(mixing: Mixing) -> int:
    """The number of private images in a mix: further slots only pick up noise."""
    heavy = np.quantile(-np.sort(-mixing.weights), 0.9, axis=0)
    return 2 + int(np.cumprod(heavy[2:] > REAL_SLOT * heavy[1:-1]).sum())


def merged(images: Floats, mixing: Mixing, prior: Prior) -> tuple[Floats, Mixing]:
    """Make one image of those that are the same, or each other's mirror images if many are."""
    detail = prior.whiten(images[:-1] - images[:-1].mean(axis=0))
    rows, mirrored_rows = unit_rows(flat(detail)), unit_rows(flat(detail[..., ::-1]))
    rivals = (mixing.classes[:, None] == mixing.classes) & ~np.eye(mixing.n, dtype=bool)
    same, mirrored = rivals * abs(rows @ rows.T), rivals * abs(rows @ mirrored_rows.T)
    twins = mirrored.max(axis=1) > np.maximum(same.max(axis=1) + 0.1, SAME_DETAIL)
    mirror = mixing.augmentation.mirror or twins.mean() > MIRRORED_SHARE
    likeness = np.maximum(same, mirrored) if mirror else same

    usage = mixing.usage
    # Two real images can look alike, but then each is in its full share of the encodings.
    full_share = np.median(usage) * (1 + (mirror != mixing.augmentation.mirror))
    into = representatives(
        (likeness > SAME_DETAIL) & (usage[:, None] + usage < 1.6 * full_share), usage
    )
    turned = mirror & (mirrored > same)[np.arange(mixing.n), into]
    augmentation = Augmentation(bool(mirror), mixing.augmentation.padding)
    count = len(augmentation.poses)
    poses = (mixing.poses + turned[mixing.pairs] * count // 2) % count
    joined = replace(mixing, poses=poses, augmentation=augmentation).merging(into)
    return images[np.r_[into == np.arange(mixing.n), True]], joined


def representatives(alike: Flags, use: Floats) -> Integers:
    """For each item, the most used of those that it is like, or itself."""
    into = np.full(len(use), -1)
    for item in np.argsort(-use):
        if into[item] < 0:
            into[(into < 0) & alike[item]] = into[item] = item
    return into
