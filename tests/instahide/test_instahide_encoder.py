import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from mi_lib.errors import MiLibError
from mi_lib.instahide import encode_gaussian, encode_images
from mi_lib.instahide.encoder import mixing_weights


def pictures(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 6, 5, 3), dtype=np.uint8)


@pytest.mark.parametrize("k_pub", [0, 3])
def test_gaussian_encodings_are_signed_unit_norm_mixes(k_pub):
    data = encode_gaussian(n=4, m=30, d=200, k_pub=k_pub, n_pub=5)
    for encoding, pair, support in zip(data.encodings, data.pairs, data.supports, strict=True):
        assert len({*pair}) == 2 and len({*support}) == k_pub
        mix = np.vstack([data.private[pair], data.public[support]]).sum(0) / np.sqrt(k_pub + 2)
        assert np.allclose(abs(encoding), abs(mix))
        assert 0.3 < np.mean(encoding * mix > 0) < 0.7


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(2, 12), st.integers(0, 999))
def test_weights_meet_the_schemes_bounds(k, seed):
    weights = mixing_weights(50, k, np.random.default_rng(seed))
    assert weights.shape == (50, k) and np.allclose(weights.sum(1), 1)
    assert weights.min() >= 0 and weights.max() <= 0.65 and weights[:, :2].sum(1).min() >= 0.3


def test_image_encodings_and_labels_follow_the_weights():
    private, public, classes = pictures(6), pictures(1, seed=1), np.array([0, 0, 1, 1, 2, 4])
    data = encode_images(private, classes, public, epochs=7, k=3)
    assert np.bincount(data.pairs.ravel()).tolist() == [14] * 6
    for row, ((a, b), weights) in enumerate(zip(data.pairs, data.weights, strict=True)):
        mix = np.tensordot(weights, np.stack([private[a], private[b], public[0]]) / 127.5 - 1, 1)
        assert np.allclose(abs(data.encodings[row]), abs(mix), atol=1e-6)
        assert np.allclose(data.labels[row], weights[:2] @ np.eye(5)[classes[[a, b]]])


def test_each_epoch_mixes_one_mirrored_and_cropped_view_of_each_image():
    private, public = pictures(5), pictures(1, seed=1)
    options = {"k": 4, "k_private": 3, "mirror": True, "crop_padding": 2}
    data = encode_images(private, np.arange(5), public, epochs=60, **options)
    assert np.bincount(data.pairs.ravel()).tolist() == [180] * 5
    assert len({*data.poses.ravel()}) == 50
    assert not (np.bincount((data.pairs * 50 + data.poses).ravel()) % 3).any()
    for row, weights in enumerate(data.weights):
        parts = []
        for image, pose in zip(data.pairs[row], data.poses[row], strict=True):
            mirrored, top, left = map(int, data.augmentation.poses[pose])
            canvas = ImageOps.expand(Image.fromarray(private[image]), 2)
            canvas = ImageOps.mirror(canvas) if mirrored else canvas
            parts.append(np.asarray(canvas.crop((left, top, left + 5, top + 6))))
        mix = np.tensordot(weights, np.stack([*parts, public[0]]) / 127.5 - 1, 1)
        assert np.allclose(abs(data.encodings[row]), abs(mix), atol=1e-6)
        assert np.allclose(data.labels[row], weights[:3] @ np.eye(5)[data.pairs[row]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"private": pictures(4) / 255}, "uint8"),
        ({"public": pictures(9)[:, :4]}, "one size"),
        ({"classes": np.arange(3)}, "one class"),
        ({"k": 1}, "k from 2"),
        ({"k_private": 7}, "k_private from 2 to k"),
        ({"crop_padding": -1}, "crop_padding"),
        ({"normalisation": "imagenet"}, "normalisation"),
    ],
)
def test_bad_encoder_input_is_refused(change, message):
    good = {"private": pictures(4), "classes": np.arange(4), "public": pictures(9), "epochs": 2}
    with pytest.raises(MiLibError, match=message):
        encode_images(**good | change)
