"""What mixed labels give away, if there are any: each encoding's classes and their weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mi_lib.errors import MiLibError
from mi_lib.instahide.arrays import Flags, Floats, Integers, checked_rows

MAX_SLOTS = 4
EXACT = 0.001
"""The error that even unrounded labels are allowed, so that their precision is finite."""


@dataclass(frozen=True)
class Labels:
    """Evidence on the encodings' private images. With none, all share one class of any weight."""

    table: Floats  # m×classes, over the classes that occur
    class_ids: Integers  # the label column of each of them
    precision: float  # 1 / the variance of an entry; 0 if there are no labels

    @classmethod
    def absent(cls, m: int) -> Labels:
        """Labels that say nothing."""
        return cls(np.ones((m, 1), np.float32), np.zeros(1, np.intp), 0)

    @property
    def given(self) -> bool:
        """Whether there are labels at all."""
        return self.precision > 0

    @cached_property
    def slots(self) -> int:
        """The most classes in one label. A mix has at least this many private images."""
        return int(np.count_nonzero(self.table, axis=1).max())

    @property
    def show_all_slots(self) -> bool:
        """Whether there are classes enough for `slots` to be the number of private images."""
        return self.slots < self.table.shape[1]

    def allowed(self, rows: slice, slots: int, classes: Integers) -> Flags:
        """Which images, of the given classes, can fill each slot: rows×slots×images.

        The slots take a label's classes from the heaviest down. One left over repeats any of them.
        """
        table = self.table[rows]
        ranks = np.argsort(np.argsort(-table, axis=1, kind="stable"), axis=1)
        slot = np.arange(slots)[:, None]
        spare = slot >= np.count_nonzero(table, axis=1)[:, None, None]
        return (((ranks[:, None] == slot) | spare) & (table[:, None] > 0))[..., classes]

    def shared_out(self, classes: Integers, shares: Floats) -> Floats:
        """Each class's weight, split among its slots in proportion to `shares`; both m×slots."""
        together = classes[:, :, None] == classes[:, None]
        totals = np.take_along_axis(self.table, classes, axis=1)
        return totals * shares / ((together * shares[:, None]).sum(axis=2) + 1e-9)

    def slot_counts(self) -> Floats:
        """How many slots each class fills. A spare slot counts toward the heavier classes."""
        spare = self.slots - np.count_nonzero(self.table, axis=1)
        emphasis = self.table**2 / np.maximum((self.table**2).sum(axis=1, keepdims=True), 1e-12)
        return np.count_nonzero(self.table, axis=0) + spare @ emphasis


def read_labels(labels: ArrayLike) -> Labels:
    """Read m×classes labels of the form Σ λ onehot(class), over a mix's private images."""
    table = checked_rows(labels, "labels").astype(np.float32)
    if table.ndim != 2:
        raise MiLibError(f"labels must be encodings × classes; the shape is {table.shape}")
    entries, step = np.count_nonzero(table, axis=1), _rounding_step(table)
    wrong = (table < 0).any(axis=1) | (entries < 1) | (entries > MAX_SLOTS)
    wrong |= table.sum(axis=1) > 1.002 + entries * step / 2
    if wrong.any():
        raise MiLibError(
            f"label {wrong.argmax()} is no mix of two to {MAX_SLOTS} private images: each row "
            "needs a positive weight for each of their classes, with a sum of at most 1, and zeros "
            "elsewhere. The attack also works without labels"
        )
    if (entries == 1).all():
        raise MiLibError(
            "no label mixes two classes, so these are not InstaHide's mixed labels of at least two "
            "classes. Leave them out: the attack also works without labels"
        )
    class_ids = np.flatnonzero(table.any(axis=0))
    return Labels(table[:, class_ids], class_ids, 1 / (EXACT**2 + step**2 / 12))


def _rounding_step(table: Floats) -> float:
    """0.1 or 0.01 if the labels were rounded to that, else 0."""
    steps = (step for step in (0.1, 0.01) if np.allclose(table / step, np.rint(table / step)))
    return next(steps, 0)
