"""How a folder is laid out: its files, its splits, and the labels that its names give."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mi_lib.errors import MiLibError

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
PICTURE_SUFFIXES |= {".jpe", ".jp2", ".pbm", ".pgm", ".pnm", ".ppm", ".tga", ".avif"}
# Pillow cannot open these by itself, but they are pictures: an error beats skipping them.
PICTURE_SUFFIXES |= {".heic", ".heif", ".jxl", ".dcm", ".exr"}
MANIFEST_SUFFIXES = {".csv", ".tsv", ".txt"}
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "eval", "evaluation", "dev", "holdout"], "val"),
}
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?=set|data|[^a-z]|$)")


def visible_entries(folder: Path) -> list[Path]:
    """Less hidden ones and the debris of macOS archives."""
    return [e for e in sorted(folder.iterdir()) if e.name[0] != "." and e.name != "__MACOSX"]


def visible_files(path: Path) -> list[Path]:
    """Every file at or below `path`."""
    if not path.is_dir():
        return [path]
    return [file for entry in visible_entries(path) for file in visible_files(entry)]


def stamp(files: Sequence[Path]) -> int:
    """A number that changes when any of the files does."""
    stats = [(file, file.stat()) for file in files]
    return hash(tuple((file, stat.st_size, stat.st_ctime_ns) for file, stat in stats))


def is_picture(name: str | Path) -> bool:
    return Path(name).suffix.lower() in PICTURE_SUFFIXES


def splits_of(folder: Path) -> dict[str, Path]:
    """Its "train", "test" and "val", as far as it has them; nothing if it is not in splits."""
    entries = visible_entries(folder) if folder.is_dir() else []
    folders = [entry for entry in entries if entry.is_dir()]
    by_folder = _partners({entry.name: entry for entry in folders})
    # Beside "car" and "ship", a folder named "train" is a class.
    if len(by_folder) == 1 < len(folders):
        by_folder = {}
    by_npz, by_manifest = (
        _partners({entry.stem: entry for entry in entries if entry.suffix.lower() in suffixes})
        for suffixes in ({".npz"}, {".csv", ".tsv"})
    )
    # A manifest counts where there are no class folders to give the labels.
    classes = visible_entries(by_folder["train"]) if by_folder else folders
    unsorted = not any(map(Path.is_dir, classes)) or (not by_folder and len(folders) == 1)
    return (by_manifest if unsorted else {}) or by_folder or by_npz


def _partners(entries: dict[str, Path]) -> dict[str, Path]:
    """Entries whose names differ only in a split's word, such as seg_train and seg_test."""
    groups: dict[str, dict[str, Path]] = {}
    for name, entry in entries.items():
        if word := _SPLIT_WORD.search(name.lower()):
            group = groups.setdefault(_SPLIT_WORD.sub("", name.lower()), {})
            group.setdefault(SPLIT_WORDS[word[1]], entry)
    for rest, group in sorted(groups.items()):
        if "train" in group and (len(group) > 1 or not rest):
            return group
    return {}


def resolve_split(split: str, present: Sequence[str], source: Path) -> str:
    """Which of `present` is meant. Validation images are the test split if there is no other."""
    wanted = SPLIT_WORDS.get(split.lower(), split)
    for name in (wanted, "val") if wanted == "test" else (wanted,):
        if name in present:
            return name
    raise MiLibError(f"{source} has no split {split!r}, only: {', '.join(present)}.")


def split_within(path: Path, split: str) -> Path:
    """The split if `path` is laid out in splits, else `path` itself."""
    splits = splits_of(path)
    if not splits:
        return path
    if split not in SPLIT_WORDS:
        splits |= {entry.stem: entry for entry in visible_entries(path) if entry.stem == split}
    return splits[resolve_split(split, list(splits), path)]


def with_sibling_splits(path: Path) -> list[Path]:
    """All splits of the set if `path` is one of them, else only `path`."""
    named_so = _SPLIT_WORD.search(path.name.lower())
    siblings = list(splits_of(path.parent).values()) if named_so else []
    return siblings if path in siblings else [path]


def labelled_by(owners: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Labels and class names from each image's class. Whole numbers are the labels themselves."""
    composed = [unicodedata.normalize("NFC", owner) for owner in owners]
    names, labels = np.unique(composed, return_inverse=True)
    if not all(name.isdecimal() and len(name) <= 18 for name in names):
        return labels, tuple(names.tolist())
    numbers = np.array([int(name) for name in names])
    if len(set(numbers)) < len(names):
        raise MiLibError(f"Two of the classes {names.tolist()} name the same number.")
    return numbered(numbers[labels])


def numbered(labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Labels and class names. Large and sparse numbers are identifiers, so they become names."""
    numbers, ranks = np.unique(labels, return_inverse=True)
    if numbers[-1] < max(1000, 10 * len(numbers)):
        return labels, tuple(map(str, range(int(numbers[-1]) + 1)))
    return ranks, tuple(map(str, numbers))
