"""The named data sets, and `load`, which takes a name or a path."""

import os
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from mi_lib.datasets import downloads, readers
from mi_lib.datasets.image_set import ImageSet
from mi_lib.errors import MiLibError
from mi_lib.files import cache_folder

BUNDLED = Path(__file__).parent / "bundled"
OTHER_SPLITS = {"test", "val", "valid", "validation"}
# The CIFAR-100 classes that Patch-MI drops for being close to CIFAR-10's (its Figure 6).
CIFAR10_LOOKALIKES = {
    "aquarium_fish", "bus", "dolphin", "lawn_mower", "leopard", "pickup_truck", "ray", "rocket",
    "shark", "streetcar", "tractor", "train", "whale",
}  # fmt: skip
MNIST_ARCHIVES = tuple(
    f"MNIST/raw/{split}-{part}-ubyte.gz"
    for split in ("train", "t10k")
    for part in ("images-idx3", "labels-idx1")
)


class Outline(NamedTuple):
    """Enough about a training split to plan work on it before it is downloaded."""

    images: int
    classes: int
    channels: int


@dataclass(frozen=True)
class Entry:
    about: str
    outline: Outline
    obtain: Callable[[], downloads.Splits] | None = None
    splits: tuple[str, ...] = ("train", "test")


def _official(name: str, fetch: downloads.Fetch, *archives: str) -> Callable[[], downloads.Splits]:
    return partial(downloads.download, name, fetch, archives)


def _letters_a_to_l() -> downloads.Splits:
    letters = load("emnist-letters", "test").only_classes(string.ascii_uppercase[:12])
    return {"train": letters.first_per_class(650), "test": letters.first_per_class(150, skip=650)}


CATALOG = {
    "mnist-12k": Entry(
        "Bundled: 10,000 + 2,000 digits of MNIST (LeCun, Cortes and Burges)", Outline(10_000, 10, 1)
    ),
    "cifar10-2k": Entry(
        "Bundled: 1,500 + 500 photographs of CIFAR-10 (Krizhevsky, 2009)", Outline(1500, 10, 3)
    ),
    "hangul-fonts": Entry(
        "Bundled: Hangul rendered in four Nanum faces", Outline(5000, 1250, 1), splits=("train",)
    ),
    "mnist": Entry(
        "LeCun, Cortes and Burges",
        Outline(60_000, 10, 1),
        _official("mnist", downloads.fetch_mnist, *MNIST_ARCHIVES),
    ),
    "emnist-letters": Entry(
        "Cohen et al., 2017",
        Outline(124_800, 26, 1),
        _official("emnist-letters", downloads.fetch_emnist_letters, "EMNIST/raw/gzip.zip"),
    ),
    "emnist-letters-a-l": Entry(
        "A to L of EMNIST-letters' test split", Outline(7800, 12, 1), _letters_a_to_l
    ),
    "cifar10": Entry(
        "Krizhevsky, 2009",
        Outline(50_000, 10, 3),
        _official("cifar10", downloads.fetch_cifar10, "cifar-10-python.tar.gz"),
    ),
    "cifar100": Entry(
        "Krizhevsky, 2009, less 13 classes that resemble CIFAR-10's",
        Outline(43_500, 87, 3),
        _official("cifar100", downloads.fetch_cifar100, "cifar-100-python.tar.gz"),
    ),
    "cifar100-20k": Entry(
        "200 training images of each class of cifar100",
        Outline(17_400, 87, 3),
        lambda: {"train": load("cifar100").first_per_class(200)},
        splits=("train",),
    ),
    "omniglot": Entry(
        "Lake et al., 2015, less the Latin alphabet",
        Outline(31_940, 1597, 1),
        _official(
            "omniglot",
            downloads.fetch_omniglot,
            "omniglot-py/images_background.zip",
            "omniglot-py/images_evaluation.zip",
        ),
        splits=("train",),
    ),
    "seri95": Entry(
        "Handwritten Hangul (Kim and Xie, 2015), from github.com/callee2006/HangulDB",
        Outline(520_000, 520, 1),
        splits=("train",),
    ),
}


