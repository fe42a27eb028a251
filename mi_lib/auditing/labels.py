"""Matching the classes of a user's images to the model's outputs."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from mi_lib.datasets import ImageSet
from mi_lib.errors import MiLibError

ADVICE = "List the name of each output, in order, with --class-names (class_names in Python)."


def output_names(
    sets: Sequence[ImageSet], outputs: int, given: Sequence[str] | None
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
    if named := [images.class_names for images in sets if not _numbered(images)]:
        together = tuple(sorted(set().union(*named)))
        for names in (*named, together):
            if len(set(names)) == len(names) == outputs:
                return names
        count = len(together)
    else:
        numbers = sorted({int(label) for images in sets for label in np.unique(images.labels)})
        if not numbers or numbers[-1] < outputs:
            return tuple(map(str, range(outputs)))
        if len(numbers) == outputs:  # counted from 1, or identifiers
            return tuple(map(str, numbers))
        count = len(numbers)
    raise MiLibError(f"The images have {count} classes, but the model {outputs} outputs. {ADVICE}")


def relabelled(images: ImageSet, names: tuple[str, ...]) -> ImageSet:
    """The same images, each labelled with the output that stands for its class."""
    output = {_key(name): index for index, name in enumerate(names)}
    if _numbered(images) and not all(str(label) in output for label in np.unique(images.labels)):
        output = {str(index): index for index in range(len(names))}  # bare labels are outputs
    labels = np.array([output.get(_key(name), -1) for name in images.class_names])[images.labels]
    if labels.min() < 0:
        stranger = images.class_names[images.labels[labels.argmin()]]
        raise MiLibError(
            f"The class {stranger!r} of {images.name} is none of the model's {len(names)} outputs. "
            f"{ADVICE}"
        )
    return ImageSet(images.name, images.images, labels, names)


def _numbered(images: ImageSet) -> bool:
    return all(name == str(label) for label, name in enumerate(images.class_names))


def _key(name: str) -> str:
    if name.isdecimal():
        return name.lstrip("0") or "0"
    return " ".join(unicodedata.normalize("NFC", name).split())  # any kind of space is a space
