"""Users' files as `Pictures`: npz archives, folders of pictures, and CSV manifests."""

import logging
import zipfile
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from mi_lib.datasets import layout
from mi_lib.datasets.depth import Levels, levels_of
from mi_lib.datasets.image_set import ImageSet, as_text
from mi_lib.datasets.manifest import entries_of_split, read_manifest
from mi_lib.datasets.pictures import Picture, Pictures, deep_pixels, open_picture
from mi_lib.datasets.preprocessing import Preprocessing
from mi_lib.errors import MiLibError

MAX_SIDE = 256  # larger pictures are shrunk as they are read
MOST_STRAYS = 3  # such as a cover picture beside the class folders
LABEL_KEYS = ("labels", "label", "targets", "target", "y")


def open_path(path: Path, name: str, split: str = "train") -> Pictures:
    """One file or folder. `split` matters only to a manifest with a column of splits."""
    levels = cache(partial(_levels_of_whole_set, path))
    if _is_npz(path):
        return _open_npz(path, name, levels)
    files, owners = _list_folder(path) if path.is_dir() else _list_manifest(path, split)
    labels, names = layout.labelled_by(owners or [name] * len(files))
    return Pictures(
        name, labels, names, lambda row: open_picture(files[row]), bool(owners), levels, files=files
    )


def read_plainly(pictures: Pictures, size: tuple[int, int] | None = None) -> ImageSet:
    """As a viewer shows them, at `size` (H, W) or that of the first. Arrays stay as they are."""
    if pictures.ready:
        return pictures.ready
    plain = Preprocessing()
    if size is None:
        first = plain.developed(pictures.open(0), pictures).copy()
        first.thumbnail((MAX_SIDE, MAX_SIDE))
        size = first.height, first.width
    return pictures.read(lambda picture: plain.fitted(plain.developed(picture, pictures), *size))


def files_of(path: Path) -> list[Path]:
    """Every file that the set at `path` is read from."""
    listed = [] if path.is_dir() or _is_npz(path) else read_manifest(path)
    return [*layout.visible_files(path), *(entry.file for entry in listed)]


def _is_npz(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in layout.MANIFEST_SUFFIXES


def _levels_of_whole_set(path: Path) -> Levels | None:
    """Over all splits, so that a darker one is not brightened."""
    parts = layout.with_sibling_splits(path)
    if _is_npz(path):
        return levels_of(_deep_array(_arrays(part)["images"]) for part in parts)
    files = (file for part in parts for file in files_of(part) if layout.is_picture(file))
    return levels_of(map(deep_pixels, files))


def _list_folder(folder: Path) -> tuple[list[Path], list[str]]:
    """The pictures, and the class folder of each, unless they all lie loose."""
    files = [file for file in layout.visible_files(folder) if layout.is_picture(file)]
    if not files:
        raise MiLibError(f"{folder} holds no pictures (PNG, JPEG, BMP, GIF, TIFF or WebP).")
    loose = [file for file in files if file.parent == folder]
    if len(loose) == len(files):
        return files, []
    if len(loose) > MOST_STRAYS:
        raise MiLibError(
            f"{loose[0]} and {len(loose) - 1} more pictures lie beside the class folders. "
            "Move them into one, or away."
        )
    for stray in loose:
        logging.getLogger("mi_lib").warning(f"Skipped {stray}, which is in no class folder.")
    files = [file for file in files if file not in loose]
    return files, [file.relative_to(folder).parts[0] for file in files]


def _list_manifest(manifest: Path, split: str) -> tuple[list[Path], list[str]]:
    entries = read_manifest(manifest)
    if len({entry.split for entry in entries}) > 1:
        entries = entries_of_split(entries, split, manifest)
    return [entry.file for entry in entries], [entry.label for entry in entries if entry.label]


def _arrays(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise MiLibError(f"{path} is a workbook. Save its sheet of path and label as 'CSV UTF-8'.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise MiLibError(
            f"{path} is cut off, or is not an npz of plain arrays ({error}). Replace it."
        ) from None
    except MemoryError:
        raise MiLibError(f"{path} does not fit in memory. Use fewer or smaller images.") from None
    if "images" not in arrays:
        raise MiLibError(f"{path} needs an array named 'images', but holds {sorted(arrays)}.")
    return arrays


def _deep_array(images: np.ndarray) -> np.ndarray | None:
    return images if images.dtype.kind in "iu" and images.dtype.itemsize == 2 else None


def _open_npz(path: Path, name: str, levels: Callable[[], Levels | None]) -> Pictures:
    arrays = _arrays(path)
    images, names = arrays["images"], tuple(arrays.get("class_names", ()))
    key = next((key for key in LABEL_KEYS if key in arrays), None)
    labels = arrays[key].reshape(-1) if key else np.zeros(images.shape[:1], np.int64)
    deep = _deep_array(images)
    try:
        if labels.dtype.kind in "SU":
            labels, names = _named_labels(labels, names)
        elif not names and labels.dtype.kind in "iu" and labels.size and labels.min() >= 0:
            labels, names = layout.numbered(labels)
        # Deep pixels have their shape checked on a stand-in that takes no memory.
        shallow = images if deep is None else np.broadcast_to(np.uint8(0), deep.shape)
        checked = ImageSet(name, shallow, labels, names, labelled=key is not None)
    except MiLibError as error:
        raise MiLibError(f"{path}: {error}") from None
    if deep is None:
        return Pictures.of(checked)

    def open_row(row: int) -> Picture:
        pixels = deep[row].reshape(deep.shape[1:3]) if checked.input_shape[0] == 1 else deep[row]
        # As Pillow opens a file of them: whole if grey, and only the high byte if colour.
        opened = pixels.astype(np.int32) if pixels.ndim == 2 else (pixels >> 8).astype(np.uint8)
        return Picture(Image.fromarray(opened), pixels)

    return Pictures(name, checked.labels, checked.class_names, open_row, checked.labelled, levels)


def _named_labels(
    labels: np.ndarray, order: tuple[object, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Labels that are names, numbered in `order` if that lists them all."""
    owners, position = list(map(as_text, labels)), {as_text(n): k for k, n in enumerate(order)}
    if position.keys() >= set(owners):
        return np.array([position[owner] for owner in owners]), tuple(position)
    return layout.labelled_by(owners)
