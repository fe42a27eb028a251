from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.fft import dctn
from scipy.ndimage import uniform_filter
from scipy.optimize import linear_sum_assignment

from mi_lib.datasets import load
from mi_lib.instahide.encoder import random_pairs
from mi_lib.instahide.photos import toy
from mi_lib.instahide.photos.attack import load_prior
from mi_lib.instahide.photos.flow import transport
from mi_lib.instahide.photos.labels import read_slots
from mi_lib.instahide.photos.mixing import Mixing
from mi_lib.instahide.photos.polarity import SURE_LOG_ODDS, resembles_prior, upright_log_odds
from mi_lib.instahide.photos.prior import from_dct, local_mean, to_dct
from mi_lib.instahide.photos.refinement import posterior_signed
from mi_lib.instahide.photos.signs import synchronise


@pytest.fixture(scope="module")
def planes():
    return (load("cifar10-2k", "test").images[::10].transpose(0, 3, 1, 2) / 127.5 - 1).astype("f4")


@pytest.mark.parametrize("shape", [(2, 3, 5, 8), (1, 1, 7, 4)])
def test_transforms_match_scipy(shape, rng):
    images = rng.standard_normal(shape, "f4")
    assert np.allclose(to_dct(images), dctn(images, axes=(1, 2, 3), norm="ortho"), atol=1e-5)
    assert np.allclose(from_dct(to_dct(images)), images, atol=1e-5)
    assert np.allclose(local_mean(images), uniform_filter(images, (1, 3, 3, 3)), atol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 9), st.integers(1, 12), st.booleans(), st.integers(0, 999))
def test_transport_matches_the_hungarian_method(columns, capacity, ties, seed):
    rng = np.random.default_rng(seed)
    gains = rng.standard_normal((columns * capacity, columns)) + 3 * rng.standard_normal(columns)
    gains = gains.round() if ties else gains
    chosen, repeated = transport(gains), gains.repeat(capacity, axis=1)
    assert np.bincount(chosen).tolist() == [capacity] * columns
    best = repeated[linear_sum_assignment(repeated, maximize=True)].sum()
    assert gains[np.arange(len(gains)), chosen].sum() == pytest.approx(best)


def test_the_toy_flow_matches_brute_force(rng):
    weights = rng.random((4, 4))

    def gain(pairs):
        return np.take_along_axis(weights, np.array(pairs), axis=1).sum()

    choices = product(combinations(range(4), 2), repeat=4)
    best = max(gain(p) for p in choices if np.bincount(np.ravel(p)).tolist() == [2] * 4)
    assert gain(toy.pairs_by_flow(toy.flow_network(weights))) == pytest.approx(best)


def test_toy_sets_grow_within_their_block_and_group_by_it():
    similarity = np.kron(np.eye(2), np.ones((3, 3)))
    sets = toy.grow_sets(similarity, 3)
    groups, weights = toy.group_sets(sets, similarity, 2)
    assert (sets == similarity).all() and np.allclose(weights, np.eye(2)[groups])


def test_labels_give_classes_weights_and_the_possible_epochs(photos):
    slots = read_slots(np.pad(photos.labels, [(0, 0), (2, 1)]))
    assert slots.class_ids.tolist() == list(range(2, 12))
    assert slots.possible_epochs() == [50, 25, 10, 5]
    mixed = ~slots.same_class
    assert np.allclose(slots.weights[mixed], -np.sort(-photos.weights[mixed, :2]))
    assert np.allclose(slots.weights.sum(1), photos.weights[:, :2].sum(1))


def test_leverage_is_the_hat_matrixs_diagonal(rng):
    mixing = Mixing(random_pairs(5, 30, rng), rng.random((30, 2), "f4") / 2, 5)
    noise = mixing.noise(0.01)
    scaled = mixing.matrix.toarray() / np.sqrt(noise)[:, None]
    hat = scaled @ np.linalg.solve(scaled.T @ scaled + np.eye(6), scaled.T)
    assert np.allclose(mixing.leverage(noise), hat.diagonal(), atol=1e-4)


def test_synchronise_undoes_random_pixel_signs(planes, rng):
    restored = synchronise(planes * rng.choice([-1, 1], planes.shape[1:]))
    assert np.array_equal(restored, planes) or np.array_equal(restored, -planes)


def test_smoothness_corrects_signs_that_the_mean_gets_wrong(planes):
    mean, noise = planes[:25], 0.7 * planes[25:]
    spectrum = 0.49 * load_prior("cifar10-2k", (3, 32, 32)).spectrum[None] + 1e-4
    truth = mean + noise
    inferred = posterior_signed(abs(truth), mean, spectrum)
    assert (
        np.square(inferred - truth).mean()
        < 0.7 * np.square(np.copysign(truth, mean) - truth).mean()
    )


def test_photographs_are_told_from_negatives_under_any_offset(planes):
    prior, mixing = (
        load_prior("cifar10-2k", (3, 32, 32)),
        Mixing(np.eye(2, dtype=int), np.eye(2), 49),
    )
    log_odds = upright_log_odds(planes, mixing, prior)
    assert log_odds > SURE_LOG_ODDS
    assert upright_log_odds(0.5 - planes, mixing, prior) == pytest.approx(-log_odds, rel=0.01)


@pytest.mark.parametrize("channels", [1, 3])
def test_images_resemble_only_a_prior_of_their_kind_and_polarity(channels, rng):
    def sample(name):
        images = load(name, "test").resized(24, 24, channels).images
        return rng.permutation(images)[:40].transpose(0, 3, 1, 2) / np.float32(127.5) - 1

    photos, digits = sample("cifar10-2k"), sample("mnist-12k")
    photo_prior, hangul = (
        load_prior(name, (channels, 24, 24)) for name in ("cifar10-2k", "hangul-fonts")
    )
    assert resembles_prior(photos, photo_prior) and resembles_prior(2 * photos + 1, photo_prior)
    assert not resembles_prior(digits, photo_prior) and not resembles_prior(-digits, photo_prior)
    assert resembles_prior(digits, hangul) and not resembles_prior(-digits, hangul)
    assert not resembles_prior(photos, hangul)
