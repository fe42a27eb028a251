from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import comb, logsumexp

from mi_lib import MiLibError
from mi_lib.datasets import Data
from mi_lib.experiments.jobs import Invert, MembershipInference
from mi_lib.inversion import BMI, Target
from mi_lib.models import ARCHITECTURES, Schedule, TrainClassifier, defences
from mi_lib.models.defences import TrainFolded, TrainPrivately, TrainSmoothed

PLAIN = TrainClassifier(
    data=Data("mnist-12k", per_class=4),
    architecture="lenet",
    width=0.125,
    size=16,
    schedule=Schedule(epochs=2, batch_size=10, learning_rate=0.02, weight_decay=0),
)
PRIVATE = TrainPrivately(**vars(replace(PLAIN, norm="group")), epsilon=2)


def epsilon_by_closed_form(sigma, rate, steps, delta):
    """Mironov et al.'s sum for whole orders, converted as in Balle et al."""
    bounds = []
    for order in range(2, 64):
        k = np.arange(order + 1)
        weights = comb(order, k) * rate**k * (1 - rate) ** (order - k)
        rdp = steps * logsumexp(k * (k - 1) / (2 * sigma**2), b=weights) / (order - 1)
        bounds.append(rdp + np.log1p(-1 / order) - np.log(delta * order) / (order - 1))
    return min(bounds)


def test_the_spent_epsilon_is_the_one_asked_for():
    info = PRIVATE.result().info
    expected = epsilon_by_closed_form(info["noise_multiplier"], rate=1 / 4, steps=8, delta=1e-5)
    assert 1.98 < info["epsilon"] <= 2 and info["epsilon"] == pytest.approx(expected, rel=0.01)


def test_private_training_stopped_after_every_step_has_the_same_epsilon(stop_after_every_step):
    expected = PRIVATE.result()
    found, stops = stop_after_every_step(PRIVATE)
    assert stops == 8 and found.info["epsilon"] == expected.info["epsilon"]
    torch.testing.assert_close(found.tensors, expected.tensors, rtol=0, atol=0)


@pytest.mark.parametrize("chunk", [7, 64])
def test_one_private_step_is_clipped_gradients_plus_noise_of_the_stated_size(chunk, monkeypatch):
    monkeypatch.setattr(defences, "CHUNK", chunk)
    everyone = Schedule(epochs=1, batch_size=40, learning_rate=1.0, weight_decay=0, milestones=(9,))
    job = replace(PRIVATE, schedule=everyone, epsilon=50, clip=0.5)
    model, data = job._build(defences.random_stream(0)), job.data.load().resized(16, 16)
    before, total = torch.nn.utils.parameters_to_vector(model.parameters()).detach(), 0
    for image, label in zip(defences.to_tensor(data.images), data.labels, strict=True):
        loss = torch.nn.functional.cross_entropy(model(image[None]), torch.tensor([label]))
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, model.parameters())])
        total = total + gradient * min(1, 0.5 / gradient.norm())
    after = torch.nn.utils.parameters_to_vector(job.model().parameters()).detach()
    noise = 40 * (before - after) - total
    spread = 0.5 * job.result().info["noise_multiplier"]
    assert noise.std() == pytest.approx(spread, rel=0.03)
    assert abs(noise @ total) / total.norm() < 4 * spread < total.norm() / 3


def test_an_empty_poisson_batch_is_still_a_step():
    job = replace(PRIVATE, schedule=replace(PLAIN.schedule, epochs=1, batch_size=1))
    info = job.result().info
    expected = epsilon_by_closed_form(info["noise_multiplier"], 1 / 40, 40, 1e-5)
    assert info["epsilon"] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"norm": "batch"}, "voids"), ({"epsilon": 0}, "positive"), ({"delta": 1}, "between")],
)
def test_settings_without_a_guarantee_are_refused(change, message):
    with pytest.raises(MiLibError, match=message):
        replace(PRIVATE, **change)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_folding_keeps_the_function_and_leaves_no_statistics(architecture):
    plain = replace(PLAIN, architecture=architecture, schedule=Schedule(epochs=1, batch_size=40))
    folded, images = TrainFolded(**vars(plain)).model(), torch.randn(4, 1, 16, 16)
    torch.testing.assert_close(folded(images), plain.model()(images), rtol=1e-3, atol=1e-4)
    assert not Target(folded, plain.input_shape, fast=False).has_statistics


def test_smoothing_settles_at_the_smoothed_confidence_and_memorising_shows_in_the_loss():
    plain = replace(PLAIN, schedule=replace(PLAIN.schedule, epochs=25))
    data = plain.data.load().resized(16, 16)
    logits = TrainSmoothed(**vars(plain), smoothing=0.3).model()(defences.to_tensor(data.images))
    confidence = logits.softmax(dim=1)[range(40), data.labels.tolist()].mean().item()
    assert confidence == pytest.approx(0.7 + 0.3 / 10, abs=0.08)

    attack = Invert(plain, plain.data, BMI(steps=1), per_class=1, seed=0)
    scores = MembershipInference(attack, Data("mnist-12k", "test", 30)).result().info["scores"]
    assert scores["loss_auc_low"] > 0.6
    assert scores["nearness_auc_low"] < 0.5 < scores["nearness_auc_high"]  # noise copies no one
