"""The attacker's images, kept apart from the user's own."""

from dataclasses import dataclass

import numpy as np
import skimage.data
from PIL import Image

from mi_lib.auditing.copies import copied, thumbnails
from mi_lib.auditing.reference import Reference
from mi_lib.datasets import ImageSet, bundled_auxiliary
from mi_lib.datasets.image_set import fit_picture
from mi_lib.errors import MiLibError

LEAST, LEAST_OF_DEFAULT = 10, 200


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
    if given is None and left < LEAST_OF_DEFAULT:
        advice = (
            "so crops of scikit-image's sample photographs stand in. Pass --aux for better ones"
        )
        return Auxiliary(sample_crops(), dropped, notes=(f"{note}, {advice}.",))
    if left < LEAST:
        cause = note if dropped else f"{aux.name} has only {left} images"
        raise MiLibError(f"{cause}. The attack needs at least {LEAST} of its own: change --aux.")
    if not dropped:
        return Auxiliary(aux)
    labels = np.intersect1d(aux.labels[shared], aux.labels[~shared])
    names = tuple(aux.class_names[label] for label in labels)
    return Auxiliary(aux.select(~shared), dropped, names, (f"{note}, and were dropped.",))


def sample_crops(count: int = 2000, side: int = 32) -> ImageSet:
    """For models of CIFAR-10, whose own images are the bundled photographs."""
    rng, names = np.random.default_rng(0), ("astronaut", "chelsea", "coffee", "rocket")
    photographs, crops = [getattr(skimage.data, name)() for name in names], []
    for index in range(count):
        photograph, span = photographs[index % len(names)], rng.integers(2 * side, 8 * side)
        top, left = (rng.integers(length - span) for length in photograph.shape[:2])
        crop = Image.fromarray(photograph[top : top + span, left : left + span])
        crops.append(fit_picture(crop, side, side, 3))
    return ImageSet("sample-photographs", np.stack(crops), np.zeros(count, np.int64))
