import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mi_lib.cli import instahide as command
from mi_lib.datasets import ImageSet, load
from mi_lib.errors import MiLibError
from mi_lib.instahide import encode_gaussian, encode_images
from mi_lib.instahide.photos import score_images


def run(line):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    command.run(parser.parse_args(line.split()))
    return np.load("out/recovered.npy"), json.loads(Path("out/summary.json").read_text())


@pytest.fixture(autouse=True)
def gaussian(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = encode_gaussian(n=20, m=35, d=3072, k_pub=2, n_pub=30)
    np.save("y.npy", data.encodings.reshape(-1, 3, 32, 32))
    np.savez("public.npz", data.public.reshape(-1, 3, 32, 32))
    return data


def test_the_challenges_layout(photos, capsys):
    np.save("encryption.npy", photos.encodings)
    np.save("label.npy", photos.labels)
    images, summary = run("encryption.npy --labels label.npy --out out")
    assert score_images(photos, images, np.array(summary["pairs"])).ssim.mean() > 0.9
    assert (summary["format_version"], summary["epochs"], summary["verdict"]) == (1, 25, "good")
    with Image.open("out/contact_sheet.png") as sheet:
        assert sheet.size == (5 * 17 - 1, 4 * 17 - 1)
    assert "a good recovery" in capsys.readouterr().out


def test_the_encodings_alone_are_enough(encode_photos, capsys):
    data = encode_photos(epochs=40, size=(24, 24, 3), k_private=3, mirror=True)
    np.save("encryption.npy", data.encodings)
    images, summary = run("encryption.npy --out out")
    assert score_images(data, images, np.array(summary["pairs"])).ssim.mean() > 0.9
    assert summary["images"] in (19, 20) and (summary["k_private"], summary["mirror"]) == (3, True)
    assert summary["classes"] is None and not summary["labels_given"]
    assert "3 in each mix" in capsys.readouterr().out


def test_random_crops_are_reported(encode_photos, capsys):
    data = encode_photos(1, 40, (24, 24, 3), k_private=3, mirror=True, crop_padding=2)
    np.save("x.npy", data.encodings)
    np.save("label.npy", data.labels)
    images, summary = run("x.npy --labels label.npy --out out")
    assert score_images(data, images, np.array(summary["pairs"])).ssim.mean() > 0.9
    assert summary["crop_padding"] == 2 and "from a padding of 2" in capsys.readouterr().out


def test_results_of_release_0_3_keep_their_meaning(encode_photos):
    """The files in format_1 are that release's output for the same command and encodings."""
    data = encode_photos(per_class=1)
    shutil.copytree(Path(__file__).with_name("format_1"), "out")
    old_images, old = np.load("out/recovered.npy"), json.loads(Path("out/summary.json").read_text())
    assert score_images(data, old_images, np.array(old["pairs"])).ssim.mean() > 0.9
    np.save("x.npy", data.encodings)
    np.save("label.npy", data.labels)
    images, new = run("x.npy --labels label.npy --epochs 25 --out out")
    assert (images.shape, images.dtype) == (old_images.shape, old_images.dtype)
    for key, value in old.items():
        assert (type(new[key]), np.shape(new[key])) == (type(value), np.shape(value))
    for key in old.keys() - {"fit", "image_fits", "upright_log_odds", "may_be_negatives", "pairs"}:
        assert new[key] == old[key], key


def test_dark_ink_is_shown_both_ways_until_a_prior_settles_it(capsys):
    digits = load("mnist-12k").first_per_class(40).resized(16, 16)
    ink = ImageSet("ink", 255 - digits.images, digits.labels)
    private, others = ink.first_per_class(2), ink.first_per_class(38, skip=2)
    data = encode_images(private.images, private.labels, others.images, epochs=25)
    np.save("x.npy", data.encodings)
    np.save("label.npy", data.labels)
    others.save("prior.npz")

    _, summary = run("x.npy --labels label.npy --epochs 25 --out out")
    assert summary["may_be_negatives"] and summary["upright_log_odds"] == 0
    assert "polarity is unknown" in capsys.readouterr().out
    with Image.open("out/contact_sheet.png") as sheet:
        pixels = np.asarray(sheet, int)
    width = 5 * 17 - 1
    assert (pixels[:16, :16] + pixels[:16, -width:][:, :16] == 255).all()

    images, summary = run("x.npy --labels label.npy --epochs 25 --prior prior.npz --out out")
    assert not summary["may_be_negatives"] and "polarity" not in capsys.readouterr().out
    matches = np.corrcoef(data.private.reshape(20, -1), images.reshape(20, -1))[:20, 20:]
    assert np.median(matches.max(axis=1)) > 0.9


def test_a_new_run_replaces_all_of_an_old_one_or_none(photos, monkeypatch):
    def contents():
        return {path.name: path.read_bytes() for path in Path("out").iterdir()}

    def full_disk(*_):
        raise OSError("No space left on device")

    np.save("x.npy", photos.encodings)
    np.save("label.npy", photos.labels)
    old = dict.fromkeys(["contact_sheet.png", "recovered.npy", "summary.json", "mine.png"], b"old")
    Path("out").mkdir()
    for name, content in old.items():
        Path("out", name).write_bytes(content)
    gaussian_run = "y.npy --public public.npz --k-pub 2 --out out"
    with monkeypatch.context() as patch:
        patch.setattr(np, "save", full_disk)
        for line in (gaussian_run, "x.npy --labels label.npy --epochs 25 --out out"):
            with pytest.raises(OSError, match="No space"):
                run(line)
            assert contents() == old
    assert run(gaussian_run)[1]["model"] == "gaussian"
    assert contents().keys() == old.keys() - {"contact_sheet.png"}
    assert contents()["mine.png"] == b"old"


def test_gaussian_files_mark_what_is_unknown(gaussian):
    images, summary = run("y.npy --public public.npz --k-pub 2 --out out")
    assert images.shape[1:] == (3, 32, 32) and summary["counts"]["mixed with one image only"] > 0
    for image, status in zip(images, summary["status"], strict=True):
        if status == "determined":
            assert abs(gaussian.private - image.ravel()).max(axis=1).min() < 1e-9
        else:
            assert np.isnan(image).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y.npy --out out", "For the Gaussian model, give --k-pub"),
        ("y.npy --public public.npz --out out", "give either"),
        ("y.npy --epochs 5 --k-pub 0 --out out", "give either"),
        ("y.npy --labels y.npy --k-pub 0 --out out", "give either"),
        ("missing.npy --k-pub 0 --out out", "cannot read missing.npy"),
        (". --k-pub 0 --out out", "cannot read"),
        ("cut.npy --k-pub 0 --out out", "not a complete"),
        ("empty.npy --k-pub 0 --out out", "not a complete"),
        ("objects.npy --k-pub 0 --out out", "pickles"),
        ("two.npz --k-pub 0 --out out", "holds the arrays"),
        ("y.npy --k-pub 0 --out out", "k_pub = 0"),
        ("y.npy --k-pub 0 --out y.npy/out", "no writable folder"),
    ],
)
def test_bad_files_write_nothing(line, message):
    Path("cut.npy").write_bytes(Path("y.npy").read_bytes()[:5000])
    Path("empty.npy").touch()
    np.save("objects.npy", np.array([{}, {}]))
    np.savez("two.npz", a=[1], b=[2])
    with pytest.raises(MiLibError, match=message):
        run(line)
    assert not Path("out").exists()


def test_an_input_is_never_overwritten():
    before = Path("y.npy").rename("recovered.npy").read_bytes()
    with pytest.raises(MiLibError, match=r"would replace recovered\.npy, an input"):
        run("recovered.npy --public public.npz --k-pub 2 --out .")
    assert Path("recovered.npy").read_bytes() == before


def test_the_attacks_load_neither_torch_nor_cvxpy():
    code = "import sys, mi_lib.instahide.storage, mi_lib.instahide.photos; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mi_lib.instahide.sdp" in loaded and not {"torch", "cvxpy"} & {*loaded}
