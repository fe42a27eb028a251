import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mi_lib import MiLibError
from mi_lib.datasets import Data, ImageSet, load, to_uint8
from mi_lib.datasets.augment import Crops, Warp
from mi_lib.datasets.catalog import BUNDLED, CIFAR10_LOOKALIKES
from mi_lib.datasets.tensors import to_images, to_tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 7), np.uint8)


def save_picture(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(
        path, **options
    )


@pytest.mark.parametrize(
    ("name", "split", "shape", "drawn"),
    [
        ("mnist-12k", "train", (10_000, 28, 28, 1), True),
        ("mnist-12k", "test", (2_000, 28, 28, 1), True),
        ("cifar10-2k", "train", (1_500, 32, 32, 3), False),
        ("cifar10-2k", "test", (500, 32, 32, 3), False),
        ("orl-faces-small", "train", (280, 48, 40, 1), False),
        ("orl-faces-small", "test", (120, 48, 40, 1), False),
        ("hangul-fonts", "train", (5_000, 48, 48, 1), True),
    ],
)
def test_bundled_sets_are_balanced_and_of_the_right_kind(name, split, shape, drawn):
    data = load(name, split)
    assert data.images.shape == shape
    assert len(set(np.bincount(data.labels))) == 1
    assert data.background == (0 if drawn else None)


def test_bundled_sets_fit_in_ten_megabytes():
    assert sum(file.stat().st_size for file in BUNDLED.rglob("*.npz")) < 10_000_000


@given(st.integers(0, 2**32 - 1), st.sampled_from([(0, 1), (-1, 1), (0, 255)]))
def test_any_stated_range_gives_back_the_same_pixels(seed, span):
    images = np.random.default_rng(seed).integers(0, 256, (2, 4, 5, 3), np.uint8)
    assert np.array_equal(to_uint8(span[0] + images / 255 * (span[1] - span[0]), span), images)
    assert np.array_equal(to_images(to_tensor(images)), images)


@pytest.mark.parametrize(
    ("images", "span", "message"),
    [
        (np.linspace(-1, 1, 8).reshape(2, 2, 2), None, r"float64 in \[-1, 1\]"),
        (np.linspace(-1, 1, 8).reshape(2, 2, 2), (0, 1), r"outside \[0, 1\]"),
        (np.full((2, 2, 2), np.nan), (0, 1), "nan"),
        (np.zeros((2, 3, 8, 8), np.uint8), None, "transpose"),
        (np.zeros((0, 8, 8), np.uint8), None, "not empty"),
    ],
)
def test_unclear_pixels_are_refused(images, span, message):
    with pytest.raises(MiLibError, match=message):
        to_uint8(images, span)


def test_data_folders_are_searched_in_order_and_changes_are_seen(tmp_path, monkeypatch):
    monkeypatch.setenv("MI_LIB_DATA", f"{tmp_path / 'absent'}:{tmp_path / 'a'}:{tmp_path / 'b'}")
    ImageSet("x", PIXELS[:2], [0, 1]).save(tmp_path / "b/mnist/train.npz")
    ImageSet("x", PIXELS[2:4], [0, 1]).save(tmp_path / "a/mnist/train.npz")
    before = Data("mnist").fingerprint
    assert np.array_equal(load("mnist").images[..., 0], PIXELS[2:4])
    ImageSet("x", PIXELS[2:4], [1, 0]).save(tmp_path / "a/mnist/train.npz")
    assert Data("mnist").fingerprint != before


def test_cifar100_loses_the_thirteen_lookalikes(tmp_path):
    names = ("apple", *sorted(CIFAR10_LOOKALIKES), "worm")
    images = np.arange(15, dtype=np.uint8).reshape(15, 1, 1)
    ImageSet("x", images, np.arange(15), names).save(tmp_path / "cache/cifar100/train.npz")
    data = load("cifar100-20k")
    assert (data.class_names, data.labels.tolist()) == (("apple", "worm"), [0, 1])
    assert data.images.ravel().tolist() == [0, 14]


@pytest.mark.parametrize(
    ("source", "split", "message"),
    [
        ("seri95", "train", "HangulDB.*MI_LIB_DATA"),
        ("mnsit", "train", "one of: mnist-12k"),
        ("hangul-fonts", "test", "no split 'test'"),
        (PIXELS, "train", "not a ndarray"),
    ],
)
def test_a_missing_set_says_what_to_do(source, split, message):
    with pytest.raises(MiLibError, match=message):
        load(source, split)


@pytest.mark.parametrize("kept", [0, 3, 200, -5])
def test_a_cut_off_npz_is_named(tmp_path, kept):
    path = tmp_path / "mine.npz"
    ImageSet("x", PIXELS, np.arange(6)).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(MiLibError, match=r"mine\.npz is cut off"):
        load(path)


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "mine.npz", images=np.array([{}], object))
    with pytest.raises(MiLibError, match="plain arrays"):
        load(tmp_path / "mine.npz")


def test_a_folder_of_splits_never_gives_one_split_for_another(tmp_path):
    save_picture(tmp_path / "set/train/cat/1.png", PIXELS[0])
    assert load(tmp_path / "set").class_names == ("cat",)
    with pytest.raises(MiLibError, match="no split 'test'"):
        load(tmp_path / "set", "test")


