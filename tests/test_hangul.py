"""SERI95 as upstream ships it."""

import numpy as np
import pytest
from PIL import Image

from mi_lib import MiLibError
from mi_lib.datasets import load

GREY = np.full((9, 7), 200, np.uint8)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MI_LIB_DATA", str(tmp_path))
    (tmp_path / "seri95").mkdir()
    return tmp_path / "seri95"


def test_reserved_bytes_may_hold_anything(folder):
    for half, reserved in [("SERI_Train", b"\x01\xcc"), ("SERI_Test", b"\xcc\x00")]:
        (folder / half).mkdir()
        record = b"\xb0\xa1\x07\x09" + reserved + GREY.tobytes()
        (folder / half / "b0a1.hgu1").write_bytes(b"HGU1    " + 2 * record)
    images = load("seri95")
    assert images.class_names == ("가",) and images.images[:, 24, 24, 0].tolist() == [55] * 4


def test_both_halves_of_the_picture_folders_make_one_set(folder):
    for name in ("SERI_Train/b0a1/1", "SERI_Train/b0a2/1", "SERI_Test/b0a1/1", "SERI_Test/b0a3/1"):
        (folder / name).parent.mkdir(parents=True)
        Image.fromarray(GREY).save(folder / f"{name}.jpg")
    images = load("seri95")
    assert (images.class_names, images.labels.tolist()) == (("b0a1", "b0a2", "b0a3"), [0, 1, 0, 2])


def test_archives_that_are_still_packed_are_named(folder):
    for name in ("SERI_Train.z01", "SERI_Train.zip"):
        (folder / name).write_bytes(b"PK")
    with pytest.raises(MiLibError, match="Unpack them"):
        load("seri95")
