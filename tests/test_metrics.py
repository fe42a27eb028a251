import numpy as np
import prdc as peer
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import top_k_accuracy_score

from mi_lib import MiLibError, metrics
from mi_lib.datasets import to_uint8
from mi_lib.metrics import features
from mi_lib.models import build_classifier

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(8, 60), st.integers(8, 60), st.integers(1, 5))
def test_prdc_equals_the_reference_package(seed, reals, fakes, k):
    rng = np.random.default_rng(seed)
    real, fake = rng.normal(size=(reals, 5)), rng.normal(0.3, 1.2, size=(fakes, 5))
    assert metrics.prdc(real, fake, k) == pytest.approx(peer.compute_prdc(real, fake, k))


def test_prdc_is_the_same_in_several_blocks():
    real, fake = np.random.default_rng(0).normal(size=(2, 2500, 3))
    assert metrics.prdc(real, fake) == pytest.approx(peer.compute_prdc(real, fake, 3))


@pytest.mark.parametrize("value", [0, 0.1, 1e6])
def test_identical_constant_features_are_a_perfect_match(value):
    scores = metrics.prdc(np.full((9, 4), value), np.full((9, 4), value))
    assert scores["precision"] == scores["coverage"] == scores["recall"] == 1


def test_fakes_collapsed_on_a_real_point_have_high_density_and_low_coverage():
    real = np.random.default_rng(0).normal(size=(200, 8))
    central = real[np.linalg.norm(real, axis=1).argmin()]
    scores = metrics.prdc(real, np.tile(central, (200, 1)))
    assert scores["density"] > 1 and scores["coverage"] < 0.15 and scores["recall"] == 1 / 200


def test_per_class_scores_notice_swapped_classes():
    labels = np.repeat([0, 1], 20)
    points = np.random.default_rng(0).normal(size=(40, 3)) + 50 * labels[:, None]
    assert metrics.prdc_per_class(points, labels, points, labels)["coverage"] == 1
    assert metrics.prdc_per_class(points, labels, points, 1 - labels)["coverage"] == 0


@given(SEEDS, st.integers(2, 40), st.floats(0.1, 3), st.floats(-2, 2))
def test_frechet_distance_of_a_scaled_and_shifted_copy_has_a_closed_form(seed, n, scale, shift):
    x = np.random.default_rng(seed).normal(size=(n, 12))
    x -= x.mean(axis=0)
    expected = 12 * shift**2 + (1 - scale) ** 2 * x.var(axis=0, ddof=1).sum()
    assert metrics.frechet_distance(x, scale * x + shift) == pytest.approx(expected, abs=1e-9)


@given(SEEDS)
def test_frechet_distance_equals_the_matrix_square_root_formula(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=(n, 6)) @ rng.normal(size=(6, 6)) for n in (50, 70))
    root = scipy.linalg.sqrtm(np.cov(a.T) @ np.cov(b.T)).real
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(np.cov(a.T) + np.cov(b.T) - 2 * root)
    assert metrics.frechet_distance(a, b) == pytest.approx(expected, rel=1e-6)


def test_fid_of_ten_against_ten_is_finite_and_real():
    distance = metrics.frechet_distance(*np.random.default_rng(0).random((2, 10, 2048)))
    assert isinstance(distance, float) and 0 < distance < np.inf


@pytest.mark.parametrize("metric", [metrics.frechet_distance, metrics.prdc])
@pytest.mark.parametrize(
    ("fake", "message"),
    [(np.ones((1, 3)), "at least"), (np.ones((9, 2)), "same D"), (np.full((9, 3), np.nan), "NaN")],
)
def test_bad_features_are_refused(metric, fake, message):
    with pytest.raises(MiLibError, match=message):
        metric(np.ones((9, 3)), fake)


@given(SEEDS)
def test_accuracies_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    probabilities, labels = rng.dirichlet(np.ones(8), 30), rng.integers(8, size=30)
    expected = {
        f"acc{k}": top_k_accuracy_score(labels, probabilities, k=k, labels=range(8)) for k in (1, 5)
    }
    expected["confidence"] = probabilities[range(30), labels].mean()
    assert metrics.accuracies(np.log(probabilities), labels) == pytest.approx(expected)


def test_an_undecided_evaluator_gives_no_credit():
    scores = metrics.accuracies(np.zeros((4, 5)), np.zeros(4, int))
    assert scores["acc1"] == 0 and np.isnan(scores["acc5"])


def test_one_set_in_any_range_scores_the_same_or_is_refused():
    model = build_classifier("vgg11", channels=1, classes=3, width=0.125)
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    expected = metrics.classifier_outputs(model, images)[1]
    for scaled, span in [(images / 255, (0, 1)), (images / 127.5 - 1, (-1, 1))]:
        assert np.array_equal(
            metrics.classifier_outputs(model, to_uint8(scaled, span))[1], expected
        )
        with pytest.raises(MiLibError, match=rf"float64 in \[{span[0]}, 1\]"):
            metrics.inception_features(scaled)


def test_black_and_white_reach_inception_as_minus_one_and_one(monkeypatch):
    class Extremes(torch.nn.Module):
        def forward(self, batch):
            assert batch.shape[1:] == (3, 299, 299)
            return torch.stack(batch.flatten(1).aminmax(dim=1), dim=1).repeat(1, 1024)

    monkeypatch.setattr(features, "load_inception", lambda: torch.nn.Sequential(Extremes()))
    images = np.stack([np.full((28, 28), level, np.uint8) for level in (0, 255)])
    assert np.allclose(metrics.inception_features(images)[:, :2], [[-1, -1], [1, 1]])


def test_the_folded_inception_equals_timms(monkeypatch):
    import timm

    plain, batch = timm.create_model("inception_v3", num_classes=0), torch.rand(2, 3, 99, 99)
    with torch.no_grad():
        for _ in range(3):
            plain(batch)  # moves the running statistics off their defaults
        expected = plain.eval()(batch)
        monkeypatch.setattr(timm, "create_model", lambda *args, **options: plain)
        folded = features.load_inception.__wrapped__()
        assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
        assert (folded(batch) - expected).norm() < 1e-4 * expected.norm()


def test_inception_in_bf16_stays_near_fp32(monkeypatch):
    import timm

    network = timm.create_model("inception_v3", num_classes=0).eval()
    images = np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype=np.uint8)
    monkeypatch.setattr(features, "load_inception", lambda: network)
    with torch.no_grad():
        expected = network(features.inception_input(features.to_tensor(images))).numpy()
    for bf16, tolerance in [(False, 1e-5), (True, 0.03)]:
        monkeypatch.setattr(features, "has_native_bf16", lambda device, bf16=bf16: bf16)
        error = np.linalg.norm(metrics.inception_features(images) - expected)
        assert error < tolerance * np.linalg.norm(expected)


def test_missing_inception_weights_are_an_error_not_a_swap(monkeypatch):
    def offline(*args, **options):
        raise ConnectionError

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(MiLibError, match=r"inception_v3.*HF_HOME"):
        features.load_inception.__wrapped__()
