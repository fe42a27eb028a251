"""The sets that come as an archive of class folders: faces, clothing and flowers."""

import io
import tarfile
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps

from mi_lib.datasets.downloads import Splits
from mi_lib.datasets.image_set import ImageSet

URLS = {
    "orl-faces": "https://www.cl.cam.ac.uk/Research/DTG/attarchive/pub/data/att_faces.zip",
    "clothing": "https://github.com/alexeygrigorev/clothing-dataset-small/archive/master.zip",
    "flowers": "https://storage.googleapis.com/download.tensorflow.org/example_images/"
    "flower_photos.tgz",
}
SIDE = 192
ClassFolders = dict[str, dict[PurePosixPath, bytes]]


def archive_name(name: str) -> str:
    return PurePosixPath(URLS[name]).name


def fetch_orl_faces(root: Path) -> Splits:
    """Each person's first seven photographs, and their last three."""
    people = _fetch("orl-faces", root, ".pgm")
    people = {f"s{int(name.removeprefix('s')):02}": files for name, files in people.items()}
    names = sorted(people)
    images, labels = [], []
    for label, name in enumerate(names):
        for file in sorted(people[name], key=lambda file: int(file.stem)):
            images.append(np.asarray(Image.open(io.BytesIO(people[name][file]))))
            labels.append(label)
    faces = ImageSet("orl-faces", np.stack(images), np.array(labels), tuple(names))
    return {"train": faces.first_per_class(7), "test": faces.first_per_class(3, skip=7)}


def fetch_clothing(root: Path) -> Splits:
    return random_halves("clothing", _fetch("clothing", root, ".jpg"), per_class=200)


def fetch_flowers(root: Path) -> Splits:
    return random_halves("flowers", _fetch("flowers", root, ".jpg"), per_class=420)


def random_halves(name: str, folders: ClassFolders, per_class: int) -> Splits:
    """Central squares of up to `per_class` pictures a class, in two sides that differ by chance."""
    rng, names = np.random.default_rng(0), sorted(folders)
    images, labels = [], []
    for label, files in enumerate(folders[folder] for folder in names):
        ordered = sorted(files)
        for row in rng.permutation(len(ordered))[:per_class]:
            picture = ImageOps.exif_transpose(Image.open(io.BytesIO(files[ordered[row]])))
            images.append(np.asarray(ImageOps.fit(picture.convert("RGB"), (SIDE, SIDE))))
            labels.append(label)
    sample = ImageSet(name, np.stack(images), np.array(labels), tuple(names))
    return {"train": sample.select(slice(0, None, 2)), "test": sample.select(slice(1, None, 2))}


def class_folders(archive: Path, suffix: str) -> ClassFolders:
    """A zip or tar file's pictures, by the folder that holds them. Nothing is unpacked to disk."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            members = {name: zipped.read(name) for name in zipped.namelist()}
    else:
        with tarfile.open(archive) as tar:
            members = {m.name: file.read() for m in tar if (file := tar.extractfile(m))}
    folders: ClassFolders = defaultdict(dict)
    for name, content in members.items():
        if (path := PurePosixPath(name)).suffix == suffix:
            folders[path.parent.name][path] = content
    return folders


def _fetch(name: str, root: Path, suffix: str) -> ClassFolders:
    from torchvision.datasets.utils import download_url

    download_url(URLS[name], root, archive_name(name))
    return class_folders(root / archive_name(name), suffix)
