"""A torch `Dataset` as `Pictures`."""

from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset

from mi_lib.auditing.preprocessing.augmentation import RandomnessError, same_pixels, steadied
from mi_lib.auditing.preprocessing.normalisation import Normalisation
from mi_lib.auditing.preprocessing.split import MOST_BYTES
from mi_lib.auditing.preprocessing.user_transform import (
    Output,
    channels_last,
    output_of,
    probed_scale,
)
from mi_lib.datasets import ImageSet
from mi_lib.datasets.image_set import as_picture
from mi_lib.datasets.pictures import Picture, Pictures
from mi_lib.errors import MiLibError
from mi_lib.progress import progress

SCALE_SAMPLE, REPEATED, PROBE_SIZE = 256, 16, (256, 256)
IMAGE_KEYS, LABEL_KEYS = ("pixel_values", "image", "img"), ("label", "labels", "target")


def open_dataset(
    dataset: Any, name: str, stated: Normalisation | None, like: Output | None
) -> tuple[Pictures, Output | None, list[str]]:
    """Its pictures, how any tensors that it gives relate to them, and its random steps."""
    dataset = dataset.dataset if isinstance(dataset, DataLoader) else dataset
    indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not indexed or isinstance(dataset, IterableDataset | np.ndarray) or not len(dataset):
        raise MiLibError(
            f"Give {name} as a name, a path, an ImageSet, or a Dataset with a length and "
            f"(image, label) items, not as this {type(dataset).__name__}."
        )
    dataset, steadies = steadied(dataset) if hasattr(dataset, "__dict__") else (dataset, [])

    def image(row: int) -> Any:
        return _item(dataset, row, name)[0]

    rows = np.random.default_rng(0).permutation(len(dataset))[:SCALE_SAMPLE].tolist()
    if not all(same_pixels(image(row), image(row)) for row in rows[:REPEATED]):
        raise RandomnessError(f"The Dataset of {name}")
    output = None
    if not isinstance(image(0), Image.Image):
        sample = np.concatenate([_flat(channels_last(image(row))) for row in rows], axis=1)
        mode = "L" if sample.shape[-1] == 1 else "RGB"
        probed = probed_scale(
            lambda plain: channels_last(steadies[0](plain.convert(mode))), PROBE_SIZE
        )
        output = output_of(sample, probed, stated, like)

    # Labels take a pass over the items. Keeping their pixels saves another, as far as they fit.
    labels, arrays, size = np.zeros(len(dataset), np.int64), [], 0
    for row in progress(range(len(dataset)), f"reading {name}"):
        found, labels[row] = _item(dataset, row, name)
        if output and size < MOST_BYTES:
            arrays.append(output.pixels(channels_last(found)))
            size += arrays[-1].nbytes

    def open_row(row: int) -> Picture:
        if row < len(arrays):
            return Picture(as_picture(arrays[row]))
        return Picture(
            as_picture(output.pixels(channels_last(image(row)))) if output else image(row)
        )

    named = ImageSet(name, np.zeros((len(labels), 1, 1), np.uint8), labels, _classes(dataset))
    left_out = [step for steady in steadies for step in steady.left_out]
    return Pictures(name, named.labels, named.class_names, open_row), output, left_out


def _flat(values: np.ndarray) -> np.ndarray:
    """As one row of pixels, so that images of any size can be joined."""
    return values.reshape(1, -1, 1, values.shape[-1])


def _item(dataset: Any, row: int, name: str) -> tuple[Any, int]:
    item = dataset[row]
    if hasattr(item, "keys"):
        item = [
            item[k] for keys in (IMAGE_KEYS, LABEL_KEYS) for k in [k for k in keys if k in item][:1]
        ]
    label = np.ravel(item[1]) if isinstance(item, tuple | list) and len(item) > 1 else np.array([])
    if label.size != 1 or label.dtype.kind not in "iufb" or label[0] % 1:
        raise MiLibError(
            f"Item {row} of {name} needs an image and one whole-number label, as (image, label)."
        )
    return item[0], int(label[0])


def _classes(dataset: Any) -> tuple[str, ...]:
    """Its own names, unless its labels have been changed since they were given."""
    if isinstance(dataset, Subset):
        return _classes(dataset.dataset)
    changed = getattr(dataset, "target_transform", None)
    return () if changed else tuple(getattr(dataset, "classes", ()))
