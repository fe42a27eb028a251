"""The user's real images, and which of them serve for what."""

from dataclasses import dataclass

import numpy as np

from mi_lib.auditing.copies import copied, thumbnails
from mi_lib.auditing.preprocessing.split import Split
from mi_lib.datasets import ImageSet
from mi_lib.errors import MiLibError

LEAST = 4  # images of a class: precision and coverage need three neighbours


@dataclass(frozen=True)
class Reference:
    """Random samples, so that a large data set costs little more than a small one."""

    fitting: ImageSet  # the evaluator learns from these
    held_out: ImageSet  # of the same classes, and unseen by the evaluator
    members: ImageSet | None  # the model was trained on these
    non_members: ImageSet | None  # and not on these
    thumbnails: np.ndarray  # of every image given
    notes: tuple[str, ...]


def divide(train: Split | None, test: Split | None, seed: int) -> Reference:
    """At least one of the two is given."""
    rng, notes, given = np.random.default_rng(seed), [], [s for s in (train, test) if s]
    prints, main = [thumbnails(split.images) for split in given], given[0].images
    stored = [split.stored_thumbnails for split in given if split.stored_thumbnails is not None]
    main_rows = _by_class(main, np.arange(len(main)), rng)
    fitting_size, sample_size = (
        int(np.clip(total // len(main_rows), least, 1000))
        for total, least in [(20_000, 50), (2_000, 10)]
    )

    def sample(split: Split, rows: dict[int, np.ndarray]) -> ImageSet | None:
        fair = [part[~np.isin(part, split.spent)][:sample_size] for part in rows.values()]
        return split.for_model(np.concatenate(fair)) if any(map(len, fair)) else None

    first = sample(given[0], main_rows)
    members, non_members = (first, None) if train else (None, first)
    if train and test:
        test_rows = _by_class(test.images, np.arange(len(test.images)), rng)
        rows = np.concatenate([part[: 2 * sample_size] for part in test_rows.values()])
        shared = copied(prints[1][rows], prints[0])
        non_members = sample(test, _by_class(test.images, rows[~shared], rng))
        if shared.any():
            notes.append(
                f"{shared.sum():,} of the {len(rows):,} test images sampled are copies of training "
                "images, or nearly so, and were left out."
            )

    fitting, held_out, borrowed = {}, {}, 0
    for label, rows in main_rows.items():
        unseen = (
            non_members.images[non_members.labels == label]
            if train and non_members
            else main.images[:0]
        )
        if not len(unseen):
            spare, rows = np.split(rows, [min(sample_size, -(-len(rows) // 5))])
            spare = spare[~copied(prints[0][spare], prints[0][rows])] if len(rows) else spare
            unseen, borrowed = main.images[spare], borrowed + 1
        if len(rows) >= LEAST and len(unseen):
            fitting[label], held_out[label] = main.images[rows[:fitting_size]], unseen
    if len(fitting) < 2:
        raise MiLibError(
            f"An evaluator needs at least two classes of {LEAST + 1} different images each, but "
            f"{main.name} has {len(fitting)}. Give one folder a class, or an npz with labels."
        )
    if borrowed:
        notes.append(
            f"For {borrowed} of {len(main_rows)} classes there is no separate test set, so up to a "
            "fifth of their images was held out from the evaluator."
        )
    return Reference(
        _joined(fitting, main), _joined(held_out, main), members, non_members,
        np.concatenate([*prints, *stored]), tuple(notes),
    )  # fmt: skip


def _by_class(
    images: ImageSet, rows: np.ndarray, rng: np.random.Generator
) -> dict[int, np.ndarray]:
    rows = rng.permutation(rows)
    labels = images.labels[rows]
    return {int(label): rows[labels == label] for label in np.unique(labels)}


def _joined(parts: dict[int, np.ndarray], like: ImageSet) -> ImageSet:
    """At the size of `like`, since the training and test images may be stored differently."""
    channels, height, width = like.input_shape
    sets = [ImageSet("", part, np.full(len(part), label)) for label, part in parts.items()]
    images = np.concatenate([part.resized(height, width, channels).images for part in sets])
    labels = np.concatenate([part.labels for part in sets])
    return ImageSet(like.name, images, labels, like.class_names)
