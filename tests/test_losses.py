"""Each loss against its formula, on inputs small enough to work out by hand."""

import math
from dataclasses import fields, replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import load
from mi_lib.datasets.augment import Warp
from mi_lib.experiments.profiles import SUITES
from mi_lib.inversion import GMI, PatchMI, PatchMIPlus, Scene, Target, losses
from mi_lib.inversion.objective import Objective
from mi_lib.models import gan

SHAPE, LABELS = (1, 8, 8), torch.tensor([0, 1])


class Brightness(nn.Module):
    """Logits (m, −m) for mean brightness m, behind a layer that expects mean 0.1 and variance 4."""

    def __init__(self, norm=None):
        super().__init__()
        self.norm = norm or nn.BatchNorm2d(1, eps=1e-9)
        if norm is None:
            self.norm.running_mean.fill_(0.1), self.norm.running_var.fill_(4)

    def forward(self, x):
        mean = (x + 0 * self.norm(x)).mean(dim=(1, 2, 3))
        return torch.stack([mean, -mean], dim=1)


class Negative(Warp):
    def __call__(self, images, rng):
        return -images


def flat(*levels):
    return torch.tensor(levels).view(-1, 1, 1, 1).expand(-1, *SHAPE).clone()


def value(term, images, labels=LABELS, background=-1.0, model=None):
    target = Target(model or Brightness(), SHAPE, precision="fp32")
    return Objective([term], target, background)(images, labels, torch.Generator()).item()


def log_p(margin):
    return -math.log1p(math.exp(-margin))


@pytest.fixture(autouse=True)
def logits_as_they_are(monkeypatch):
    monkeypatch.setattr("mi_lib.inversion.outputs.logit_scale", lambda *_: 1.0)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, -(log_p(1) + log_p(-0.5)) / 2),
        ({"logit_weight": 2}, -(log_p(1) + log_p(-0.5)) / 2 - 2 * (0.5 - 0.25) / 2),
        ({"view": Negative()}, -(log_p(1) + log_p(-1) + log_p(-0.5) + log_p(0.5)) / 4),
        # Eq. 17: p(y | x) and p(y | −x) sum to 1 here, so their mean is a half.
        ({"view": Negative(), "average_probabilities": True}, math.log(2)),
    ],
)
def test_identity(settings, expected):
    assert value(losses.Identity(3, **settings), flat(0.5, 0.25)) == pytest.approx(3 * expected)


def test_statistics_in_both_forms():
    images = flat(1.0, 0.0)  # mean 0.5, variance 0.25
    kl = math.log(2 / 0.5) + (0.25 + 0.4**2) / (2 * 4) - 0.5
    assert value(losses.Statistics(), images) == pytest.approx(kl, rel=1e-5)
    assert value(losses.FeatureDistribution(), images) == pytest.approx(0.4 + 3.75, rel=1e-5)


def test_the_feature_distribution_sums_each_layers_norms_even_when_folded():
    model = nn.Sequential(
        nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Conv2d(3, 5, 6), nn.BatchNorm2d(5),
        nn.Flatten(),
    )  # fmt: skip
    model(3 * torch.randn(9, *SHAPE) + 1)
    model, images, expected = model.eval(), torch.rand(6, *SHAPE), 0
    for index in (1, 4):
        variance, mean = torch.var_mean(model[:index](images), dim=(0, 2, 3), correction=0)
        expected += (mean - model[index].running_mean).norm()
        expected += (variance - model[index].running_var).norm()
    found = value(losses.FeatureDistribution(), images, torch.arange(6) % 5, model=model)
    assert found == pytest.approx(expected.item(), rel=1e-4)


class Textbook(nn.Module):
    """Written from scratch, with plain attributes of another name and shape."""

    def __init__(self):
        super().__init__()
        self.moving_mean, self.moving_var = torch.zeros(1, 1, 1, 1), torch.ones(1, 1, 1, 1)

    def forward(self, x):
        return (x - self.moving_mean) / self.moving_var.sqrt()


class Renorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(1))
        self.register_buffer("running_std", torch.full((1,), 2.0))

    def forward(self, x):
        return (x - self.running_mean) / self.running_std


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (FrozenBatchNorm2d(1), 0.5 + 0.75),
        (Textbook(), 0.5 + 0.75),
        (Renorm(), 0.5 + 3.75),
        (nn.InstanceNorm2d(1, track_running_stats=True), 0.5 + 1),  # each image is flat
        (nn.InstanceNorm2d(1), 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_layer_with_running_statistics_counts(layer, expected):
    found = value(losses.FeatureDistribution(), flat(1.0, 0.0), model=Brightness(layer))
    assert found == pytest.approx(expected, abs=1e-4)


def test_diversity_compares_classmates_alone():
    found = value(losses.Diversity(), flat(0.0, 0.9, 0.5, 0.7), LABELS.repeat(2))
    assert found == pytest.approx(-(math.log(0.5001) + math.log(0.2001)) / 2, rel=1e-5)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=20))
