from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.fft import dctn
from scipy.ndimage import uniform_filter
from scipy.optimize import nnls

from mi_lib.datasets import load
from mi_lib.instahide.augmentation import Augmentation
from mi_lib.instahide.encoder import encode_images, random_pairs
from mi_lib.instahide.photos import toy
from mi_lib.instahide.photos.attack import load_prior
from mi_lib.instahide.photos.clustering import tight_groups
from mi_lib.instahide.photos.labels import read_labels
from mi_lib.instahide.photos.mixing import Mixing
from mi_lib.instahide.photos.padding import crop_padding
from mi_lib.instahide.photos.polarity import SURE_LOG_ODDS, resembles_prior, turned_upright
from mi_lib.instahide.photos.prior import from_dct, local_mean, to_dct
from mi_lib.instahide.photos.pursuit import SHORTLIST, best_mix, shortlists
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


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(2, 4), st.integers(0, 999))
def test_the_best_mix_matches_non_negative_least_squares(slots, seed):
    rng = np.random.default_rng(seed)
    atoms = rng.standard_normal((8, 200))
    target = rng.uniform(-0.3, 1, 8) @ atoms
    listed = rng.integers(8, size=slots * SHORTLIST)
    found = best_mix(
        listed[None], (atoms[listed] @ atoms[listed].T)[None], (atoms[listed] @ target)[None]
    )
    (members,), (weights,) = found
    choices = product(*listed.reshape(slots, -1))
    best = min(nnls(atoms[sorted({*choice})].T, target)[1] for choice in choices)
    assert np.linalg.norm(target - weights @ atoms[members]) == pytest.approx(best, rel=1e-3)


def test_shortlists_hold_only_what_is_allowed():
    scores = np.array([[[5.0, 4, 3, 2, 1], [1, 2, 3, 4, 5]]])
    allowed = np.array([[[0, 1, 1, 1, 1], [1, 1, 0, 0, 0]]], bool)
    assert shortlists(scores, allowed).tolist() == [[1, 2, 3, 1, 0, 1]]


def test_tight_groups_show_each_cluster_once(rng):
    clusters = rng.permutation(np.arange(12).repeat(rng.integers(6, 40, 12)))
    points = np.eye(60)[clusters] + 0.08 * rng.standard_normal((len(clusters), 60))
    groups = clusters[tight_groups(points)]
    assert (groups == groups[:, :1]).all() and sorted(groups[:, 0]) == [*range(12)]


@pytest.mark.parametrize(("mirror", "padding"), [(False, 0), (True, 0), (False, 1), (True, 2)])
def test_pasting_is_the_adjoint_of_viewing(mirror, padding, rng):
    augmentation, images = Augmentation(mirror, padding), rng.standard_normal((3, 2, 5, 6))
    views = augmentation.all_views(images)
    other = rng.standard_normal(views.shape)
    assert (views * other).sum() == pytest.approx((images * augmentation.pasted(other)).sum())
    assert np.array_equal(views[augmentation.upright], images[0])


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


def test_labels_give_classes_and_their_sizes(photos):
    labels = read_labels(np.pad(photos.labels, [(0, 0), (2, 1)]))
    assert labels.class_ids.tolist() == list(range(2, 12)) and labels.slots == 2
    assert np.allclose(labels.slot_counts(), 100)
    classes = load("cifar10-2k", "test").first_per_class(2).labels
    assert np.allclose(
        labels.shared_out(classes[photos.pairs], photos.weights[:, :2]), photos.weights[:, :2]
    )
    assert read_labels(photos.labels.round(2)).precision < labels.precision


def test_slots_take_a_labels_classes_in_order_and_a_spare_one_any_of_them():
    labels = read_labels([[0.1, 0, 0.4, 0], [0, 0.2, 0.1, 0.3]])
    allowed = labels.allowed(slice(None), 3, np.arange(4))
    classes = [[np.flatnonzero(slot).tolist() for slot in row] for row in allowed]
    assert classes == [[[2], [0], [0, 2]], [[3], [1], [2]]]


def test_leverage_is_the_hat_matrixs_diagonal(rng):
    mixing = Mixing(random_pairs(5, 30, rng), rng.random((30, 2), "f4") / 2, np.zeros(5, int))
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
    prior = load_prior("cifar10-2k", (3, 32, 32))
    sign, log_odds = turned_upright(planes, prior)
    assert sign == 1 and log_odds > SURE_LOG_ODDS
    assert turned_upright(0.5 - planes, prior) == (-1, pytest.approx(log_odds, rel=0.01))


def test_faces_are_guessed_upright_and_a_prior_of_faces_makes_it_sure():
    faces = load("orl-faces-small", "test").resized(32, 32).images.transpose(0, 3, 1, 2)
    negatives = 1 - faces / np.float32(127.5)
    assert turned_upright(negatives, load_prior("cifar10-2k", (1, 32, 32))) == (-1, 0)
    sign, log_odds = turned_upright(negatives, load_prior("orl-faces-small", (1, 32, 32)))
    assert sign == -1 and log_odds > SURE_LOG_ODDS


@pytest.mark.parametrize("padding", [0, 1, 2, 4])
def test_the_crops_padding_is_found(encode_photos, padding):
    data = encode_photos(size=(24, 24, 3), crop_padding=padding)
    assert crop_padding(abs(data.encodings.transpose(0, 3, 1, 2))) == padding


def test_a_black_frame_is_no_padding(photos):
    framed = np.pad(photos.private, [(0, 0), (3, 3), (3, 3), (0, 0)])
    data = encode_images(framed, np.arange(20), framed, epochs=25)
    assert crop_padding(abs(data.encodings.transpose(0, 3, 1, 2))) == 0


def test_undoing_a_pose_restores_what_the_crop_kept(rng):
    augmentation, image = Augmentation(True, 2), 1 + rng.random((1, 1, 7, 8))
    views, poses = augmentation.all_views(image), np.arange(50)
    restored = augmentation.views(augmentation.padded(views, 0), poses, augmentation.undone(poses))
    assert ((restored == image) | (restored == 0)).all() and restored[..., 2:-2, 2:-2].all()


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


def test_a_handful_of_images_cannot_pass_for_the_priors_kind(planes):
    # Ten photographs of clothing are often as near the prior as these, and vote for negatives.
    prior = load_prior("cifar10-2k", (3, 32, 32))
    assert resembles_prior(planes, prior)
    assert not any(resembles_prior(planes[start::5], prior) for start in range(5))
