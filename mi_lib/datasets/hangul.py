"""SERI95's handwritten Hangul, from HGU1 files or class folders."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from mi_lib.datasets.image_set import ImageSet, fit_picture
from mi_lib.datasets.layout import labelled_by, visible_files
from mi_lib.datasets.readers import open_path, read_plainly
from mi_lib.errors import MiLibError
from mi_lib.progress import progress

HGU1_HEADER = b"HGU1    "
HGU1_RECORD = struct.Struct("2s2B2x")  # EUC-KR code, width, height, two reserved bytes
HALVES = ("SERI_Train", "SERI_Test")  # upstream's 9:1 cut, of which the attacker has both
HANGUL_SIDE = 48


def read_hgu1(path: Path) -> Iterator[tuple[str, Image.Image]]:
    """Each record's syllable and picture."""
    data = path.read_bytes()
    if not data.startswith(HGU1_HEADER):
        raise MiLibError(f"{path} does not start with 'HGU1'. Unpack or download it again.")
    offset = len(HGU1_HEADER)
    while offset < len(data):
        try:
            code, width, height = HGU1_RECORD.unpack_from(data, offset)
            if width * height == 0:
                raise ValueError(f"a {width}×{height} record")
            pixels = np.frombuffer(data, np.uint8, width * height, offset + HGU1_RECORD.size)
            syllable = code.decode("euc-kr")
        except (struct.error, ValueError) as error:
            raise MiLibError(
                f"{path} is cut off or damaged at byte {offset} ({error}). Download it again."
            ) from None
        yield syllable, Image.fromarray(pixels.reshape(height, width))
        offset += HGU1_RECORD.size + pixels.size


def hgu1_files(path: Path) -> list[Path]:
    return [file for file in visible_files(path) if file.suffix.lower() == ".hgu1"]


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
        dark = ImageSet(name, np.stack(images), *labelled_by(syllables))
    else:
        dark = _read_folders(path, name)
    return ImageSet(name, 255 - dark.images, dark.labels, dark.class_names)


def _read_folders(path: Path, name: str) -> ImageSet:
    halves = [path / half for half in HALVES if (path / half).is_dir()]
    if not halves and any(path.glob("*.zip")) and not any(path.glob("*/*.*")):
        raise MiLibError(f"{path} holds zip archives. Unpack them there: 7-Zip joins split ones.")
    size = HANGUL_SIDE, HANGUL_SIDE
    parts = [read_plainly(open_path(folder, name), size) for folder in halves or [path]]
    if len(parts) == 1:
        return parts[0]
    syllables = [part.class_names[label] for part in parts for label in part.labels]
    return ImageSet(name, np.concatenate([part.images for part in parts]), *labelled_by(syllables))
