import copy
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn.utils import parametrize

from mi_lib import MiLibError
from mi_lib.inversion import Target
from mi_lib.membership import (
    BlindControl,
    CalibratedWeightAttack,
    LossThreshold,
    WeightAttack,
    layer_scores,
)
from mi_lib.membership.base import matched_base
from mi_lib.membership.curvature import Curvature
from mi_lib.membership.layers import margins_of, survey, trace
from mi_lib.models.lora import _Adapter


class SequenceFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(64, 5)

    def forward(self, x):
        return self.mix(x.flatten(2).transpose(0, 1)).transpose(0, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(3, 4, 3, 2, 1),
        lambda: nn.Conv2d(3, 4, (3, 2), padding="same", dilation=2),
        lambda: nn.Conv2d(3, 6, 3, groups=3, padding=1, padding_mode="reflect"),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 1)),
        lambda: nn.Linear(8, 5),
        SequenceFirst,
    ],
)
def test_a_layers_rows_multiply_to_each_images_gradient(make):
    model = nn.Sequential(make(), nn.ReLU(inplace=True), nn.Flatten(), nn.LazyLinear(3))
    images, labels = torch.rand(3, 3, 8, 8) * 2 - 1, torch.tensor([0, 2, 1])
    model(images)
    target = Target(model, (3, 8, 8), precision="fp32", fast=False)
    layer, _ = survey(target, images)
    _, (signals,) = trace(target, [layer], images, labels)
    a, delta = layer.rows(signals, 3)
    for k in range(3):
        with parametrize.cached():
            weight = getattr(model[0], "mix", model[0]).weight
            margin = margins_of(model(images[k : k + 1]), labels[k : k + 1])
        expected = replace(layer, weight=torch.autograd.grad(margin, weight)[0]).matrix
        torch.testing.assert_close(delta[:, k].mT @ a[:, k], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("positions", [2, 9])
def test_the_curvature_solves_the_kronecker_system(positions):
    a, delta = torch.randn(1, 30, positions, 7), torch.randn(1, 30, positions, 4)
    change = torch.randn(1, 4, 7)
    curvature = Curvature(change, damping=0.1)
    for part in (slice(10), slice(10, None)):
        curvature.add(a[:, part], delta[:, part])

    def inverse_root(matrix):
        values, vectors = np.linalg.eigh(matrix / np.diag(matrix).mean())
        return vectors / np.sqrt(values + 0.1) @ vectors.T

    gradients = (delta.mT @ a)[0].double().numpy()
    left = inverse_root(sum(g @ g.T for g in gradients))
    right = inverse_root(sum(g.T @ g for g in gradients))
    u, s, vt = np.linalg.svd(left @ change[0].numpy() @ right, full_matrices=False)
    expected = left @ (u * s / (s**2 + np.mean(s**2))) @ vt @ right
    np.testing.assert_allclose(curvature.solve()[0], expected / np.linalg.norm(expected), atol=1e-4)


def test_the_weights_give_away_far_more_than_the_loss(photos, network):
    case = photos.case(*network)
    attacks = LossThreshold(), WeightAttack(), CalibratedWeightAttack(), BlindControl()
    loss, plain, calibrated, blind = (photos.roc(attack, *case) for attack in attacks)
    assert min(plain.auc.low, calibrated.auc.low) > loss.auc.high
    assert plain.tpr_at(0.01).value > max(0.2, 3 * loss.tpr_at(0.01).value)
    assert not blind.beats_guessing(0.01)


def test_strangers_are_not_told_apart(photos, network):
    case = photos.case(*network, sides=(photos.strangers, photos.others))
    for attack in (WeightAttack(), CalibratedWeightAttack()):
        assert not photos.roc(attack, *case).beats_guessing(0.01)


def test_without_a_base_it_is_no_worse_than_the_loss(photos, network, untrained):
    for model in (network[0], photos.fit(untrained, photos.members, 5)):
        case = photos.case(model)
        loss = photos.roc(LossThreshold(), *case).auc.value
        assert photos.roc(WeightAttack(), *case).auc.value > loss
        assert photos.roc(CalibratedWeightAttack(), *case).auc.value > loss - 0.01


def transformer():
    options = {"img_size": 16, "patch_size": 8, "embed_dim": 48, "depth": 2, "num_heads": 2}
    return timm.models.VisionTransformer(num_classes=10, **options)


def depthwise():
    stem = nn.Conv2d(3, 32, 3, 2), nn.ReLU()
    block = nn.Conv2d(32, 128, 3, 2, groups=32), nn.ReLU(), nn.Conv2d(128, 96, 1), nn.ReLU()
    return nn.Sequential(*stem, *block, nn.Flatten(), nn.Linear(96 * 9, 10))


def freeze_all_but_the_head(model):
    model[:-1].requires_grad_(False)


@pytest.mark.parametrize(
    ("make", "prepare", "layers"),
    [(transformer, None, None), (depthwise, None, None), (depthwise, freeze_all_but_the_head, 1)],
)
def test_other_kinds_of_model_leak_too(photos, make, prepare, layers):
    case = photos.case(*photos.fine_tuned(make(), prepare=prepare or (lambda _: None)))
    assert photos.roc(WeightAttack(), *case).auc.low > photos.roc(LossThreshold(), *case).auc.value
    assert layers in (None, len(WeightAttack().reader(case[0]).sizes))


def test_a_merged_adapter_is_read_along_its_own_directions(photos):
    def adapt(model):
        model.requires_grad_(False)
        for block in model.blocks:
            adapter = _Adapter(block.mlp.fc1.weight, 8, torch.Generator().manual_seed(0))
            parametrize.register_parametrization(block.mlp.fc1, "weight", adapter)

    model, base = photos.fine_tuned(transformer(), 3, adapt)
    downs = [block.mlp.fc1.parametrizations.weight[0].down.detach() for block in model.blocks]
    for block in model.blocks:
        parametrize.remove_parametrizations(block.mlp.fc1, "weight")
    curvatures = WeightAttack().reader.curvatures(photos.case(model, base)[0])
    for down, curvature in zip(downs, curvatures.values(), strict=True):
        (direction,) = curvature.solve()
        torch.testing.assert_close(direction @ down.pinverse() @ down, direction, atol=1e-4, rtol=0)


def test_scores_do_not_depend_on_what_is_kept_between_the_passes(photos, network, monkeypatch):
    before = copy.deepcopy(network[0].state_dict())
    kept = WeightAttack()(photos.case(*network)[0])
    monkeypatch.setattr(layer_scores, "KEPT_BYTES", 0)
    with torch.inference_mode():
        np.testing.assert_allclose(WeightAttack()(photos.case(*network)[0]), kept, atol=1e-4)
    assert all(torch.equal(before[name], now) for name, now in network[0].state_dict().items())


def test_a_base_is_matched_by_its_values_whatever_its_names_and_precision(network):
    model, base = network
    renamed = {f"net.x{name}": tensor.half() for name, tensor in reversed(base.items())}
    matched = matched_base(model, renamed)
    assert {name for name in base if base[name].ndim > 1} <= set(matched)
    assert all(torch.equal(matched[name], base[name].half().float()) for name in matched)


def test_a_wrong_base_is_refused(network, untrained):
    model, _ = network
    with pytest.raises(MiLibError, match="not fine-tuned from this base"):
        torch.manual_seed(1)
        matched_base(model, {n: torch.randn(t.shape) for n, t in untrained.state_dict().items()})
    with pytest.raises(MiLibError, match="model's own weights"):
        matched_base(model, model.state_dict())


@pytest.mark.parametrize("change", ["brighter", "blurred"])
def test_the_blind_control_sees_another_camera(photos, network, change):
    others = photos.others
    changed = {
        "brighter": replace(others, images=(others.images * 0.8 + 50).astype(np.uint8)),
        "blurred": others.resized(12, 12).resized(16, 16),
    }
    case = photos.case(*network, sides=(photos.members, changed[change]))
    assert photos.roc(BlindControl(), *case).auc.low > 0.6
