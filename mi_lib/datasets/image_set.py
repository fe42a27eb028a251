"""`ImageSet`: labelled images, uint8 N×H×W×C at rest."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mi_lib.datasets.layout import numbered
from mi_lib.errors import MiLibError
from mi_lib.files import atomic_path

MAX_CLASSES = 1_000_000  # larger labels can only be identifiers


def to_uint8(images: Any, value_range: tuple[float, float] | None = None) -> np.ndarray:
    """Checked uint8 N×H×W×C images. Other types need their range, which is never guessed."""
    images = np.asarray(images)
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or images.size == 0:
        raise MiLibError(
            f"Images must be N×H×W, N×H×W×1 or N×H×W×3 and not empty, but the shape is "
            f"{images.shape}. For N×C×H×W, pass images.transpose(0, 2, 3, 1)."
        )
    if images.dtype == np.uint8 and value_range is None:
        return images
    least, most = float(images.min()), float(images.max())
    if value_range is None:
        raise MiLibError(
            f"Images must be uint8 in [0, 255], but these are {images.dtype} in [{least:.3g}, "
            f"{most:.3g}]. Convert them with mi_lib.datasets.to_uint8(images, (low, high))."
        )
    low, high = value_range
    slack = (high - low) / 510
    if not low - slack < least <= most < high + slack:
        raise MiLibError(f"Images span [{least:.3g}, {most:.3g}], outside [{low}, {high}].")
    return np.rint((images.astype(np.float32) - low) * (255 / (high - low))).astype(np.uint8)


def as_picture(pixels: np.ndarray) -> Image.Image:
    """From uint8 H×W×C."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def fit_picture(picture: Image.Image, height: int, width: int, channels: int) -> np.ndarray:
    """One picture as uint8 H×W×C, by the antialiased bilinear resize that is our default."""
    picture = picture.convert("L" if channels == 1 else "RGB")
    resized = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(height, width, channels)


def as_text(name: object) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def missing_labels(name: str) -> MiLibError:
    return MiLibError(
        f"{name} has no labels, which are needed here. Give one folder a class, a CSV file of path "
        "and label, or an npz with an array named 'labels'."
    )


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    name: str
    images: np.ndarray
    labels: np.ndarray  # int64, from 0
    class_names: tuple[str, ...] = ()  # by default "0", "1", ...
    labelled: bool = True  # False if the source had no labels, so that all are 0

    def __post_init__(self) -> None:
        images, labels = to_uint8(self.images), np.asarray(self.labels).reshape(-1)
        if len(labels) != len(images) or labels.dtype.kind not in "iu" or labels.min() < 0:
            raise MiLibError(
                f"{self.name} needs one integer label from 0 for each of its {len(images)} "
                f"images, but has {len(labels)} of type {labels.dtype}."
            )
        names = tuple(map(as_text, self.class_names))
        if not names and labels.max() >= MAX_CLASSES:
            labels, names = numbered(labels)
        names = names or tuple(map(str, range(int(labels.max()) + 1)))
        if labels.max() >= len(names):
            raise MiLibError(f"{self.name} has label {labels.max()} but {len(names)} class names.")
        object.__setattr__(self, "images", images)
        object.__setattr__(self, "labels", labels.astype(np.int64))
        object.__setattr__(self, "class_names", names)

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        size = "×".join(map(str, self.images.shape[1:]))
        return f"<{self.name}: {len(self):,} images of {size}, {len(self.class_names)} classes>"

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """C, H, W, as a model sees one image."""
        _, height, width, channels = self.images.shape
        return channels, height, width

    @property
    def fingerprint(self) -> str:
        """A hash of the content, remembered only if the content cannot change."""
        mutable = self.images.flags.writeable or self.labels.flags.writeable
        return self._digest() if mutable else self._remembered_digest

    @cached_property
    def _remembered_digest(self) -> str:
        return self._digest()

    def _digest(self) -> str:
        digest = hashlib.sha256(repr((self.images.shape, self.class_names)).encode())
        digest.update(np.ascontiguousarray(self.images).data)
        digest.update(np.ascontiguousarray(self.labels).data)
        return digest.hexdigest()[:24]

    @cached_property
    def background(self) -> int | None:
        """The grey level of the background if these are drawings, None if they are photographs."""
        sample = self.images[:: max(1, len(self) // 500)]
        level = int(np.bincount(sample.ravel()).argmax())
        return level if np.mean(np.abs(sample.astype(np.int16) - level) <= 16) > 0.45 else None

    @property
    def background_level(self) -> float | None:
        """`background` on the [-1, 1] scale of computation."""
        return None if self.background is None else self.background / 127.5 - 1

    def load(self) -> ImageSet:
        """Itself, so that a job takes images in memory where it takes a named `Data`."""
        return self

    def require_labels(self) -> ImageSet:
        """Itself, for whoever trains on its labels or scores against them."""
        if not self.labelled:
            raise missing_labels(self.name)
        return self

    def locked(self) -> ImageSet:
        """Itself, made read-only, so that every caller can share one copy."""
        self.images.flags.writeable = self.labels.flags.writeable = False
        return self

    def picture(self, row: int) -> Image.Image:
        return as_picture(self.images[row])

    def select(self, index: np.ndarray | slice) -> ImageSet:
        return replace(self, images=self.images[index], labels=self.labels[index])

    def first_per_class(self, count: int, skip: int = 0) -> ImageSet:
        """Up to `count` images of each class, after its first `skip`, in their present order."""
        rows = [np.flatnonzero(self.labels == label) for label in np.unique(self.labels)]
        return self.select(np.sort(np.concatenate([row[skip : skip + count] for row in rows])))

    def only_classes(self, names: Sequence[str]) -> ImageSet:
        """The named classes, relabelled from 0 in the order given."""
        self.require_labels()
        position = {name: label for label, name in enumerate(names)}
        labels = np.array([position.get(name, -1) for name in self.class_names])[self.labels]
        return ImageSet(self.name, self.images[labels >= 0], labels[labels >= 0], tuple(names))

    def resized(self, height: int, width: int, channels: int | None = None) -> ImageSet:
        shape = (height, width, channels or self.images.shape[-1])
        if shape == self.images.shape[1:]:
            return self
        images = np.empty((len(self), *shape), np.uint8)
        for row in range(len(self)):
            images[row] = fit_picture(self.picture(row), *shape)
        return replace(self, images=images)

    def save(self, path: str | Path) -> None:
        """Write the cache format: an npz of `images`, `labels` and `class_names`."""
        labels: dict[str, Any] = {"labels": self.labels, "class_names": self.class_names}
        with atomic_path(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, images=self.images, **labels if self.labelled else {})
