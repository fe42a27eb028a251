"""Users' files: npz archives, folders of pictures, and HGU1 Hangul files."""

import logging
import struct
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mi_lib.datasets.image_set import ImageSet, fit_picture
from mi_lib.errors import MiLibError
from mi_lib.progress import progress

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
PICTURE_SUFFIXES |= {".jpe", ".jp2", ".pbm", ".pgm", ".pnm", ".ppm", ".tga", ".avif"}
# Pillow cannot open these by itself, but they are pictures: an error beats skipping them.
PICTURE_SUFFIXES |= {".heic", ".heif", ".jxl", ".dcm", ".exr"}
MAX_SIDE = 256  # larger pictures are shrunk as they are read
MOST_STRAYS = 3  # such as a cover picture beside the class folders
MAX_BYTES = 16 * 2**30
HGU1_HEADER = b"HGU1    "
HGU1_RECORD = struct.Struct("2s4B")  # EUC-KR code, width, height, type, reserved
HANGUL_SIDE = 48


def visible_files(folder: Path) -> list[Path]:
    """Every file below `folder`, less hidden ones and the debris of macOS archives."""
    found: list[Path] = []
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith(".") and entry.name != "__MACOSX":
            found += visible_files(entry) if entry.is_dir() else [entry]
    return found


def read_npz(path: Path, name: str) -> ImageSet:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise MiLibError(
            f"{path} is cut off, or is not an npz of plain arrays ({error}). Replace it."
        ) from None
    if "images" not in arrays:
        raise MiLibError(f"{path} needs an array named 'images', but holds {sorted(arrays)}.")
    labels = arrays.get("labels", np.zeros(len(arrays["images"]), np.int64))
    try:
        return ImageSet(name, arrays["images"], labels, tuple(arrays.get("class_names", ())))
    except MiLibError as error:
        raise MiLibError(f"{path}: {error}") from None


def read_picture(path: Path) -> Image.Image:
    """An upright 8-bit grey or RGB picture. Transparent parts become white, as a viewer shows."""
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise MiLibError(f"Cannot read the picture {path} ({error}). Mend or remove it.") from None
    if picture.mode == "F":
        raise MiLibError(f"{path} has floating-point pixels of unknown range. Save it as PNG.")
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit values, not scale them
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    return picture.convert("RGB")


def read_folder(folder: Path, name: str, size: tuple[int, int] | None = None) -> ImageSet:
    """Pictures in one folder a class, or loose in `folder` as a single class.

    Folders named by whole numbers get those numbers as labels, so "10" follows "9"; other names
    are sorted. Without `size` (H, W), every picture takes the size of the first.
    """
    files = [file for file in visible_files(folder) if file.suffix.lower() in PICTURE_SUFFIXES]
    if not files:
        raise MiLibError(f"{folder} holds no pictures (PNG, JPEG, BMP, GIF, TIFF or WebP).")
    loose = [file for file in files if file.parent == folder]
    if 0 < len(loose) < len(files):
        if len(loose) > MOST_STRAYS:
            raise MiLibError(
                f"{loose[0]} and {len(loose) - 1} more pictures lie beside the class folders. "
                "Move them into one, or away."
            )
        for stray in loose:
            logging.getLogger("mi_lib").warning(f"Skipped {stray}, which is in no class folder.")
        files, loose = [file for file in files if file not in loose], []
    owners = [name if loose else file.relative_to(folder).parts[0] for file in files]
    labels, class_names = _label([unicodedata.normalize("NFC", owner) for owner in owners])
    if size is None:
        first = read_picture(files[0])
        first.thumbnail((MAX_SIDE, MAX_SIDE))
        size = first.height, first.width
    if len(files) * size[0] * size[1] * 3 > MAX_BYTES:
        raise MiLibError(
            f"The {len(files):,} pictures in {folder} would take over {MAX_BYTES >> 30} GiB at "
            f"{size[0]}×{size[1]}. Use fewer or smaller ones."
        )
    images = np.empty((len(files), *size, 3), np.uint8)
    for row, file in enumerate(progress(files, f"reading {name}")):
        images[row] = fit_picture(read_picture(file), *size, 3)
    grey = all((image == image[..., :1]).all() for image in images)
    return ImageSet(name, images[..., :1].copy() if grey else images, labels, class_names)


def _label(owners: list[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    names, labels = np.unique(owners, return_inverse=True)
    if not all(name.isdecimal() and len(name) <= 5 for name in names):
        return labels, tuple(names)
    numbers = np.array([int(name) for name in names])
    if len(set(numbers)) < len(names):
        raise MiLibError(f"Two of the class folders {names.tolist()} name the same number.")
    return numbers[labels], ()


def read_hgu1(path: Path) -> Iterator[tuple[str, Image.Image]]:
    """Each record's syllable and picture."""
    data = path.read_bytes()
    if not data.startswith(HGU1_HEADER):
        raise MiLibError(f"{path} does not start with 'HGU1'. Unpack or download it again.")
    offset = len(HGU1_HEADER)
    while offset < len(data):
        try:
            code, width, height, pixel_type, _ = HGU1_RECORD.unpack_from(data, offset)
            if pixel_type != 0 or width * height == 0:
                raise ValueError(f"a {width}×{height} record of type {pixel_type}")
            pixels = np.frombuffer(data, np.uint8, width * height, offset + HGU1_RECORD.size)
            syllable = code.decode("euc-kr")
        except (struct.error, ValueError) as error:
            raise MiLibError(
                f"{path} is cut off or damaged at byte {offset} ({error}). Download it again."
            ) from None
        yield syllable, Image.fromarray(pixels.reshape(height, width))
        offset += HGU1_RECORD.size + pixels.size


def hgu1_files(path: Path) -> list[Path]:
    files = visible_files(path) if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() == ".hgu1"]


def read_hangul(path: Path, name: str) -> ImageSet:
    """SERI95's HGU1 files or class folders, turned from dark ink on white to white on black."""
    if files := hgu1_files(path):
        syllables, images = [], []
        for file in progress(files, f"reading {name}"):
            for syllable, picture in read_hgu1(file):
                syllables.append(syllable)
                images.append(fit_picture(picture, HANGUL_SIDE, HANGUL_SIDE, 1))
        if not images:
            raise MiLibError(f"{path} holds no HGU1 records. Download it again.")
        dark = ImageSet(name, np.stack(images), *_label(syllables))
    else:
        dark = read_folder(path, name, (HANGUL_SIDE, HANGUL_SIDE))
    return ImageSet(name, 255 - dark.images, dark.labels, dark.class_names)
