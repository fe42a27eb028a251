"""Patch diffusion on large photographs and on faces, and what scores it. Nothing is downloaded."""

import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from mi_lib import MiLibError
from mi_lib.datasets import Data, ImageSet, load
from mi_lib.datasets.tensors import to_tensor
from mi_lib.experiments import start
from mi_lib.experiments.estimate import estimate_seconds
from mi_lib.experiments.given_model import ImageNetModel
from mi_lib.experiments.imagenet import JudgeOnImageNet, random_classes
from mi_lib.experiments.jobs import Invert, NameByNearestMean
from mi_lib.experiments.plan import plan
from mi_lib.experiments.profiles.real_models import PEOPLE, REAL_MODELS, RESNET18
from mi_lib.experiments.reproduce import find_notebooks
from mi_lib.inversion import DeepInversion, PatchDiffusion, Target
from mi_lib.inversion.attention import FixedAttention
from mi_lib.inversion.guidance import with_colours_of
from mi_lib.metrics.colour import colour_statistics
from mi_lib.models.aligned_denoiser import AlignedDenoiser, are_aligned
from mi_lib.models.denoiser import PatchPrior
from mi_lib.store import describe

BRIEF = PatchDiffusion(steps=10, prior=PatchPrior(steps=2, width=8))
FACES = load("orl-faces-small")


def tiny_cnn(channels=3, classes=3):
    torch.manual_seed(0)
    layers = nn.Conv2d(channels, 4, 8, 8), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, classes)).eval()


def tiny_vit():
    torch.manual_seed(0)
    shape = {"img_size": 160, "patch_size": 32, "embed_dim": 8, "depth": 1, "num_heads": 2}
    return timm.models.VisionTransformer(num_classes=3, **shape).eval()


@pytest.mark.parametrize(
    ("model", "shape", "canvases", "shown"),
    [
        (tiny_cnn(), (3, 32, 32), [32], [32]),
        (tiny_cnn(1), (1, 96, 72), [48, 96], [96, 96]),
        (tiny_cnn(), (3, 224, 224), [56, 112, 224], [112, 160, 224]),
        (tiny_vit(), (3, 160, 160), [40, 80, 160], [160, 160, 160]),
    ],
    ids=["small", "grey and oblong", "large", "one size only"],
)
def test_stages_follow_from_the_input_and_cost_what_they_say(model, shape, canvases, shown):
    target, aux, seen = Target(model, shape), load("dead-leaves"), []
    stages = BRIEF.stages(target, aux)
    assert [stage.canvas[0] for stage in stages] == canvases
    assert [stage.shown[0] for stage in stages] == shown
    observe = target.observe
    target.observe = lambda images, *rest: seen.append(images.numel()) or observe(images, *rest)
    found = BRIEF(target, aux, per_class=1)
    assert found.images.shape == (3, *shape[1:], shape[0])
    assert sum(seen) / found.images.size == pytest.approx(BRIEF.passes_an_image(target, aux))


def test_the_default_costs_at_most_35_passes_at_224():
    target = Target(tiny_cnn(), (3, 224, 224))
    assert PatchDiffusion().passes_an_image(target, load("dead-leaves")) <= 35


def test_small_photographs_keep_part_of_each_levels_noise(monkeypatch):
    class Blank(nn.Module):
        """It takes all of its input for noise, so the next level's must correlate with that."""

        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(()))

        def forward(self, noisy, sigma):
            seen.append(noisy.detach().flatten())
            return 0 * noisy

    seen, target, aux = [], Target(tiny_cnn(), (3, 32, 32)), load("dead-leaves")
    monkeypatch.setattr(PatchDiffusion, "_denoiser", lambda *_: Blank())
    replace(BRIEF, guidance=0)(target, aux, per_class=1)
    (stage,) = BRIEF.stages(target, aux)
    assert np.corrcoef(*seen[-3:-1])[0, 1] == pytest.approx(stage.kept_noise, abs=0.05)


def test_a_denoiser_cannot_tint_the_canvas():
    clean = torch.full((1, 3, 64, 64), 0.2)
    tinted = clean + torch.tensor([0.0, 0.0, 0.5]).view(3, 1, 1)
    assert torch.allclose(with_colours_of(clean, tinted, 0.0), clean, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"scale": 0.3}, {"is_causal": True}])
def test_fixed_attention_keeps_outputs_and_reaches_only_the_values(options):
    inputs = [each.requires_grad_() for each in torch.randn(3, 2, 2, 5, 4).unbind()]
    plain = F.scaled_dot_product_attention(*inputs, **options)
    with FixedAttention():
        fixed = F.scaled_dot_product_attention(*inputs, **options)
    query, key, value = torch.autograd.grad(fixed.square().sum(), inputs, allow_unused=True)
    assert torch.allclose(fixed, plain, atol=1e-5) and query is None and key is None
    assert torch.allclose(value, torch.autograd.grad(plain.square().sum(), inputs[2])[0], atol=1e-5)


