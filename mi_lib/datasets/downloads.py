"""The official data sets, fetched through torchvision and converted to the cache format."""

import shutil
import socket
import string
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mi_lib.datasets.image_set import ImageSet
from mi_lib.datasets.pictures import open_picture
from mi_lib.errors import MiLibError
from mi_lib.files import cache_folder

TIMEOUT_SECONDS = 20
Splits = dict[str, ImageSet]
Fetch = Callable[[Path], Splits]


def _torchvision_splits(
    name: str, class_name: str, root: Path, class_names: str = "", **options: str
) -> Splits:
    from torchvision import datasets

    splits = {}
    for split in ("train", "test"):
        raw = getattr(datasets, class_name)(root, train=split == "train", download=True, **options)
        images, labels = np.asarray(raw.data), np.asarray(raw.targets)
        if class_name == "EMNIST":  # stored transposed, with labels from 1
            images, labels = images.swapaxes(1, 2), labels - 1
        splits[split] = ImageSet(name, images, labels, tuple(class_names or raw.classes))
    return splits


def fetch_mnist(root: Path) -> Splits:
    return _torchvision_splits("mnist", "MNIST", root, string.digits)


def fetch_emnist_letters(root: Path) -> Splits:
    letters = string.ascii_uppercase
    return _torchvision_splits("emnist-letters", "EMNIST", root, letters, split="letters")


def fetch_cifar10(root: Path) -> Splits:
    return _torchvision_splits("cifar10", "CIFAR10", root)


def fetch_cifar100(root: Path) -> Splits:
    return _torchvision_splits("cifar100", "CIFAR100", root)


def fetch_omniglot(root: Path) -> Splits:
    """Both halves, white on black, less the Latin alphabet, which overlaps the target sets."""
    from torchvision.datasets import Omniglot

    for background in (True, False):
        Omniglot(root, background=background, download=True)
    files = [f for f in sorted(root.glob("*/*/*/*/*.png")) if f.parent.parent.name != "Latin"]
    names, labels = np.unique(["/".join(f.parts[-3:-1]) for f in files], return_inverse=True)
    images = np.stack([255 - np.asarray(open_picture(file).opened.convert("L")) for file in files])
    return {"train": ImageSet("omniglot", images, labels, tuple(names))}


def download(name: str, fetch: Fetch, archives: tuple[str, ...]) -> Splits:
    """Run `fetch` in a scratch folder, seeded with any `archives` that were downloaded by hand."""
    by_hand = cache_folder() / "downloads" / name
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder(), prefix=".download-") as scratch:
        for archive in map(Path, archives):
            if (by_hand / archive.name).exists():
                (scratch / archive).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(by_hand / archive.name, scratch / archive)
        previous_timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision would wait for ever
        try:
            return fetch(Path(scratch))
        except Exception as error:
            names = ", ".join(Path(archive).name for archive in archives)
            cause = " ".join(str(error).split())[:200]
            raise MiLibError(
                f"Could not download {name} ({cause}). Fetch {names} by hand into {by_hand}, "
                f"or set MI_LIB_DATA to a folder that holds {name}/train.npz."
            ) from None
        finally:
            socket.setdefaulttimeout(previous_timeout)
