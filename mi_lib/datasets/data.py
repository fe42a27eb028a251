"""`Data`: a data set as a job's input, which is named here and read only when it is needed."""

from dataclasses import dataclass

from mi_lib.datasets.catalog import load
from mi_lib.datasets.image_set import ImageSet


@dataclass(frozen=True)
class Data:
    name: str
    split: str = "train"
    per_class: int | None = None  # keep only so many images of each class
    classes: tuple[str, ...] = ()  # keep only these, relabelled from 0

    @property
    def title(self) -> str:
        """What tables call it: a choice of classes never passes for the whole set."""
        return (
            f"{self.name} ({self.classes[0]} to {self.classes[-1]})" if self.classes else self.name
        )

    def load(self) -> ImageSet:
        images = load(self.name, self.split)
        images = images.only_classes(self.classes) if self.classes else images
        return images if self.per_class is None else images.first_per_class(self.per_class)

    @property
    def fingerprint(self) -> str:
        return self.load().fingerprint
