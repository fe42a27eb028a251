"""Matching the classes of a user's images to the model's outputs."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mi_lib.datasets import ImageSet
from mi_lib.datasets.pictures import Pictures
from mi_lib.errors import MiLibError

Labelled = ImageSet | Pictures
ADVICE = "List the name of each output, in order, with --class-names (class_names in Python)."


def output_names(
    sets: Sequence[Labelled], outputs: int, given: Sequence[str] | None
) -> tuple[str, ...]:
    """The name of each of the model's outputs: as given, or as the images' own classes imply."""
    if given is not None:
        names = tuple(map(str, given))
        if isinstance(given, str) or not len(names) == len(set(map(_key, names))) == outputs:
            raise MiLibError(
                f"The model has {outputs} outputs, so it needs a list of {outputs} different class "
                f"names, but got {len(names)}, of which {len(set(map(_key, names)))} differ."
            )
        return names
    if named := [images.class_names for images in sets if not _bare(images)]:
        together = tuple(sorted(set().union(*named)))
        for names in (*named, together):
            if len(set(names)) == len(names) == outputs:
                return names
        if all(name.isdecimal() and int(name) < outputs for name in together):
            return tuple(map(str, range(outputs)))
        count = len(together)
    else:
        numbers = sorted({int(label) for images in sets for label in np.unique(images.labels)})
        if not numbers or numbers[-1] < outputs:
            return tuple(map(str, range(outputs)))
        if len(numbers) == outputs:  # counted from 1, or identifiers
            return tuple(map(str, numbers))
        count = len(numbers)
    raise MiLibError(f"The images have {count} classes, but the model {outputs} outputs. {ADVICE}")


def possible_orders(
    sets: Sequence[Labelled], outputs: int, given: Sequence[str] | None
) -> list[tuple[str, ...]]:
    """`output_names`, and for numbers also `ImageFolder`'s order, where 10 comes before 2."""
    names = output_names(sets, outputs, given)
    numbers = given is None and all(map(str.isdecimal, names))
    return list(dict.fromkeys([names, *([tuple(sorted(names))] if numbers else [])]))


def output_labels(images: Labelled, names: tuple[str, ...]) -> np.ndarray:
    """For each image, the output that stands for its class."""
    output = _outputs(names)
    present, rows = np.unique(images.labels, return_inverse=True)
    if _bare(images) and not all(str(label) in output for label in present):
        output = {str(index): index for index in range(len(names))}  # bare labels are outputs
    for label in present:
        if _key(images.class_names[label]) not in output:
            raise MiLibError(
                f"The class {images.class_names[label]!r} of {images.name} is none of the model's "
                f"{len(names)} outputs. {ADVICE}"
            )
    return np.array([output[_key(images.class_names[label])] for label in present])[rows]


def relabelled(images: ImageSet, names: tuple[str, ...]) -> ImageSet:
    return ImageSet(images.name, images.images, output_labels(images, names), names)


@lru_cache(maxsize=4)
def _outputs(names: tuple[str, ...]) -> dict[str, int]:
    return {_key(name): index for index, name in enumerate(names)}


def _bare(images: Labelled) -> bool:
    return all(name == str(label) for label, name in enumerate(images.class_names))


def _key(name: str) -> str:
    if name.isdecimal():
        return name.lstrip("0") or "0"
    return " ".join(unicodedata.normalize("NFC", name).split())  # any kind of space is a space
