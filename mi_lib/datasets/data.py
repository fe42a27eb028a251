"""`Data`: a data set as a job's input, which is named here and read only when it is needed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mi_lib.datasets.catalog import CATALOG, Outline, load_named, locate
from mi_lib.datasets.image_set import ImageSet
from mi_lib.datasets.sources import load
from mi_lib.errors import MiLibError


@dataclass(frozen=True)
class Data:
    name: str  # in the catalogue, or else a path: a folder called mnist is "./mnist"
    split: str = "train"
    per_class: int | None = None  # keep only so many images of each class
    classes: tuple[str, ...] = ()  # keep only these, relabelled from 0
    side: int | tuple[int, int] | None = None  # resize to a square, or to a height and width
    # A fixed random 5:1 cut. Unlike official splits, its sides differ in nothing but chance.
    part: Literal["members", "others"] | None = None
    note: str = ""  # for the title, such as "toy"

    @property
    def title(self) -> str:
        """What tables call it: a choice of classes never passes for the whole set."""
        chosen = f" ({self.classes[0]} to {self.classes[-1]})" if self.classes else ""
        return f"{self.note} {self.name}{chosen}".lstrip()

    @property
    def missing(self) -> bool:
        """Whether it has yet to be downloaded, derived or fetched by hand."""
        entry = CATALOG.get(self.name)
        return bool(entry and not entry.generate and locate(self.name, self.split) is None)

    @property
    def downloadable(self) -> bool:
        return self.name in CATALOG and CATALOG[self.name].obtain is not None

    @property
    def outline(self) -> Outline:
        """Its size, which for a missing set is that of the catalogue's training split."""
        if not self.missing:
            images = self.load()
            return Outline(len(images), len(images.class_names), images.input_shape[0])
        count, classes, channels = CATALOG[self.name].outline
        kept = len(self.classes) or classes
        return Outline(kept * min(count // classes, self.per_class or count), kept, channels)

    def load(self) -> ImageSet:
        images = load_named(self.name, self.split) if self.name in CATALOG else self._own()
        if self.part:
            others = np.random.default_rng(0).permutation(len(images)) < len(images) // 6
            images = images.select(others == (self.part == "others"))
        images = images.only_classes(self.classes) if self.classes else images
        images = images if self.per_class is None else images.first_per_class(self.per_class)
        return images.resized(*self._size) if self._size else images

    @property
    def _size(self) -> tuple[int, int] | None:
        return (self.side, self.side) if isinstance(self.side, int) else self.side

    def _own(self) -> ImageSet:
        images = load(self.name, self.split, self._size)
        if self.split == "train":
            return images
        # Other splits are scored by a model of the first, so they must number its classes alike.
        train = load(self.name, "train", self._size).require_labels()
        present = np.unique(images.require_labels().labels)
        if strangers := {images.class_names[k] for k in present} - set(train.class_names):
            raise MiLibError(
                f"The class {min(strangers)!r} is in the {self.split} split of {self.name}, but "
                "not in its training split."
            )
        same = images.class_names == train.class_names[: len(images.class_names)]
        return images if same else images.only_classes(train.class_names)

    @property
    def fingerprint(self) -> str:
        return self.load().fingerprint
