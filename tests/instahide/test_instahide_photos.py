from dataclasses import replace

import numpy as np
import pytest

from mi_lib.datasets import load
from mi_lib.errors import MiLibError
from mi_lib.experiments.instahide_cases import UPSTREAM
from mi_lib.instahide import encode_images
from mi_lib.instahide.photos import attack, recover_images, score_images, shifts
from mi_lib.instahide.photos.layout import read_layout


@pytest.fixture(scope="module")
def found(photos):
    return recover_images(photos.encodings, photos.labels)


def test_equal_classes_are_recovered_without_the_number_of_epochs(photos, found):
    score = score_images(photos, found.images, found.pairs)
    assert found.epochs == 25 and found.classes.tolist() == sorted([*range(10)] * 2)
    assert score.identified == 20 and score.ssim.mean() > 0.9 and score.psnr.mean() > 23
    assert found.verdict == "good" and not found.may_be_negatives


@pytest.mark.parametrize(
    "options",
    [
        {"normalisation": "standardised"},
        {"size": (24, 24, 1)},
        {"size": (14, 21, 3)},
        {"size": (66, 64, 3), "per_class": 1},
        {"k": 2},
        {"k": 4},
    ],
    ids=str,
)
def test_other_images_and_encoders(encode_photos, options):
    data = encode_photos(**options)
    result = recover_images(data.encodings, data.labels, epochs=25)
    score = score_images(data, result.images, result.pairs)
    assert score.identified >= 0.9 * len(data.private) and score.ssim.mean() > 0.85
    assert result.verdict == "good"


@pytest.mark.parametrize(
    "save",
    [
        lambda x: x.astype("f2"),
        lambda x: np.asfortranarray(x.transpose(0, 3, 1, 2), "f8"),
        lambda x: 127.5 * x.reshape(len(x), -1),
    ],
    ids=["float16", "channels first, Fortran order", "flat and rescaled"],
)
def test_the_result_comes_back_as_the_input_was_saved(photos, found, save):
    result = recover_images(save(photos.encodings), photos.labels.astype("f2"), epochs=25)
    expected = save(found.images).astype(float)
    assert result.images.shape == expected.shape
    closest = [min(np.linalg.norm(row - other) for other in result.images) for row in expected]
    assert np.linalg.norm(closest) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_flat_rows_are_unfolded_the_right_way(photos, order):
    rows = photos.encodings.transpose(order).reshape(500, -1)
    assert np.array_equal(read_layout(rows).to_planes(rows), photos.encodings.transpose(0, 3, 1, 2))


def test_the_fit_exposes_a_poor_recovery(encode_photos):
    data = encode_photos(per_class=8, epochs=8)
    result = recover_images(data.encodings, data.labels, epochs=8)
    score = score_images(data, result.images, result.pairs)
    assert score.ssim.mean() < 0.75 and result.verdict == "partial"


def test_a_failed_recovery_is_an_error(encode_photos, monkeypatch):
    data = encode_photos(epochs=8)
    monkeypatch.setattr(attack, "LEAST_FIT", attack.GOOD_FIT)
    with pytest.raises(MiLibError, match="nothing was recovered"):
        recover_images(data.encodings, data.labels, epochs=8)


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_labels_may_be_rounded_and_rows_missing(photos, decimals):
    rows = photos.labels.round(decimals).any(axis=1) & (np.arange(500) % 10 > 0)
    result = recover_images(photos.encodings[rows], photos.labels[rows].round(decimals))
    kept = replace(photos, pairs=photos.pairs[rows], weights=photos.weights[rows])
    score = score_images(kept, result.images, result.pairs)
    assert score.found == score.identified == 20 and score.ssim.mean() > 0.9


@pytest.mark.parametrize("labelled", [True, False], ids=["labels", "no labels"])
@pytest.mark.parametrize(
    "options",
    [{}, {"k_private": 3}, {"k_private": 4, "k": 8}, {"mirror": True}, {"k": 2}, {"k": 4}],
    ids=str,
)
def test_the_encoders_settings_are_found(encode_photos, options, labelled):
    data = encode_photos(epochs=40, size=(24, 24, 3), **options)
    result = recover_images(data.encodings, data.labels if labelled else None)
    score = score_images(data, result.images, result.pairs)
    # One of these images has almost no detail, and only its labels give it away.
    assert score.found == score.identified >= (20 if labelled else 19) and score.ssim.mean() > 0.9
    assert result.pairs.shape == data.pairs.shape
    assert result.augmentation == data.augmentation and (result.classes is not None) == labelled


@pytest.mark.parametrize(("mirror", "labelled"), [(False, True), (True, False)])
def test_random_crops_are_undone(encode_photos, mirror, labelled):
    data = encode_photos(1, 40, (24, 24, 3), k_private=2 + mirror, mirror=mirror, crop_padding=2)
    result = recover_images(data.encodings, data.labels if labelled else None)
    score = score_images(data, result.images, result.pairs)
    assert result.augmentation == data.augmentation
    assert score.identified >= 9 and np.median(score.ssim) > 0.9


