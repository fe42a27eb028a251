"""`Split`: one of the user's sets as the model sees it, labelled by the model's outputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mi_lib.auditing.copies import thumbnail
from mi_lib.auditing.labels import relabelled
from mi_lib.auditing.preprocessing.pipeline import Pipeline
from mi_lib.datasets import ImageSet
from mi_lib.datasets.image_set import as_picture
from mi_lib.datasets.pictures import Picture, Pictures
from mi_lib.datasets.preprocessing import Preprocessing

# Only samples go through the model, so a larger set is kept at twice the evaluator's size.
MOST_BYTES, KEPT_SIDE = 2**30, 64


@dataclass(frozen=True)
class Split:
    images: ImageSet
    # The rows that chose how to read it. The model fits those too well for a fair test.
    spent: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    stored_thumbnails: np.ndarray | None = None  # if the images were cropped or turned since
    reread: Callable[[np.ndarray], ImageSet] | None = None  # if `images` are shrunk
    files: Sequence[Path] = ()  # private: the file of each image, if they came so

    def for_model(self, rows: np.ndarray) -> ImageSet:
        return self.reread(rows) if self.reread else self.images.select(rows)


def read_split(pictures: Pictures, pipeline: Pipeline, spent: np.ndarray) -> Split:
    plain, names = Preprocessing(), pipeline.class_names
    as_stored = not pipeline.transform and vars(plain).items() <= vars(pipeline).items()
    if as_stored and pictures.ready:  # they need only resizing, which can wait until they are used
        return Split(relabelled(pictures.ready, names), spent)
    channels, height, width = pipeline.shape
    scale, prints = KEPT_SIDE / math.sqrt(height * width), []
    shrink = scale < 1 and len(pictures) * channels * height * width > MOST_BYTES

    def exact(picture: Picture) -> np.ndarray:
        return pipeline.pixels(picture, pictures)

    def kept(picture: Picture) -> np.ndarray:
        if not as_stored:
            prints.append(thumbnail(plain.developed(picture, pictures)))
        if not shrink:
            return exact(picture)
        return plain.fitted(as_picture(exact(picture)), round(scale * height), round(scale * width))

    def reread(rows: np.ndarray) -> ImageSet:
        return relabelled(pictures.select(rows).read(exact), names)

    images = relabelled(pictures.read(kept), names)
    stored = np.array(prints) if prints else None
    return Split(images, spent, stored, reread if shrink else None, pictures.files)
