"""What only a user's own request brings out: which training images are nearest, or most exposed."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mi_lib.auditing.base_weights import Base, BaseSource, find_base
from mi_lib.auditing.judges import shrunk
from mi_lib.auditing.records import HEADLINE, MOST_A_SIDE, attacked
from mi_lib.auditing.setup import Setup
from mi_lib.datasets import ImageSet
from mi_lib.errors import MiLibError
from mi_lib.metrics.prdc import nearest

SHOWN_RECORDS = 60
NO_TEST_IMAGES = (
    "Testing or showing records needs --train and other --test images, and not --only classes."
)


@dataclass(frozen=True, eq=False, repr=False)
class ExposedRecords:
    """Private. Every training image, most exposed first."""

    rows: np.ndarray  # in the training set
    names: list[str]  # of the files, or else the rows
    scores: np.ndarray  # the calibrated attack's log-odds of membership
    false_positives: np.ndarray  # the share of test images that score as high
    images: ImageSet  # of the first few


def most_exposed(setup: Setup, base: Base | BaseSource | None = None) -> ExposedRecords:
    """It attacks the whole training set, a part at a time, where the verdict takes a sample."""
    train, reference = setup.inputs.splits.get("train"), setup.reference
    if not (train and reference and reference.non_members):
        raise MiLibError(NO_TEST_IMAGES)
    base = find_base(setup.model, base)
    rng, count = np.random.default_rng(setup.seed), len(train.images)
    others = reference.non_members.select(rng.permutation(len(reference.non_members))[:MOST_A_SIDE])
    scores, false_positives = np.zeros((2, count))
    for rows in np.array_split(rng.permutation(count), math.ceil(count / MOST_A_SIDE)):
        roc = attacked(setup, base, train.for_model(rows), others, (HEADLINE,))[0][HEADLINE.name]
        scores[rows], rivals = roc.scores[roc.is_member], np.sort(roc.scores[~roc.is_member])
        false_positives[rows] = 1 - np.searchsorted(rivals, scores[rows]) / len(rivals)
    order = np.argsort(-scores, kind="stable")
    names = [f"image {row}" for row in order]
    if train.files:
        root = os.path.commonpath([file.absolute().parent for file in train.files])
        names = [str(Path(train.files[int(row)]).absolute().relative_to(root)) for row in order]
    shown = train.for_model(order[:SHOWN_RECORDS])
    return ExposedRecords(order, names, scores[order], false_positives[order], shown)


def nearest_images(drawn: ImageSet, setup: Setup) -> np.ndarray:
    """For each reconstruction, the training image nearest in pixels, at the model's size."""
    train, shape = setup.inputs.splits["train"].images, setup.target.input_shape
    points, pool = (
        shrunk(images, shape).images.reshape(len(images), -1).astype(np.float32) - 128
        for images in (drawn, train)
    )
    return train.select(nearest(points, pool)[0]).resized(*shape[1:], shape[0]).images
