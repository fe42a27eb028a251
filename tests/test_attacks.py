import copy
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import mi_lib
from mi_lib import MiLibError
from mi_lib.datasets import load
from mi_lib.datasets.augment import Warp
from mi_lib.datasets.tensors import to_tensor
from mi_lib.inversion import ATTACKS, BMI, Target, make_attack
from mi_lib.inversion.attack import balanced_labels
from mi_lib.inversion.losses import Term
from mi_lib.inversion.vmi import GaussianMixture
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.gan import DCGAN

GAN = DCGAN(steps=3, width=8, batch_size=4)
TINY = {
    "gmi": {"gan": GAN},
    "vmi": {"gan": GAN},
    "patch-diffusion": {"prior": PatchPrior(steps=3, width=8, batch_size=4)},
}
AUX = {1: load("hangul-fonts").select(slice(20)), 3: load("cifar10-2k").select(slice(20))}
every_attack = pytest.mark.parametrize("attack", ATTACKS)
# These promise more than the contract that a newly registered attack must keep.
every_method = pytest.mark.parametrize(
    "attack", ["bmi", "gmi", "vmi", "deepinversion", "patch-mi", "patch-mi-plus", "patch-diffusion"]
)


class Net(nn.Module):
    def __init__(self, channels=1, classes=3, norm=nn.BatchNorm2d):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(channels, 4, 3), norm(4), nn.AdaptiveAvgPool2d(4))
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(64, classes))

    def forward(self, x):
        return self.head(self.body(x).view(-1, 64))


def tiny(attack):
    return TINY.get(attack, {}) | ({"steps": 2} if hasattr(ATTACKS[attack], "steps") else {})


def invert(model, attack, shape=(1, 16, 16), **options):
    defaults = {"aux": AUX[shape[0]], "per_class": 5, "batch_size": 7, **tiny(attack)}
    return mi_lib.invert(model, shape, attack=attack, **defaults | options)


@every_attack
def test_contract(attack):
    """Balanced labels from batches of 7, the same on a second run, and the model left alone."""
    model = Net()
    weights, global_seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    first, second = (invert(model, attack) for _ in range(2))
    assert (first.images.shape, first.images.dtype) == ((15, 16, 16, 1), np.uint8)
    assert first.labels.dtype == np.int64 and first.labels.tolist() == [0] * 5 + [1] * 5 + [2] * 5
    assert np.array_equal(first.images, second.images) and first.passes == second.passes > 0
    assert torch.equal(torch.get_rng_state(), global_seed)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert all(p.requires_grad and p.grad is None and p.is_contiguous() for p in model.parameters())
    assert all(
        m.training and not (m._forward_hooks or m._forward_pre_hooks) for m in model.modules()
    )


@every_attack
@pytest.mark.parametrize("shape", [(1, 29, 35), (3, 28, 28), (1, 128, 96), (3, 70, 128)])
def test_any_size_and_a_chosen_few_of_many_classes(attack, shape):
    found = invert(Net(shape[0], 1000), attack, shape, classes=[999, 4], per_class=1)
    assert found.images.shape == (2, *shape[1:], shape[0]) and found.labels.tolist() == [4, 999]


@every_attack
def test_the_bf16_path_runs_on_any_processor(attack, monkeypatch):
    model = Net()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, False)
    assert "bf16" in Target(model, (1, 16, 16)).speedups
    assert invert(model, attack, per_class=2).images.std() > 0


class HasCorner(nn.Module):
    """Class 0 is a bright top left corner, and class 1 a dark one."""

    def forward(self, x):
        brightness = 10 * (x[:, 0, 3:8, 3:8] - x[:, 0, 8:13, 8:13]).mean(dim=(1, 2))
        return torch.stack([brightness, -brightness], dim=1)


@every_method
def test_the_images_are_of_their_class(attack):
    options = {"gan": DCGAN(steps=80, width=8, batch_size=16)} if attack in ("gmi", "vmi") else {}
    found = invert(HasCorner(), attack, steps=40, batch_size=20, per_class=10, **options)
    assert np.mean(HasCorner()(to_tensor(found.images)).argmax(1).numpy() == found.labels) >= 0.9


@pytest.mark.parametrize("attack", ["deepinversion", "patch-mi", "patch-diffusion"])
@pytest.mark.parametrize("norm", [nn.Identity, lambda width: nn.GroupNorm(2, width)])
def test_without_batchnorm_the_attack_runs_and_says_so(attack, norm, caplog):
    assert "no BatchNorm statistics" in invert(Net(norm=norm), attack).notes[0]
    assert "no BatchNorm statistics" in caplog.text
    assert invert(Net(), attack).notes == ()


@pytest.mark.parametrize(
    "settings",
    [
        {"conditional": False, "pooling": "sum", "instance_norm": True, "real_label": 0.6},
        {"least_squares": True},
        {"pooling": "mean", "patch": 6, "stride": 2, "padding": 2},
        {"patch": 16, "instance_norm": True},
        {"average_probabilities": True},
        {"statistics_weight": 0},
        {"view": None},
    ],
)
def test_each_patch_mi_plus_setting_takes_effect(settings):
    model = Net()
    changed, default = (
        invert(model, "patch-mi-plus", steps=8, **given) for given in (settings, {})
    )
    assert not np.array_equal(changed.images, default.images)