def test_a_classmate_is_another_image_of_the_class_wherever_there_is_one(values):
    labels = torch.tensor(values)
    mates = losses.classmates(labels)
    assert torch.equal(labels[mates], labels)
    assert torch.equal(mates == torch.arange(len(labels)), labels.bincount()[labels] == 1)


def test_the_border_charges_drawings_for_ink_at_the_edge():
    centre, corner = flat(-1.0, -1.0), flat(-1.0, -1.0)
    centre[..., 3:5, 3:5], corner[0, 0, 0, 0] = 1, 1
    assert value(losses.Border(), centre) == 0 == value(losses.Border(), corner, background=None)
    assert value(losses.Border(), corner) == pytest.approx(2 / 128)


def test_total_variation_and_norm_of_a_ramp():
    ramp = flat(0.0, 0.0) + 0.1 * torch.arange(8)
    assert value(losses.TotalVariation(), ramp) == pytest.approx(0 + 0.1 + 0.1 + 0.1)
    assert value(losses.PixelNorm(), ramp) == pytest.approx(0.1 * math.sqrt(140 / 8))


def test_fillers_count_as_whole_classes():
    terms = [losses.Identity(), losses.Statistics(2)]
    objective = Objective(terms, Target(Brightness(), SHAPE, precision="fp32"), None)
    filled = objective(flat(0.5, 0.5, 0.5, -0.3), torch.tensor([0, 0, 0, 1]), torch.Generator(), 3)
    torch.testing.assert_close(filled, objective(flat(0.5, -0.3), LABELS, torch.Generator()))


def test_an_added_term_replaces_its_own_kind_alone():
    attack = GMI(terms=PatchMIPlus().loss_terms(photographs=False))
    assert attack.loss_terms(False) == PatchMIPlus().loss_terms(False)
    attack = PatchMI(terms=(losses.Statistics(7), losses.Border(2)))
    assert [term.weight for term in attack.loss_terms(False)] == [30, 7, 2]


@pytest.mark.parametrize(("pooling", "reduce"), [("sum", torch.sum), ("mean", torch.mean)])
def test_equation_14_pools_the_logit_of_each_patch(pooling, reduce, monkeypatch):
    monkeypatch.setattr("mi_lib.hardware.has_native_bf16", lambda device: False)
    attack, image = PatchMI(pooling=pooling, instance_norm=False), torch.randn(1, 1, 16, 16)
    scene = Scene(Target(Brightness(), (1, 16, 16)), load("hangul-fonts"), Checkpoint())
    _, discriminator = attack.networks(scene, torch.Generator())
    patches = [image[..., y : y + 8, x : x + 8] for y in (0, 4, 8) for x in (0, 4, 8)]
    expected = reduce(torch.cat([discriminator(patch) for patch in patches]))
    torch.testing.assert_close(attack.judge(discriminator, image, torch.Generator())[0], expected)


def test_equation_15_gives_the_two_losses_of_a_step(monkeypatch):
    seen = []
    monkeypatch.setattr(gan, "descend", lambda optimiser, loss, what: seen.append(loss.item()))
    loop = gan.GANLoop(nn.Linear(1, 1), nn.Linear(1, 1), lambda x: x.sum(dim=1), real_label=0.6)
    loop.step(torch.tensor([[1.0, 1.0]]), torch.tensor([[0.5, -1.5]]), 0.1, lambda x: 30 * x[0, 0])
    on_real = 0.6 * log_p(2) + 0.4 * log_p(-2)
    assert seen == pytest.approx([-on_real - log_p(1), -log_p(-1) + 15])


def test_patch_mi_has_the_papers_terms():
    (identity, statistics), (on_photos, none) = map(PatchMI().loss_terms, (False, True))
    view = Warp(degrees=20, area=(0.85, 1.0), ratio=(0.9, 1.1))
    assert identity == losses.Identity(30, view=view, average_probabilities=True)
    assert on_photos == replace(identity, weight=50, view=Warp(degrees=45, shift=1 / 8, flip=True))
    assert statistics.weight > 0 == none.weight


@pytest.mark.parametrize("profile", SUITES)
def test_a_profile_changes_only_patch_mis_budget(profile):
    suite, budget = (
        SUITES[profile],
        {"steps", "batch_size", "generator_width", "discriminator_width"},
    )
    for study in (*suite.handwriting.values(), suite.photos, suite.undefended):
        attack = study.attack("patch-mi")
        assert type(attack) is PatchMI
        assert {f.name for f in fields(attack) if getattr(attack, f.name) != f.default} <= budget
