from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mi_lib import MiLibError
from mi_lib.datasets import Data
from mi_lib.experiments.jobs import HeldOutAccuracy
from mi_lib.models import (
    ARCHITECTURES,
    PAPER_SCHEDULES,
    Schedule,
    TrainClassifier,
    build_classifier,
)
from mi_lib.models.denoiser import Denoiser, PatchPrior
from mi_lib.models.gan import patch_discriminator
from mi_lib.models.training import crop_and_flip

TRAINING = TrainClassifier(
    data=Data("mnist-12k", per_class=60),
    architecture="lenet",
    width=0.25,
    schedule=Schedule(epochs=3, batch_size=32, learning_rate=0.03),
)


@pytest.mark.parametrize("norm", ["batch", "group", "none"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_maps_oblong_images_to_logits(architecture, norm):
    model = build_classifier(architecture, channels=3, classes=7, width=0.125, norm=norm)
    assert model(torch.zeros(2, 3, 28, 36)).shape == (2, 7)


@pytest.mark.parametrize(
    ("architecture", "millions"),
    [("resnet18", 11.17), ("vgg11", 9.23), ("vgg19", 20.04), ("resnext29", 4.77)],
)
def test_full_width_has_the_well_known_size(architecture, millions):
    with torch.device("meta"):
        model = build_classifier(architecture, channels=3, classes=10)
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)


def test_the_papers_schedule_equals_torchs_multistep():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.025)
    peer = torch.optim.lr_scheduler.MultiStepLR(optimiser, [10, 15, 18])
    for epoch in range(20):
        assert PAPER_SCHEDULES["mnist"].rate(epoch + 0.5) == pytest.approx(peer.get_last_lr()[0])
        optimiser.step()
        peer.step()


def test_training_learns_digits_and_leaves_the_global_seed_alone():
    before = torch.get_rng_state()
    accuracy = HeldOutAccuracy(TRAINING, Data("mnist-12k", "test", 20)).result().info["acc1"]
    assert accuracy > 0.8 and torch.equal(torch.get_rng_state(), before)


def test_a_diverged_loss_is_an_error_and_is_not_stored():
    job = replace(TRAINING, norm="none", schedule=Schedule(epochs=3, learning_rate=1e12))
    with pytest.raises(MiLibError, match=r"diverged.*Lower the learning rate"):
        job.result()
    assert not job.path.exists()


@given(st.integers(0, 1000))
def test_a_crop_is_a_window_of_the_padded_image(seed):
    image = torch.arange(3 * 8 * 6.0).view(1, 3, 8, 6)
    crop = crop_and_flip(image, torch.Generator().manual_seed(seed), pad=2)
    padded = torch.nn.functional.pad(image, [2] * 4, mode="reflect")
    windows = [padded[..., y : y + 8, x : x + 6] for y in range(5) for x in range(5)]
    assert any(torch.equal(crop, w) or torch.equal(crop, w.flip(3)) for w in windows)


def reach(output, image):
    """How many rows of `image` affect `output`."""
    return int(torch.autograd.grad(output, image)[0].abs().sum((0, 1, 3)).count_nonzero())


def test_each_patch_logit_sees_its_own_patch_alone():
    image = torch.randn(1, 1, 32, 32, requires_grad=True)
    logits = patch_discriminator(1, 16, patch=8, stride=4)(image)
    assert logits.shape == (1, 49) and reach(logits[0, 24], image) == 8


@pytest.mark.parametrize("dilations", [(0, 0, 0), (1, 1, 1)])
def test_the_denoiser_sees_just_its_receptive_field(dilations):
    image = torch.randn(1, 1, 33, 33, requires_grad=True)
    centre = Denoiser(1, 8, dilations)(image, 0.5)[0, 0, 16, 16]
    assert reach(centre, image) == PatchPrior(dilations=dilations).receptive_field