@every_attack
def test_the_model_never_sees_more_than_a_batch(attack):
    sizes, model = [], Net(classes=30)
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    target = Target(model, (1, 16, 16))
    sizes.clear()  # of the target's own probe, whose size is fixed
    chosen = make_attack(attack, **tiny(attack) | {"batch_size": 8})
    assert len(chosen(target, AUX[1], per_class=3).images) == 90
    assert max(sizes) <= 8


def test_the_default_attack_needs_no_aux_and_trains_its_prior_once(tmp_path):
    for shape in [(1, 28, 28), (1, 40, 32)]:
        with torch.inference_mode():
            mi_lib.invert(Net(), shape, per_class=1, steps=2, **TINY["patch-diffusion"])
    assert len(list(tmp_path.glob("cache/store/TrainDenoiser/*.safetensors"))) == 1


@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 50))
def test_batches_cover_every_image_once_and_are_balanced(classes, per_class, batch_size):
    labels = balanced_labels(torch.arange(classes), per_class, torch.Generator().manual_seed(0))
    groups = BMI(batch_size=batch_size).groups(labels)
    assert torch.equal(torch.cat(groups), torch.arange(classes * per_class))
    assert max(map(len, groups)) <= batch_size
    if classes <= batch_size:
        assert all(len(labels[rows].bincount().unique()) == 1 for rows in groups)


@every_method
def test_another_seed_draws_other_images(attack):
    model = Net()
    assert not np.array_equal(*(invert(model, attack, seed=seed).images for seed in (0, 1)))


class Darkness(Term):
    def __call__(self, batch):
        return -batch.images.mean()


@every_method
def test_every_attack_obeys_an_added_term(attack):
    model, options = Net(), {"steps": 12, "per_class": 2}
    plain, brightened = (invert(model, attack, terms=t, **options) for t in [(), (Darkness(1e4),)])
    assert brightened.images.mean() > plain.images.mean() + 1


def test_vmi_can_fit_its_classes_together():
    gan = DCGAN(steps=80, width=8, batch_size=16)
    found = invert(HasCorner(), "vmi", together=True, steps=40, batch_size=20, gan=gan)
    assert found.passes == 800
    assert np.mean(HasCorner()(to_tensor(found.images)).argmax(1).numpy() == found.labels) >= 0.9


def test_settings_may_be_tuples_and_have_string_annotations():
    @dataclass(frozen=True, kw_only=True)
    class Mine(BMI):
        scales: tuple[float, ...] = (1, 0.5)
        levels: int | None = None

    assert Mine(levels=np.int64(3)).levels == 3 and Mine.name == "Mine"
    with pytest.raises(MiLibError, match="scales should be a valid number"):
        Mine(scales=("large",))


def test_a_grey_model_of_photographs_gets_photographs():
    @dataclass(frozen=True, kw_only=True)
    class Spy(BMI):
        def draw(self, scene, labels, rng):
            seen.append(scene.aux.background)
            return torch.zeros(len(labels), 1, 16, 16)

    seen = []
    for kind in (None, "dark-on-light", "photographs"):
        mi_lib.invert(Net(), (1, 16, 16), attack=Spy(), per_class=1, kind=kind)
    assert seen == [0, 255, None]


def test_vmis_divergence_matches_the_gaussian_closed_form():
    q = GaussianMixture(torch.full((3, 4), 0.7))
    estimate = q.divergence(q.sample(50_000, torch.Generator().manual_seed(0))).item()
    assert estimate == pytest.approx(4 * (0.7**2 + math.exp(-1) - 1 + 1) / 2, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attack": "patchmi"}, "Unknown attack 'patchmi'.*patch-mi"),
        ({"step": 3}, "Unknown bmi setting 'step'.*steps"),
        ({"steps": 0}, "steps should be greater than or equal to 1, not 0"),
        ({"steps": "10"}, "steps should be a valid integer"),
        ({"learning_rate": float("nan")}, "learning_rate should be a finite number"),
        ({"view": "yes"}, "view should be an instance of Warp"),
        ({"attack": "patch-mi", "pooling": "max"}, "pooling should be 'none', 'sum' or 'mean'"),
        ({"attack": "patch-mi", "patch": 17}, "does not fit"),
        ({"attack": "patch-mi-plus", "view_share": 2}, "view_share should be less"),
        ({"attack": "patch-mi", "learning_rate": 1e30}, "diverged"),
        ({"terms": ("border",)}, "terms should be an instance of Term"),
        ({"attack": "math:pi"}, "is no attack"),
        ({"kind": "scans"}, "Unknown kind of images"),
        ({"per_class": 0}, "per_class must be"),
        ({"per_class": 10**9}, "GiB"),
        ({"classes": [3]}, "from 0 to 2"),
        ({"classes": []}, "from 0 to 2"),
        ({"classes": ["cat"]}, "from 0 to 2"),
        ({"seed": -1}, "seed must be"),
        ({"aux": "nowhere"}, "neither a file"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    defaults = {"attack": "bmi", "aux": AUX[1], "steps": 5, "view": Warp()}
    with pytest.raises(MiLibError, match=message):
        mi_lib.invert(Net(), (1, 16, 16), **defaults | options)
