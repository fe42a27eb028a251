"""The named data sets."""

import os
import string
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from mi_lib.datasets import downloads, hangul, photo_downloads, readers
from mi_lib.datasets.dead_leaves import dead_leaves
from mi_lib.datasets.image_set import ImageSet
from mi_lib.datasets.layout import stamp, visible_files
from mi_lib.errors import MiLibError, choose
from mi_lib.files import cache_folder

BUNDLED = Path(__file__).parent / "bundled"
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
    change: Callable[[ImageSet], ImageSet] | None = None  # applied to what is stored
    stored_as: str | None = None  # the set whose files it shares
    generate: Callable[[], ImageSet] | None = None  # in a moment, so it is never stored


def _official(name: str, fetch: downloads.Fetch, *archives: str) -> Callable[[], downloads.Splits]:
    return partial(downloads.download, name, fetch, archives)


def _archived(name: str, fetch: downloads.Fetch) -> Callable[[], downloads.Splits]:
    return _official(name, fetch, photo_downloads.archive_name(name))


def _letters_a_to_l() -> downloads.Splits:
    letters = load_named("emnist-letters", "test").only_classes(string.ascii_uppercase[:12])
    return {"train": letters.first_per_class(650), "test": letters.first_per_class(150, skip=650)}


def _without_lookalikes(images: ImageSet) -> ImageSet:
    return images.only_classes([c for c in images.class_names if c not in CIFAR10_LOOKALIKES])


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
    "orl-faces-small": Entry("Bundled: orl-faces shrunk to 48×40", Outline(280, 40, 1)),
    "cifar10-2k-grey": Entry(
        "Bundled: cifar10-2k in grey",
        Outline(1500, 10, 1),
        change=lambda photographs: photographs.resized(32, 32, 1),
        stored_as="cifar10-2k",
    ),
    "hangul-fonts-on-white": Entry(
        "Bundled: hangul-fonts in black on white",
        Outline(5000, 1250, 1),
        splits=("train",),
        change=lambda drawings: replace(drawings, images=255 - drawings.images),
        stored_as="hangul-fonts",
    ),
    "dead-leaves": Entry(
        "Generated: overlapping shapes, with the edges and colours of photographs",
        Outline(2400, 1, 3),
        splits=("train",),
        generate=dead_leaves,
    ),
    "dead-leaves-grey": Entry(
        "Generated: dead-leaves in grey",
        Outline(2400, 1, 1),
        splits=("train",),
        generate=partial(dead_leaves, grey=True),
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
        change=_without_lookalikes,
    ),
    "cifar100-20k": Entry(
        "200 training images of each class of cifar100",
        Outline(17_400, 87, 3),
        lambda: {"train": load_named("cifar100").first_per_class(200)},
        splits=("train",),
        change=_without_lookalikes,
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
    "orl-faces": Entry(
        "40 people (Olivetti Research Laboratory; Samaria and Harter, 1994)",
        Outline(280, 40, 1),
        _archived("orl-faces", photo_downloads.fetch_orl_faces),
    ),
    "clothing": Entry(
        "Up to 200 of each garment of Grigorev's clothing-dataset-small (CC0)",
        Outline(943, 10, 3),
        _archived("clothing", photo_downloads.fetch_clothing),
    ),
    "flowers": Entry(
        "420 of each flower of TensorFlow's flower_photos (CC BY 2.0)",
        Outline(1050, 5, 3),
        _archived("flowers", photo_downloads.fetch_flowers),
    ),
    "seri95": Entry(
        "Handwritten Hangul (Kim and Xie, 2015): SERI_Train and SERI_Test, from "
        "github.com/callee2006/HangulDB or github.com/hslyu/HangulDB-Image",
        Outline(520_000, 520, 1),
        splits=("train",),
    ),
}


def locate(name: str, split: str = "train") -> Path | None:
    """Where a named set lies: in the package, a folder of MI_LIB_DATA, or the cache."""
    name = (CATALOG[name].stored_as if name in CATALOG else None) or name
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


def load_named(name: str, split: str = "train") -> ImageSet:
    """A set of the catalogue, downloaded if need be, whatever the working directory holds."""
    entry = choose(CATALOG, name, "data set")
    if split not in entry.splits:
        raise MiLibError(f"{name} has no split {split!r}, only: {', '.join(entry.splits)}.")
    if entry.generate:
        return entry.generate()
    path = _find_or_obtain(name, split).resolve()
    return _read(path, name, stamp(visible_files(path)))


def _find_or_obtain(name: str, split: str) -> Path:
    entry = CATALOG[name]
    if path := locate(name, split):
        return path
    if entry.obtain is None:
        raise MiLibError(
            f"{name} is missing. {entry.about}: put its files in {cache_folder() / name}, "
            f"or in {name}/ under a folder that MI_LIB_DATA names. To run the paper profile "
            "without it, name a stand-in: --profile paper+omniglot."
        )
    for part, images in entry.obtain().items():
        images.save(cache_folder() / name / f"{part}.npz")
    return cache_folder() / name / f"{split}.npz"


@lru_cache(maxsize=8)
def _read(path: Path, name: str, _stamp: int) -> ImageSet:
    if path.is_dir():
        images = hangul.read_hangul(path, name)
    else:
        images = readers.read_plainly(readers.open_path(path, name))
    change = CATALOG[name].change
    return (change(images) if change else images).locked()
