"""What the mixed labels give away: two classes and two weights for every encoding."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Flags, Floats, Integers, checked_rows

MIN_EPOCHS = 5
MAX_IMAGES = 2_500


@dataclass(frozen=True)
class Slots:
    """Each encoding has two slots for private images, the stronger one first."""

    classes: Integers  # m×2, numbered from 0 over the classes that occur
    weights: Floats  # m×2; a label shows only the sum of a same-class pair, split evenly here
    class_ids: Integers  # the label column of each class that occurs

    @property
    def same_class(self) -> Flags:
        """Whether an encoding's two images are of one class."""
        return self.classes[:, 0] == self.classes[:, 1]

    @property
    def counts(self) -> Integers:
        """The slots of each class: 2 × epochs × its number of images."""
        return np.bincount(self.classes.ravel())

    def batches(self, epochs: int, size: int) -> Iterator[tuple[Integers, Integers]]:
        """Rows with like classes, `size` at a time, and the only images that they can hold."""
        image_classes, order = self.image_classes(epochs), np.lexsort(np.sort(self.classes).T)
        for rows in np.split(order, range(size, len(order), size)):
            yield rows, np.flatnonzero(np.isin(image_classes, self.classes[rows]))

    def possible_epochs(self) -> list[int]:
        """Every workable number of epochs that the slot counts allow, largest first."""
        common = int(np.gcd.reduce(self.counts))
        least = max(MIN_EPOCHS, -(-len(self.classes) // MAX_IMAGES))
        return [epochs for epochs in range(common, least - 1, -1) if common % (2 * epochs) == 0]

    def image_classes(self, epochs: int) -> Integers:
        """The class of each private image, in the order that the recovery numbers them."""
        if epochs not in self.possible_epochs():
            raise MiLibError(
                f"the labels fit no assignment with {epochs} epochs, of at least {MIN_EPOCHS} "
                f"epochs and at most {MAX_IMAGES:,} images; they allow {self.possible_epochs()}"
            )
        return np.repeat(np.arange(len(self.counts)), self.counts // (2 * epochs))


def read_slots(labels: ArrayLike) -> Slots:
    """Read m×classes labels of the form λ1 onehot(class a) + λ2 onehot(class b)."""
    table = checked_rows(labels, "labels").astype(np.float32)
    if table.ndim != 2:
        raise MiLibError(f"labels must be encodings × classes; the shape is {table.shape}")
    entries = np.count_nonzero(table, axis=1)
    wrong = (table < 0).any(axis=1) | (entries < 1) | (entries > 2) | (table.sum(axis=1) > 1.002)
    if wrong.any():
        raise MiLibError(
            f"label {wrong.argmax()} is no mix of two private images: each row needs one or two "
            "positive weights that sum to at most 1, and zeros elsewhere"
        )
    if (entries == 1).all():
        raise MiLibError(
            "no label mixes two classes, so the labels give no weights; the attack needs "
            "InstaHide's mixed labels, of at least two classes"
        )
    columns = np.argsort(-table, axis=1)[:, :2]
    weights = np.take_along_axis(table, columns, axis=1)
    columns[entries == 1] = columns[entries == 1, :1]
    weights[entries == 1] = weights[entries == 1, :1] / 2
    class_ids, classes = np.unique(columns, return_inverse=True)
    slots = Slots(classes.reshape(-1, 2), weights, class_ids)
    if not slots.possible_epochs():
        raise MiLibError(
            f"the labels fit no assignment: classes fill {slots.counts[:12].tolist()} slots, but "
            f"each count must be a multiple of 2 × epochs, with at least {MIN_EPOCHS} whole epochs "
            f"and at most {MAX_IMAGES:,} images"
        )
    return slots
