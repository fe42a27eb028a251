"""torchvision's real download code, pointed at a server on loopback."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from mi_lib import MiLibError
from mi_lib.datasets import load, photo_downloads

IMAGES = np.random.default_rng(0).integers(0, 256, (26, 28, 28), np.uint8)


def md5(data):
    return hashlib.md5(data).hexdigest()


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes())


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        data = self.server.files.get(self.path[1:])
        self.send_response(404 if data is None else 200)
        self.end_headers()
        if data and self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Files) as running:
        running.files, running.url = {}, f"http://127.0.0.1:{running.server_port}/"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def mnist_server(server, monkeypatch):
    for split in ("train", "t10k"):
        server.files[f"{split}-images-idx3-ubyte.gz"] = idx(IMAGES)
        server.files[f"{split}-labels-idx1-ubyte.gz"] = idx(np.arange(26) % 10)
    monkeypatch.setattr(datasets.MNIST, "mirrors", [server.url])
    monkeypatch.setattr(datasets.MNIST, "resources", [(n, md5(d)) for n, d in server.files.items()])
    return server


def test_mnist_is_downloaded_once(mnist_server):
    assert np.array_equal(load("mnist").images[..., 0], IMAGES)
    mnist_server.files.clear()
    assert load("mnist", "test").class_names == tuple("0123456789")


@pytest.mark.parametrize("kept", [None, 100], ids=["dead link", "cut off"])
def test_a_failed_download_leaves_nothing_and_the_manual_route_works(mnist_server, tmp_path, kept):
    name = "t10k-images-idx3-ubyte.gz"
    whole = mnist_server.files[name]
    mnist_server.files[name] = kept and whole[:kept]
    with pytest.raises(MiLibError, match=rf"{name}.*by hand into .*downloads.mnist"):
        load("mnist")
    assert not list((tmp_path / "cache").iterdir())
    (tmp_path / "cache/downloads/mnist").mkdir(parents=True)
    (tmp_path / "cache/downloads/mnist" / name).write_bytes(whole)
    assert np.array_equal(load("mnist", "test").images[..., 0], IMAGES)


def test_emnist_is_upright_with_26_letters(server, monkeypatch):
    members = {}
    for split in ("train", "test"):
        members[f"gzip/emnist-letters-{split}-images-idx3-ubyte.gz"] = idx(IMAGES.swapaxes(1, 2))
        members[f"gzip/emnist-letters-{split}-labels-idx1-ubyte.gz"] = idx(np.arange(1, 27))
    server.files["gzip.zip"] = zipped(members)
    monkeypatch.setattr(datasets.EMNIST, "url", server.url + "gzip.zip")
    monkeypatch.setattr(datasets.EMNIST, "md5", md5(server.files["gzip.zip"]))
    letters = load("emnist-letters")
    assert np.array_equal(letters.images[..., 0], IMAGES)
    assert "".join(letters.class_names[label] for label in letters.labels) == (
        "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    )
    assert len(letters.class_names) == 26


@pytest.mark.parametrize(("name", "kept"), [("cifar10", [0, 1, 2]), ("cifar100", [0, 2])])
def test_cifar_keeps_its_colours_and_names(server, monkeypatch, name, kept):
    kind, names = getattr(datasets, name.upper()), ["apple", "bus", "cloud"]
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    batch = pickle.dumps({"data": images.transpose(0, 3, 1, 2).reshape(3, -1), "labels": [0, 1, 2]})
    meta = pickle.dumps({"names": names})
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for member, data in {"batch": batch, "meta": meta}.items():
            info = tarfile.TarInfo(f"{kind.base_folder}/{member}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    server.files["cifar.tar.gz"] = file.getvalue()
    monkeypatch.setattr(kind, "url", server.url + "cifar.tar.gz")
    monkeypatch.setattr(kind, "tgz_md5", md5(file.getvalue()))
    monkeypatch.setattr(kind, "meta", {"filename": "meta", "key": "names", "md5": md5(meta)})
    for split in ("train_list", "test_list"):
        monkeypatch.setattr(kind, split, [["batch", md5(batch)]])
    data = load(name)
    assert np.array_equal(data.images, images[kept])
    assert data.class_names == tuple(names[index] for index in kept)


def test_omniglot_is_white_on_black_without_latin(server, monkeypatch):
    png = io.BytesIO()
    Image.fromarray(IMAGES[0]).save(png, "png")
    sums = {}
    for half, alphabet in [("images_background", "Latin"), ("images_evaluation", "Tibetan")]:
        server.files[f"{half}.zip"] = zipped({f"{half}/{alphabet}/one/1.png": png.getvalue()})
        sums[half] = md5(server.files[f"{half}.zip"])
    monkeypatch.setattr(datasets.Omniglot, "download_url_prefix", server.url.rstrip("/"))
    monkeypatch.setattr(datasets.Omniglot, "zips_md5", sums)
    data = load("omniglot")
    assert data.class_names == ("Tibetan/one",)
    assert np.array_equal(data.images[..., 0], 255 - IMAGES[:1])


def flat_picture(level, form, size=(12, 9)):
    file = io.BytesIO()
    Image.new("L", size, level).save(file, form)
    return file.getvalue()


def serve(server, monkeypatch, name, members):
    archive = photo_downloads.archive_name(name)
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        for member, data in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    server.files[archive] = zipped(members) if archive.endswith(".zip") else file.getvalue()
    monkeypatch.setitem(photo_downloads.URLS, name, server.url + archive)


def test_orl_keeps_each_persons_last_three_for_testing(server, monkeypatch):
    members = {
        f"s{person}/{shot}.pgm": flat_picture(10 * person + shot, "ppm")
        for person in (10, 2)
        for shot in range(1, 11)
    }
    serve(server, monkeypatch, "orl-faces", members | {"README": b"credit"})
    train, test = load("orl-faces"), load("orl-faces", "test")
    assert train.class_names == ("s02", "s10")
    assert train.images[:, 0, 0, 0].tolist() == [*range(21, 28), *range(101, 108)]
    assert test.images[:, 0, 0, 0].tolist() == [28, 29, 30, 108, 109, 110]


@pytest.mark.parametrize("name", ["clothing", "flowers"])
def test_photographs_are_cut_into_two_halves_that_share_nothing(server, monkeypatch, name):
    members = {
        f"top/{split}/{kind}/{index}.jpg": flat_picture(first + 50 * part + 10 * index, "jpeg")
        for kind, first in [("b", 100), ("a", 0)]
        for part, split in enumerate(["train", "test"])
        for index in range(4)
    }
    serve(server, monkeypatch, name, members | {"top/LICENSE.txt": b"credit"})
    halves = load(name), load(name, "test")
    assert all(half.images.shape == (8, 192, 192, 3) for half in halves)
    assert all((half.labels == (half.images[:, 0, 0, 0] > 90)).all() for half in halves)
    assert all(np.bincount(half.labels).tolist() == [4, 4] for half in halves)
    assert len({level for half in halves for level in half.images[:, 0, 0, 0]}) == 16


def test_a_cut_off_archive_of_photographs_names_the_manual_route(server, monkeypatch):
    serve(server, monkeypatch, "flowers", {"top/a/1.jpg": flat_picture(0, "jpeg")})
    server.files["flower_photos.tgz"] = server.files["flower_photos.tgz"][:150]
    with pytest.raises(MiLibError, match=r"flower_photos\.tgz by hand into"):
        load("flowers")