def test_crops_are_named_when_they_defeat_the_attack(encode_photos, monkeypatch):
    data = encode_photos(epochs=5, size=(24, 24, 3), **UPSTREAM)
    with pytest.raises(MiLibError, match=r"nothing was recovered.*from a padding of 4"):
        recover_images(data.encodings, data.labels)
    for limit in ("MAX_VIEW_VALUES", "MAX_CROPPED_VALUES"):
        monkeypatch.setattr(shifts, limit, len(limit))
        with pytest.raises(MiLibError, match=f"limit of {len(limit)} for random crops"):
            recover_images(data.encodings, data.labels)


def test_photographs_of_one_face_stay_apart():
    faces = load("orl-faces-small").resized(32, 32).first_per_class(5)
    faces = faces.select(np.flatnonzero(faces.labels < 10))
    public = load("cifar10-2k", "test").resized(32, 32, 1).images
    data = encode_images(faces.images, faces.labels, public, epochs=30)
    result = recover_images(data.encodings, data.labels)
    score = score_images(data, result.images, result.pairs)
    assert score.identified >= 38 and score.ssim.mean() > 0.7


def test_two_classes_do_not_hide_a_third_private_image(photos):
    public = load("cifar10-2k", "test").resized(16, 16).first_per_class(40, skip=10).images
    data = encode_images(photos.private, np.arange(20) % 2, public, epochs=40, k_private=3)
    result = recover_images(data.encodings, data.labels)
    assert result.pairs.shape[1] == 3
    assert score_images(data, result.images, result.pairs).ssim.mean() > 0.9


def test_a_missing_image_scores_nothing(photos):
    perfect = photos.private[1:] / np.float32(127.5) - 1
    score = score_images(photos, perfect, photos.pairs - 1)
    assert score.found == 19 and np.allclose(score.ssim, [0] + [1] * 19, atol=1e-4)


@pytest.mark.parametrize("fake", ["noise", "constant", "photographs", "mixes that never recur"])
def test_without_labels_what_is_no_encoding_is_refused(rng, fake):
    images = rng.permutation(load("cifar10-2k").resized(16, 16).images) / 127.5 - 1
    values = {
        "noise": rng.standard_normal((500, 16, 16, 3)),
        "constant": np.ones((500, 16, 16, 3)),
        "photographs": images[:500],
        "mixes that never recur": images.reshape(3, 500, 16, 16, 3).mean(axis=0),
    }[fake]
    with pytest.raises(MiLibError, match="InstaHide encodings"):
        recover_images(values * rng.choice([-1, 1], values.shape))


@pytest.mark.parametrize("epochs", [None, 5, 25])
@pytest.mark.parametrize("fake", ["noise", "shifted", "labels reordered"])
def test_what_is_no_encoding_is_refused(photos, rng, fake, epochs):
    encodings = {
        "noise": rng.standard_normal(photos.encodings.shape),
        "shifted": (photos.encodings + 1) / 2,
        "labels reordered": photos.encodings[::-1],
    }[fake]
    with pytest.raises(MiLibError, match="InstaHide encodings"):
        recover_images(encodings, photos.labels, epochs=epochs)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (np.where(x > 0.7, np.nan, x), y), "NaN"),
        (lambda x, y: (x, y * np.nan), "labels contain NaN"),
        (lambda x, y: (x, y[:-1]), "500 encodings but labels"),
        (lambda x, y: (x[:19], None), "too few"),
        (lambda x, y: (x, y, 20), "fit no assignment with 20 epochs"),
        (lambda x, y: (x, y, 0), "epochs must be a whole number"),
        (lambda x, y: (x, y + 0.001), "no mix of two"),
        (lambda x, y: (x, y.argmax(1)), "labels must"),
        (lambda x, y: (x, np.eye(10)[y.argmax(1)]), "no label mixes"),
        (lambda x, y: (x[:, :4, :4], y), "too small"),
        (lambda x, y: (x[..., :2], y), "not images"),
        (lambda x, y: (x * 0, y), "all zero"),
        (lambda x, y: (np.ones_like(x), y), "InstaHide encodings"),
        (lambda x, y: (np.uint8(127 * x + 128), y), "holds no signs"),
        (lambda x, y: (np.broadcast_to(x[0], (10**6, 16, 16, 3)), y), "past the limit"),
    ],
)
def test_bad_input_names_its_cause(photos, spoil, message):
    encodings, labels, epochs, *_ = *spoil(photos.encodings, photos.labels), 25
    with pytest.raises(MiLibError, match=message):
        recover_images(encodings, labels, epochs=epochs)