def locate(name: str, split: str = "train") -> Path | None:
    """Where a named set lies: in the package, a folder of MI_LIB_DATA, or the cache."""
    extra = os.environ.get("MI_LIB_DATA", "").split(os.pathsep)
    for root in [
        BUNDLED,
        *(Path(folder).expanduser() for folder in extra if folder),
        cache_folder(),
    ]:
        if (root / name / f"{split}.npz").exists():
            return root / name / f"{split}.npz"
        if name == "seri95" and (root / name).is_dir():
            return root / name
    return None


def load(
    source: str | Path | ImageSet, split: str = "train", folder_size: tuple[int, int] | None = None
) -> ImageSet:
    """A named set (downloaded if need be), an npz, HGU1 files, or a folder of pictures.

    A folder's pictures are read at `folder_size` (H, W), or else at the size of the first.
    """
    if isinstance(source, ImageSet):
        return source
    if not isinstance(source, str | Path):
        raise MiLibError(
            f"Give a data set's name, a path or an ImageSet, not a {type(source).__name__}."
        )
    if isinstance(source, str) and source in CATALOG:
        name, path = source, _find_or_obtain(source, split)
    else:
        path = Path(source).expanduser()
        if not source or not path.exists():
            raise MiLibError(
                f"{str(source)!r} is neither a file, a folder nor one of: {', '.join(CATALOG)}."
            )
        name, path = path.resolve().stem, _split_within(path, split)
    files = readers.visible_files(path) if path.is_dir() else [path]
    stats = [(file, file.stat()) for file in files]
    stamps = hash(tuple((file, stat.st_size, stat.st_ctime_ns) for file, stat in stats))
    return _read(path.resolve(), name, folder_size if path.is_dir() else None, stamps)


def _split_within(path: Path, split: str) -> Path:
    """SPLIT.npz or SPLIT/ if `path` is laid out in splits, else `path` itself."""
    folders = {entry.name for entry in path.glob("[!._]*") if entry.is_dir()}
    # Beside "car" and "ship", a folder named "train" is a class.
    in_folders = folders == {"train"} or ("train" in folders and folders & OTHER_SPLITS)
    if not in_folders and not (path / "train.npz").exists():
        return path
    found = path / (split if in_folders else f"{split}.npz")
    if not found.exists():
        raise MiLibError(f"{path} has no split {split!r}: {found.name} is missing from it.")
    return found


def _find_or_obtain(name: str, split: str) -> Path:
    entry = CATALOG[name]
    if split not in entry.splits:
        raise MiLibError(f"{name} has no split {split!r}, only: {', '.join(entry.splits)}.")
    if path := locate(name, split):
        return path
    if entry.obtain is None:
        raise MiLibError(
            f"{name} is missing. {entry.about}: put its files in {cache_folder() / name}, "
            f"or in {name}/ under a folder that MI_LIB_DATA names."
        )
    for part, images in entry.obtain().items():
        images.save(cache_folder() / name / f"{part}.npz")
    return cache_folder() / name / f"{split}.npz"


@lru_cache(maxsize=8)
def _read(path: Path, name: str, size: tuple[int, int] | None, _file_stamps: int) -> ImageSet:
    if readers.hgu1_files(path) or (name == "seri95" and path.is_dir()):
        found = readers.read_hangul(path, name)
    elif path.is_dir():
        found = readers.read_folder(path, name, size)
    else:
        found = readers.read_npz(path, name)
    if name in ("cifar100", "cifar100-20k"):
        found = found.only_classes([c for c in found.class_names if c not in CIFAR10_LOOKALIKES])
    # Every caller shares this copy.
    found.images.flags.writeable = found.labels.flags.writeable = False
    return found
