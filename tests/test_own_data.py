"""Users' own files: deep pixels, names, manifests, layouts, sizes and kinds."""

import struct
import tracemalloc
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision import transforms

from mi_lib import MiLibError
from mi_lib.datasets import Data, ImageSet, bundled_auxiliary, load, load_named, pictures
from mi_lib.datasets.preprocessing import Preprocessing

RAMP = np.linspace(0, 1, 1024).reshape(32, 32)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((4, 4), pixels, np.uint8) if np.isscalar(pixels) else pixels
    Image.fromarray(pixels).save(path, **options)


def save_deep(path, pixels):
    """Pillow writes no deep colour."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".npz"):
        return np.savez(path, images=pixels[None], labels=[0])
    if path.endswith(".tif"):
        return tifffile.imwrite(path, pixels)
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2 * (pixels.ndim == 3), 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
    body = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("ending", ["/a/0.png", "/a/0.tif", ".npz"])
@pytest.mark.parametrize("colour", [False, True])
def test_deep_pixels_keep_their_levels_on_one_scale_for_all_splits(bits, ending, colour):
    ramp = np.stack([RAMP, RAMP.T, RAMP], axis=2) if colour else RAMP
    for split, light in [("train", 1), ("test", 0.2)]:
        save_deep(f"scans/{split}{ending}", np.rint(light * ramp * (2**bits - 1)).astype("u2"))
    dark = load("scans", "test"), load("scans/test" + ".npz" * (ending == ".npz"))
    for images, light in zip((load("scans"), *dark), (1, 0.2, 0.2), strict=True):
        assert np.abs(images.images.squeeze() - 255 * light * ramp).max() < 0.7


@pytest.mark.parametrize(("low", "high", "kind"), [(-1024, 3071, "i2"), (30_000, 33_000, "u2")])
def test_signed_and_offset_pixels_keep_their_levels(low, high, kind):
    save_deep("scans/a/0.tif", np.rint(low + RAMP * (high - low)).astype(kind))
    assert np.abs(load("scans").images.squeeze() - 255 * RAMP).max() < 0.7


def test_a_path_is_the_users_own_whatever_it_is_called():
    ImageSet("", np.zeros((2, 4, 4), np.uint8), [0, 1], ("bus", "lion")).save("cifar100.npz")
    save("seri95/a/0.png", 7)
    assert load("cifar100.npz").class_names == ("bus", "lion")
    assert load("./seri95").images.tolist() == np.full((1, 4, 4, 1), 7).tolist()


def test_a_name_that_is_also_a_folder_gets_both_spellings_and_spares_the_library():
    save("hangul-fonts/a/0.png", 7)
    with pytest.raises(MiLibError, match=r"\./hangul-fonts .* catalog:hangul-fonts"):
        load("hangul-fonts")
    assert len(load("./hangul-fonts")) == len(load(Path("hangul-fonts"))) == 1
    named = load("catalog:hangul-fonts"), Data("hangul-fonts").load(), bundled_auxiliary(1).load()
    assert [len(images) for images in named] == [5000] * 3


@pytest.fixture
def three_pictures():
    for level, name in enumerate(["a", "b, c", "é"]):
        save(f"set/img/{name}.png", level)


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nimg/a.png,dog\n"img/b, c.png",cat\nimg/é.png,dog\n',
        "\ufeffLabel;File Name\r\ndog;img\\a.png\r\ncat;img\\b, c.png\r\n;\r\ndog;img\\é.png",
        "sep=;\nMy photos;;\n\npath;who;\nimg/a.png; dog ;\nimg/b, c.png;cat;\nimg/é.png;dog;\n",
        "img/a.png\tdog\rimg/b, c.png\tcat\rimg/é.png\tdog\r",
        ',file,species\n0,img/a.png,dog\n1,"img/b, c.png",cat\n2,img/é.png,dog\n',
        'id,path,Class,age\n7,img/a.png,dog,1\n8,"img/b, c.png",cat,2\n9,img/é.png,dog,3\n',
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(three_pictures, text):
    Path("set/list.csv").write_bytes(text.encode())
    images = load("set/list.csv")
    assert images.images[:, 0, 0, 0].tolist() == [0, 1, 2]
    assert (images.labels.tolist(), images.class_names) == ([1, 0, 1], ("cat", "dog"))


def test_a_manifest_may_hold_its_splits_and_numbers_with_decimals(three_pictures):
    Path("set/all.csv").write_text(
        "path,label,split\nimg/a.png,2.0,train\nimg/é.png,1.00E+00,Test\n"
    )
    assert [load("set/all.csv", s).labels.tolist() for s in ("train", "test")] == [[2], [1]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"path,label\nimg/a.png,dog\nimg/z.png,cat\n", "Line 3 .* 'img/z.png'"),
        (b"path,label\nimg/a.png,\n", "Line 2 .* no label"),
        (b"path,label\nimg/a.png,dog\nimg/a.png,cat\n", "Line 3 .* second label"),
        (b"path,age,sex\nimg/a.png,3,f\n", "Head the right one 'label'"),
        (b"img/a.png,dog\nimg/\xc3\xa9.png,Dog\n", "Line 2 .* 'Dog', and others 'dog'"),
        (b"img/a.png,dog\nimg/\xc3\xa9.png,dog.\n", "Line 2 .* 'dog.', and others 'dog'"),
        (b"id,label\n1,dog\n", "names no pictures"),
        ("path,label\nimg/a.png,dog\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unclear_manifest_is_refused_with_its_cause(three_pictures, data, message):
    Path("set/list.csv").write_bytes(data)
    with pytest.raises(MiLibError, match=message):
        load("set/list.csv")


@pytest.mark.parametrize(
    "names", ["Train Test", "train eval", "training testing val", "seg_train seg_test seg_pred"]
)
def test_splits_are_known_by_their_usual_names(names):
    for level, name in enumerate(names.split()):
        save(f"set/{name}/cat/0.png", level)
    assert [load("set", split).images.max() for split in ("train", "test")] == [0, 1]
    assert load("set").class_names == ("cat",)


def test_classes_that_only_sound_like_splits_stay_classes():
    for name in ("bullet_train", "test_tube"):
        save(f"set/{name}/0.png", 0)
    assert load("set").class_names == ("bullet_train", "test_tube")


def test_manifests_label_the_loose_pictures_of_their_splits():
    for level, split in enumerate(("train", "test")):
        save(f"set/{split}/0.png", level)
        Path(f"set/{split}.csv").write_text("file,label\n0.png,cat\n")
    test = load("set", "test")
    assert (test.class_names, test.images.max()) == (("cat",), 1)


@pytest.mark.parametrize(
    ("arrays", "labels", "names"),
    [
        ({"targets": [1, 0]}, [1, 0], ("0", "1")),
        ({"labels": [0, 1], "class_names": [b"cat", "é".encode()]}, [0, 1], ("cat", "é")),
        ({"labels": [b"dog", b"cat"]}, [1, 0], ("cat", "dog")),
        ({"labels": ["dog", "cat"], "class_names": ["dog", "cat"]}, [0, 1], ("dog", "cat")),
        ({"labels": [20_231_104, 999]}, [1, 0], ("999", "20231104")),
    ],
)
def test_an_npz_gives_its_labels_however_they_are_stored(arrays, labels, names):
    np.savez("mine.npz", images=np.zeros((2, 4, 4), np.uint8), **arrays)
    assert (load("mine.npz").labels.tolist(), load("mine.npz").class_names) == (labels, names)


def test_unlabelled_images_serve_an_attacker_but_cannot_be_scored():
    save("loose/0.png", 0)
    load("loose").save("set/test.npz")
    ImageSet("", np.zeros((2, 4, 4), np.uint8), [0, 1]).save("set/train.npz")
    assert len(Data("loose", per_class=1, side=8).load()) == 1
    for use in (Data("set", "test").load, Data("loose", side=8).load().require_labels):
        with pytest.raises(MiLibError, match="has no labels"):
            use()


def test_a_test_split_that_lacks_a_class_keeps_the_training_labels():
    for name in ("train/ant", "train/bee", "train/cat", "test/ant", "test/cat"):
        save(f"set/{name}/0.png", 0)
    assert Data("set", "test").load().labels.tolist() == [0, 2]


def test_data_reads_large_pictures_at_its_side_in_one_resize():
    sharp = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)
    save("set/a/0.png", sharp[:9, :9])
    save("set/a/1.png", sharp)
    expected = transforms.Resize((48, 48))(Image.fromarray(sharp))
    assert np.array_equal(Data("set", side=48).load().images[1], expected)


def test_grey_files_take_a_grey_sets_memory_and_the_limit_counts_it(monkeypatch):
    for row in range(60):
        save(f"set/a/{row}.png", np.full((4, 4, 3), row, np.uint8))
    monkeypatch.setattr(pictures, "MAX_BYTES", 60 * 224 * 224)
    tracemalloc.start()
    images = load("set", folder_size=(224, 224)).images
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert images.shape == (60, 224, 224, 1) and peak < 1.5 * images.nbytes
    save("set/b/red.png", np.full((4, 4, 3), (255, 0, 0), np.uint8))
    assert load("set").images[[1, -1], 0, 0].tolist() == [[1, 1, 1], [255, 0, 0]]
    with pytest.raises(MiLibError, match="61 pictures of set would take"):
        load("set", folder_size=(224, 224))


def test_the_bundled_auxiliary_set_follows_the_kind_of_images():
    digits, photographs = load_named("mnist-12k", "test"), load_named("cifar10-2k", "test")
    ink = replace(digits, images=255 - digits.images)
    framed = np.pad(photographs.images, [(0, 0), (10, 10), (10, 10), (0, 0)])
    for arguments, name, background, channels in [
        ((1,), "hangul-fonts", 0, 1),
        ((3,), "dead-leaves", None, 3),
        ((3, digits), "hangul-fonts", 0, 1),
        ((1, ink), "hangul-fonts-on-white", 255, 1),
        ((1, ink, "drawings"), "hangul-fonts-on-white", 255, 1),
        ((1, photographs.resized(32, 32, 1)), "dead-leaves-grey", None, 1),
        ((3, replace(photographs, images=framed)), "dead-leaves", None, 3),
        ((3, replace(photographs, images=photographs.images // 4)), "dead-leaves", None, 3),
        ((1, digits, "photographs"), "dead-leaves-grey", None, 1),
    ]:
        aux = bundled_auxiliary(*arguments).load()
        assert (aux.name, aux.background, aux.input_shape[0]) == (name, background, channels)
    with pytest.raises(MiLibError, match="photographs, drawings"):
        bundled_auxiliary(1, kind="scans")


@given(st.integers(9, 70), st.integers(9, 70), st.integers(8, 24), st.integers(0, 9), st.booleans())
def test_resizing_and_cropping_match_torchvision(height, width, side, margin, crop):
    picture = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="u1")
    )
    resized = transforms.Resize(side + margin if crop else (side + margin,) * 2)(picture)
    ours = Preprocessing(aspect="crop" if crop else "stretch", margin=margin)
    assert np.array_equal(ours.fitted(picture, side, side), transforms.CenterCrop(side)(resized))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_match_pillows(orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    save(f"set/0.{suffix}", np.arange(12, dtype=np.uint8).reshape(3, 4), exif=exif)
    with Path(f"set/0.{suffix}").open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    assert np.array_equal(load("set").images[0, ..., 0], expected)
