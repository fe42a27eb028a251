"""The attacker's images, kept apart from the user's own."""

from dataclasses import dataclass

import numpy as np

from mi_lib.auditing.copies import copied, thumbnails
from mi_lib.auditing.reference import Reference
from mi_lib.datasets import ImageSet, bundled_auxiliary
from mi_lib.errors import MiLibError

LEAST = 10


@dataclass(frozen=True)
class Auxiliary:
    images: ImageSet
    dropped: int = 0
    shared_classes: tuple[str, ...] = ()  # those that lost images, and still have some
    notes: tuple[str, ...] = ()


def choose_auxiliary(
    given: ImageSet | None, channels: int, reference: Reference | None, kind: str | None = None
) -> Auxiliary:
    """`given` or the bundled set of `kind`, less every image that is also in the user's data."""
    aux = given or bundled_auxiliary(channels, kind=kind).load()
    shared = (
        copied(thumbnails(aux), reference.thumbnails) if reference else np.zeros(len(aux), bool)
    )
    dropped, left = int(shared.sum()), int((~shared).sum())
    note = f"{dropped:,} of the {len(aux):,} images of {aux.name} are also in your data"
    if left < LEAST:
        cause = note if dropped else f"{aux.name} has only {left} images"
        raise MiLibError(f"{cause}. The attack needs at least {LEAST} of its own: change --aux.")
    if not dropped:
        return Auxiliary(aux)
    labels = np.intersect1d(aux.labels[shared], aux.labels[~shared])
    names = tuple(aux.class_names[label] for label in labels)
    return Auxiliary(aux.select(~shared), dropped, names, (f"{note}, and were dropped.",))