def test_fixed_attention_covers_torchs_own_layer():
    layer, x = nn.MultiheadAttention(4, 2).eval(), torch.randn(5, 2, 4, requires_grad=True)
    with FixedAttention():
        fixed = layer(x, x, x)[0]
    expected = layer(x.detach(), x.detach(), x)[0]
    gradients = [torch.autograd.grad(y.square().sum(), x)[0] for y in (fixed, expected)]
    assert torch.allclose(*gradients, atol=1e-5)


def test_only_faces_count_as_aligned():
    assert are_aligned(FACES) and BRIEF.priors(FACES, FACES.input_shape) == []
    assert not any(are_aligned(load(name)) for name in ("cifar10-2k", "dead-leaves", "mnist-12k"))


def test_the_face_prior_denoises_strangers_and_keeps_their_build():
    denoiser = AlignedDenoiser(FACES.only_classes(PEOPLE[:20]), FACES.input_shape)
    clean = to_tensor(FACES.only_classes(PEOPLE[20:]).first_per_class(1).images)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    denoised = denoiser(clean + 0.5 * noise, 0.5)
    restored = denoiser.with_build_of(clean, denoised, 0.5)
    errors = [float(F.mse_loss(x, clean)) for x in (restored, denoised, denoiser.mean + 0 * clean)]
    assert errors == sorted(errors) and errors[1] < 0.5**2 / 4


def test_the_face_prior_works_from_one_small_image():
    attack, target = replace(BRIEF, aligned=True), Target(tiny_cnn(), (3, 16, 16))
    assert attack(target, FACES.select(slice(1)), per_class=1).images.std() > 5


def test_deepinversion_starts_at_half_the_size():
    target, sides = Target(tiny_cnn(), (3, 32, 32)), []
    observe = target.observe
    target.observe = lambda images, *rest: sides.append(images.shape[2]) or observe(images, *rest)
    DeepInversion(steps=6, coarse_share=2 / 3, flip=True)(target, FACES, per_class=1)
    assert sides == [16] * 4 + [32] * 2


def test_colour_statistics_of_flat_images():
    red, cyan, grey = (np.full((1, 4, 4, 3), c, np.uint8) for c in [(80, 0, 0), (0, 80, 80), 90])
    assert colour_statistics(grey) == {"colourfulness": 0, "colour_cast": 0}
    length = np.hypot(80, 40)
    assert colour_statistics(red)["colour_cast"] == pytest.approx(length)
    both = colour_statistics(np.concatenate([red, cyan]))
    assert both == pytest.approx({"colourfulness": 0.3 * length, "colour_cast": 0})


def test_pixels_name_held_out_faces_and_not_shuffled_ones():
    real, held_out = Data("orl-faces-small"), load("orl-faces-small", "test")
    shuffled = ImageSet("shuffled", held_out.images, np.roll(held_out.labels, 30))
    good, bad = (
        NameByNearestMean(images, real, "pixels").result().info["scores"]
        for images in (held_out, shuffled)
    )
    assert good["named_pixels"] > 0.7 and bad["named_pixels"] < 0.1
    assert good["likeness_pixels"] == bad["likeness_pixels"]


def test_tables_show_no_class_or_person_of_the_other_side():
    assert not set(random_classes(900)) & set(random_classes(100, tuning=True))
    for faces in (models.faces for models in REAL_MODELS.values()):
        assert sorted(faces.target.data.classes + faces.aux.classes) == list(PEOPLE)


def test_an_imagenet_model_is_attacked_and_judged(monkeypatch):
    monkeypatch.setattr(ImageNetModel, "model", lambda self: tiny_cnn(classes=1000))
    job = Invert(RESNET18, Data("dead-leaves"), DeepInversion(steps=2), 1, 0, (3, 999))
    (row,) = JudgeOnImageNet(job, (RESNET18,)).measure()
    assert job.load().labels.tolist() == [3, 999]
    assert (row["n"], row["judge"]) == (2, RESNET18.name) and row["acc1"] <= 0.5


@pytest.mark.parametrize("profile", ["smoke", "quick"])
def test_the_offline_profiles_plan_no_pretrained_network(profile):
    jobs = [job for path in find_notebooks(["15", "16"]) for job in plan(path, start(profile))]
    config = json.dumps(describe(jobs))
    assert "PatchDiffusion" in config and "timm/" not in config and "dinov2" not in config


def test_pricing_an_imagenet_attack_downloads_nothing(monkeypatch):
    monkeypatch.delattr(ImageNetModel, "model")
    monkeypatch.setattr(timm, "create_model", lambda name: tiny_cnn())
    assert estimate_seconds(Invert(RESNET18, Data("dead-leaves"), BRIEF, 1, 0, (0, 1))) > 0


def test_a_wrong_or_unreachable_model_is_named(monkeypatch):
    with pytest.raises(MiLibError, match="no model called 'resnet19'"):
        _ = ImageNetModel("timm/resnet19").input_shape

    def offline(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(MiLibError, match=r"Could not get timm/resnet18\.tv_in1k"):
        RESNET18.model()
