"""What a GPU does at once must be what a CPU does in turn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from mi_lib import checkpoint
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import load
from mi_lib.inversion import BMI, PatchMI, PatchMIPlus, Target
from mi_lib.inversion.losses import Diversity
from mi_lib.models import gan
from mi_lib.models.stacked import Stacked

SHAPE, AUX = (1, 16, 16), load("hangul-fonts").select(slice(20))
SMALL = PatchMI(steps=4, batch_size=6, generator_width=4, discriminator_width=8)


class Net(nn.Sequential):
    def __init__(self):
        convolutions = nn.Conv2d(1, 4, 4, 4), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten()
        super().__init__(*convolutions, nn.Linear(64, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))


class Mirrored(Net):
    def forward(self, x):
        return sum(super().forward(torch.cat([x, x.flip(3)])).chunk(2))


@pytest.fixture
def memory(monkeypatch):
    return lambda size: monkeypatch.setattr("mi_lib.inversion.attack.spare_memory", lambda _: size)


@pytest.mark.parametrize(
    "settings", [{}, {"pooling": "none", "least_squares": True}, {"terms": (Diversity(),)}]
)
def test_generators_trained_together_match_those_trained_alone(settings, memory, monkeypatch):
    monkeypatch.setattr("mi_lib.hardware.has_native_bf16", lambda device: False)
    attack, target = replace(SMALL, **settings), Target(Net(), SHAPE, precision="fp32")
    losses = []
    monkeypatch.setattr(gan, "require_finite", lambda loss, what: losses.append(loss.item()))
    alone = attack(target, AUX, per_class=4)
    memory(2**30)
    together = attack(target, AUX, per_class=4)
    *of_each_class, of_all = np.reshape(losses, (4, 2 * attack.steps))
    assert of_all == pytest.approx(sum(of_each_class), rel=1e-4)
    assert together.passes == alone.passes
    # Adam blows the rounding noise in a bias before BatchNorm up to a part of a grey level.
    assert np.abs(together.images - alone.images.astype(int)).max() <= 1


def test_stacked_batch_norms_get_the_only_layout_that_cudnn_takes_under_vmap(monkeypatch):
    layouts, batch_norm = [], nn.functional.batch_norm

    def noted(x, *arguments):
        layouts.append(x.is_contiguous())
        return batch_norm(x, *arguments)

    generators = [gan.Generator(SHAPE, 5, 4).to(memory_format=torch.channels_last) for _ in "ab"]
    monkeypatch.setattr(nn.functional, "batch_norm", noted)
    Stacked(generators)(torch.randn(6, 2, 5))
    assert layouts == [True] * 3


def test_generators_train_together_in_bf16(memory, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, False)
    target = Target(Net(), SHAPE)
    alone = SMALL(target, AUX, per_class=4).images.flatten()
    memory(2**30)
    assert np.corrcoef(alone, SMALL(target, AUX, per_class=4).images.flatten())[0, 1] > 0.95


def test_only_what_can_be_stacked_is(memory):
    memory(2**30)
    assert SMALL.groups_at_once(Target(Mirrored(), SHAPE)) == 1
    assert PatchMIPlus(conditional=False).groups_at_once(Target(Net(), SHAPE)) == 1


def test_batches_grow_with_memory_unless_their_size_was_chosen(memory):
    sizes, model = [], Net()
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    target = Target(model, SHAPE)

    def largest_batch(attack, spare):
        memory(spare), sizes.clear()
        assert len(attack(target, AUX, per_class=264).images) == 792
        return max(sizes)

    assert [largest_batch(BMI(steps=1), spare) for spare in (0, 2**29, 2**34)] == [99, 198, 792]
    assert largest_batch(BMI(steps=1, batch_size=99), 2**34) == 99


def test_the_memory_of_an_image_is_that_of_its_activations():
    model = nn.Sequential(nn.Conv2d(1, 50, 1), nn.Tanh(), nn.Flatten(), nn.Linear(12_800, 300))
    kept = Target(model, SHAPE, precision="fp32").bytes_per_image
    assert kept == pytest.approx(4 * 50 * 16 * 16, rel=0.1)


@pytest.mark.parametrize(("first", "then"), [(0, 2**30), (2**30, 0)])
def test_a_job_that_resumes_on_another_device_keeps_its_batches(
    first, then, memory, tmp_path, monkeypatch
):
    target, save = Target(Net(), SHAPE), Checkpoint._save
    memory(first)
    whole = SMALL(target, AUX, per_class=2)

    def save_and_stop(self):
        save(self)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "SAVE_EVERY_SECONDS", 0)
        patch.setattr(Checkpoint, "_save", save_and_stop)
        SMALL(target, AUX, per_class=2, checkpoint=Checkpoint(tmp_path / "state.pt"))
    memory(then)
    resumed = SMALL(target, AUX, per_class=2, checkpoint=Checkpoint(tmp_path / "state.pt"))
    assert np.array_equal(resumed.images, whole.images)
