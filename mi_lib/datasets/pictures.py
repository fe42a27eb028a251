"""`Pictures`: a set whose labels are known, and whose pixels are read only when asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile

from mi_lib.datasets.depth import Levels
from mi_lib.datasets.image_set import ImageSet
from mi_lib.errors import MiLibError
from mi_lib.progress import progress

MAX_BYTES = 16 * 2**30


class Picture(NamedTuple):
    """One picture as it is stored."""

    opened: Image.Image  # as `Image.open` gives it
    deep: np.ndarray | None = None  # its values, if they have more than 8 bits


@dataclass(frozen=True, eq=False)
class Pictures:
    name: str
    labels: np.ndarray
    class_names: tuple[str, ...]
    open: Callable[[int], Picture]
    labelled: bool = True
    # Asked for only when a deep picture turns up, since it takes a pass over the files.
    levels: Callable[[], Levels | None] = lambda: None
    ready: ImageSet | None = None  # the same pictures, if they are in memory as 8-bit arrays
    files: Sequence[Path] = ()  # if each is one

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def of(cls, images: ImageSet) -> Pictures:
        def open_row(row: int) -> Picture:
            return Picture(images.picture(row))

        parts = images.name, images.labels, images.class_names, open_row, images.labelled
        return cls(*parts, ready=images)

    def select(self, rows: np.ndarray) -> Pictures:
        if self.ready:
            return replace(Pictures.of(self.ready.select(rows)), labels=self.labels[rows])
        return replace(
            self, labels=self.labels[rows], open=lambda row: self.open(int(rows[row])),
            files=[self.files[row] for row in rows] if self.files else (),
        )  # fmt: skip

    def read(self, render: Callable[[Picture], np.ndarray]) -> ImageSet:
        """Every picture as `render` gives it: uint8 H×W×C. The set is grey if they all are."""
        images = None
        for row in progress(range(len(self)), f"reading {self.name}"):
            pixels = render(self.open(row))
            if (pixels == pixels[..., :1]).all():
                pixels = pixels[..., :1]
            if images is None or images.shape[-1] < pixels.shape[-1]:
                grey, images = images, self._allocated(pixels.shape)
                if grey is not None:
                    images[:row] = grey[:row]
            images[row] = pixels
        assert images is not None
        return ImageSet(self.name, images, self.labels, self.class_names, self.labelled)

    def _allocated(self, shape: tuple[int, ...]) -> np.ndarray:
        size = len(self) * int(np.prod(shape))
        try:
            if size <= MAX_BYTES:
                return np.empty((len(self), *shape), np.uint8)
            limit = f"the limit is {MAX_BYTES >> 30} GiB"
        except MemoryError:
            limit = "this machine has not that much free"
        raise MiLibError(
            f"The {len(self):,} pictures of {self.name} would take {size / 2**30:.1f} GiB at "
            f"{shape[0]}×{shape[1]}, and {limit}. Use fewer or smaller ones."
        )


def open_picture(path: Path) -> Picture:
    with _opened(path) as opened:
        deep = _deep_pixels(opened, path)
        opened.load()
    if opened.mode == "F":
        raise MiLibError(f"{path} has floating-point pixels of unknown range. Save it as PNG.")
    return Picture(opened, deep)


def deep_pixels(path: Path) -> np.ndarray | None:
    """A file's values if they have more than 8 bits. Other files are not decoded."""
    with _opened(path) as opened:
        return _deep_pixels(opened, path)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with path.open("rb") as file:
            yield Image.open(file)
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        raise MiLibError(f"Cannot read the picture {path} ({error}). Mend or remove it.") from None


def _deep_pixels(opened: Image.Image, path: Path) -> np.ndarray | None:
    if opened.mode.startswith("I"):
        return np.asarray(opened)
    # Of deep colour, Pillow keeps only the high byte.
    if opened.format not in ("PNG", "TIFF") or "RGB;16" not in str(getattr(opened, "tile", "")):
        return None
    if opened.format == "TIFF":
        from skimage.io import imread

        return imread(path)
    with Image.open(path) as again:  # read in the other byte order, it gives the low byte
        again.tile = [ImageFile._Tile(*tile[:3], "RGB;16L") for tile in again.tile]
        return np.asarray(opened).astype(np.uint16) << 8 | np.asarray(again)