def test_a_class_named_train_is_not_a_split(tmp_path):
    for name in ("car", "train"):
        save_picture(tmp_path / f"set/{name}/1.png", PIXELS[0])
    assert load(tmp_path / "set").class_names == ("car", "train")


def test_the_fingerprint_follows_an_array_that_is_changed_in_place():
    data = ImageSet("x", PIXELS.copy(), np.arange(6))
    before = data.fingerprint
    data.images[0, 0, 0] ^= 1
    assert data.fingerprint != before


def test_numbered_folders_get_their_numbers_as_labels(tmp_path):
    for number in range(12):
        save_picture(tmp_path / f"set/{number}/a.png", np.full((4, 4), number, np.uint8))
    data = load(tmp_path / "set")
    assert np.array_equal(data.labels, data.images[:, 0, 0, 0])


def test_a_picture_reads_the_same_however_it_was_saved(tmp_path):
    grey, folder = Image.fromarray(PIXELS[0]), tmp_path / "mes données/café noir"
    turned = Image.Exif()
    turned[0x0112] = 6
    save_picture(folder / "a.png", grey)
    save_picture(folder / "b.PNG", grey.convert("RGB"))
    save_picture(folder / "c.png", grey.convert("RGBA"))
    save_picture(folder / "d.gif", grey.convert("P"))
    save_picture(folder / "e.tiff", PIXELS[0].astype(np.uint16) * 257)
    save_picture(folder / "f.png", grey.transpose(Image.Transpose.ROTATE_90), exif=turned)
    for stray in ("._a.png", "Thumbs.db", "notes.txt"):
        (folder / stray).write_text("not a picture")
    data = load(folder.parent)
    assert data.class_names == ("café noir",)
    assert np.array_equal(data.images[..., 0], np.stack([PIXELS[0]] * 6))


def test_a_stray_picture_is_skipped_by_name_but_many_are_refused(tmp_path, caplog):
    for name in ("cat/1.png", "dog/1.png", "cover.png"):
        save_picture(tmp_path / "set" / name, PIXELS[0])
    assert load(tmp_path / "set").labels.tolist() == [0, 1] and "cover.png" in caplog.text
    for number in range(3):
        save_picture(tmp_path / f"set/{number}.png", PIXELS[0])
    with pytest.raises(MiLibError, match="3 more pictures lie beside"):
        load(tmp_path / "set")


def test_an_unreadable_picture_and_an_empty_folder_are_named(tmp_path):
    (tmp_path / "set").mkdir()
    with pytest.raises(MiLibError, match="holds no pictures"):
        load(tmp_path / "set")
    save_picture(tmp_path / "set/cut.png", PIXELS[0])
    (tmp_path / "set/cut.png").write_bytes((tmp_path / "set/cut.png").read_bytes()[:60])
    with pytest.raises(MiLibError, match=r"cut\.png"):
        load(tmp_path / "set")


def test_seri95_reads_alike_from_hgu1_and_from_folders(tmp_path, monkeypatch):
    records = list(zip("가가나", PIXELS, strict=False))
    hgu1 = tmp_path / "a/seri95/all.HGU1"
    hgu1.parent.mkdir(parents=True)
    body = [name.encode("euc-kr") + bytes([7, 9, 0, 0]) + grey.tobytes() for name, grey in records]
    hgu1.write_bytes(b"HGU1    " + b"".join(body))
    for index, (name, grey) in enumerate(records):
        save_picture(tmp_path / f"b/seri95/{name}/{index}.png", grey)
    sets = []
    for root in "ab":
        monkeypatch.setenv("MI_LIB_DATA", str(tmp_path / root))
        sets.append(load("seri95"))
    assert sets[0].fingerprint == sets[1].fingerprint
    assert (sets[0].class_names, sets[0].labels.tolist()) == (("가", "나"), [0, 0, 1])
    assert sets[0].images[0, 0, 0, 0] == 255 - PIXELS[0, 0, 0]
    hgu1.write_bytes(hgu1.read_bytes()[:-1])
    with pytest.raises(MiLibError, match="cut off"):
        load(hgu1)


def test_a_warp_with_no_settings_changes_nothing_and_a_flip_mirrors():
    images = to_tensor(np.repeat(PIXELS[..., None], 4, axis=0))
    assert torch.allclose(Warp()(images, torch.Generator()), images, atol=1e-5)
    flipped = Warp(flip=True)(images, torch.Generator().manual_seed(0))
    same, mirrored = ((flipped - x).abs().amax((1, 2, 3)) < 1e-5 for x in (images, images.flip(3)))
    assert (same ^ mirrored).all() and same.any() and mirrored.any()


def test_rotation_keeps_a_circle_round_in_an_oblong_image():
    y, x = torch.meshgrid(torch.arange(32) - 15.5, torch.arange(64) - 31.5, indexing="ij")
    blob = torch.exp(-(x**2 + y**2) / 30).expand(8, 1, 32, 64)
    assert (
        Warp(degrees=90)(blob, torch.Generator().manual_seed(0), fill=0) - blob
    ).abs().max() < 0.03


def test_crops_take_the_shape_of_the_target():
    crops = Crops(load("hangul-fonts").select(slice(8)), (3, 28, 40))
    assert crops(5, torch.Generator(), torch.device("cpu")).shape == (5, 3, 28, 40)
