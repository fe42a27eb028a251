"""The library's work on a simulated or a real GPU. test_devices.py runs this file."""

import copy
import os
import re
from collections import Counter
from dataclasses import fields, is_dataclass, replace
from importlib import import_module
from importlib.resources import files

import numpy as np
import pytest
import timm
import torch
from torch import nn

import mi_lib
from mi_lib import MiLibError, checkpoint, membership
from mi_lib.datasets import Data, load
from mi_lib.datasets.tensors import to_tensor
from mi_lib.experiments import device_check
from mi_lib.experiments.estimate import estimate_seconds
from mi_lib.experiments.jobs import Invert
from mi_lib.experiments.membership import Half, InferMembership
from mi_lib.hardware import describe_hardware
from mi_lib.inversion import ATTACKS, BMI, PatchMI, Target, make_attack, vmi
from mi_lib.inversion.guidance import with_colours_of
from mi_lib.inversion.losses import Statistics
from mi_lib.metrics.extractors import FrozenNetwork
from mi_lib.models import Schedule, TrainClassifier, build_classifier
from mi_lib.models.defences import TrainFolded, TrainPrivately, TrainSmoothed
from mi_lib.models.lora import TrainLoRA

gpu = import_module(os.environ.get("TESTED_DEVICE", "simulator"))
gpu.install()
DEVICE, SHAPE = gpu.NAME, (1, 16, 16)
simulated_only = pytest.mark.skipif(DEVICE == "cuda", reason="It is about MPS too.")
AUX = {1: load("hangul-fonts").select(slice(20)), 3: load("cifar10-2k").select(slice(20))}
DIGITS = Data("mnist-12k", per_class=3, side=16)
TRAINING = {"data": DIGITS, "architecture": "resnet18", "width": 0.0625, "size": 16}
SCHEDULE = Schedule(epochs=1, batch_size=10)


class Net(nn.Sequential):
    """Normalises with a plain attribute, which `.to()` leaves behind."""

    def __init__(self, channels=1, classes=10):
        layers = nn.Conv2d(channels, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(True), nn.Flatten()
        super().__init__(*layers, nn.Linear(392, classes))
        self.mean = torch.full((channels, 1, 1), 0.1)

    def forward(self, x):
        return super().forward(x - self.mean)


def briefly(settings):
    """Three steps of an attack, and of each prior in it."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    inner = {name: briefly(value) for name, value in values.items() if is_dataclass(value)}
    return replace(settings, **inner | ({"steps": 3} if "steps" in values else {}))


@pytest.fixture(autouse=True)
def on_the_device(private_folders, monkeypatch):
    monkeypatch.setenv("MI_LIB_DEVICE", DEVICE)


@pytest.fixture
def waits(monkeypatch):
    """The lines at which the host waited, in the steps after the first of an innermost loop."""
    found, loops, steps = Counter(), [], checkpoint.Checkpoint.steps

    def watched(self, *arguments):
        loops.append(own := object())
        for step in steps(self, *arguments):
            before = gpu.waits.copy()
            yield step
            found.update(gpu.waits - before if step and loops[-1] is own else {})

    monkeypatch.setattr(checkpoint.Checkpoint, "steps", watched)
    yield found
    assert loops


@pytest.mark.parametrize(("channels", "classes"), [(1, None), (3, [2, 7])])
@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_runs_and_never_waits_for_the_device(name, channels, classes, waits):
    attack, model = briefly(make_attack(name)), Net(channels)
    found = mi_lib.invert(
        model, (channels, 16, 16), attack=attack, aux=AUX[channels], per_class=2, classes=classes
    )
    assert found.images.std() > 0 and not waits
    assert model.mean.is_cpu and model[0].weight.is_cpu


def test_the_fast_path_holds_and_an_attack_draws_what_the_cpu_draws():
    model, attack = Net(), BMI(steps=5, terms=(Statistics(),))
    targets = [Target(model, SHAPE, device=name, precision="fp32") for name in (DEVICE, "cpu")]
    there, here = (attack(target, AUX[1], per_class=2).images.astype(int) for target in targets)
    assert targets[0].speedups == ["fold", "channels_last"] and np.abs(there - here).max() <= 1


def test_ten_generators_take_fewer_operations_than_two_in_turn():
    model = build_classifier("resnet18", channels=1, classes=10, width=0.0625)
    target = Target(model, SHAPE)

    def operations(classes, steps):
        before = gpu.operations.total()
        PatchMI(steps=steps, batch_size=4)(target, AUX[1], per_class=1, classes=range(classes))
        return gpu.operations.total() - before

    operations(1, 1)  # the target measures itself once
    ten, one = (operations(classes, 2) - operations(classes, 1) for classes in (10, 1))
    assert ten < 2 * one


@pytest.mark.parametrize(
    "job",
    [
        TrainClassifier(**TRAINING, schedule=replace(SCHEDULE, crop_and_flip=True)),
        TrainSmoothed(**TRAINING, schedule=replace(SCHEDULE, optimiser="adamw", smallest_crop=0.5)),
        TrainFolded(**TRAINING, schedule=SCHEDULE),
        TrainPrivately(**TRAINING, schedule=replace(SCHEDULE, batch_size=15), epsilon=8),
    ],
    ids=lambda job: type(job).__name__,
)
def test_training_runs_and_never_waits_for_the_device(job, waits):
    assert all(tensor.isfinite().all() for tensor in job.result().tensors.values()) and not waits


@pytest.fixture
def no_downloads(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **kw: create(name, **kw))


def test_a_frozen_judge_gives_the_cpus_features(no_downloads, monkeypatch):
    network = FrozenNetwork("test_vit.r160_in1k", 32)
    there = network(AUX[3]).features
    monkeypatch.setenv("MI_LIB_DEVICE", "cpu")
    np.testing.assert_allclose(there, network(AUX[3]).features, atol=0.02)  # which may take bf16


@pytest.mark.parametrize("aligned", [False, True])
def test_a_transformer_is_fine_tuned_and_drawn_in_stages(aligned, waits, no_downloads):
    photos = Data("cifar10-2k", per_class=2)
    job = TrainLoRA(data=photos, architecture="timm/test_vit.r160_in1k", schedule=SCHEDULE, size=64)
    attack = replace(briefly(make_attack("patch-diffusion")), steps=6, aligned=aligned)
    found = mi_lib.invert(job.model(), job.input_shape, attack=attack, aux=AUX[3], per_class=1)
    assert found.images.std() > 0 and not waits


@simulated_only
def test_a_photographs_colours_are_kept_on_a_canvas_that_mps_cannot_pool():
    clean = torch.randn(2, 3, 50, 92)
    with pytest.raises(RuntimeError, match="divide evenly"):
        nn.functional.adaptive_avg_pool2d(clean.to(DEVICE), (3, 6))
    pooled = nn.functional.adaptive_avg_pool2d(clean, (3, 6))
    kept = with_colours_of(clean.to(DEVICE), 0 * clean.to(DEVICE), sigma=0).cpu()
    torch.testing.assert_close(kept, nn.functional.interpolate(pooled, (50, 92), mode="bilinear"))


@pytest.mark.parametrize("name", ["patch-mi", "patch-diffusion"])
def test_a_job_resumes_with_the_same_noise(name, stop_after_every_step):
    victim = TrainClassifier(**TRAINING | {"architecture": "lenet"}, schedule=SCHEDULE)
    attack = briefly(make_attack(name, batch_size=4))
    job = Invert(victim, Data("hangul-fonts", classes=("가",)), attack, 1, 0, (0, 1))
    assert estimate_seconds(job) > 0
    whole = job.result().tensors["images"]
    resumed, stops = stop_after_every_step(job)
    assert stops >= 3 and torch.equal(resumed.tensors["images"], whole)


def test_divergence_is_caught_before_it_is_saved(tmp_path, monkeypatch):
    def loop(state):
        for step in state.steps(3, "steps"):
            loss = torch.ones((), device=DEVICE) / (step != 0)
            checkpoint.require_finite(loss, "The loss")

    with pytest.raises(MiLibError, match="The loss diverged"):
        loop(checkpoint.Checkpoint())
    monkeypatch.setattr(checkpoint, "SAVE_EVERY_SECONDS", 0)
    with pytest.raises(MiLibError, match="The loss diverged"):
        loop(checkpoint.Checkpoint(tmp_path / "state.pt"))
    assert not (tmp_path / "state.pt").exists()


@pytest.mark.parametrize("knows_base", [True, False])
def test_membership_attacks_score_as_on_the_cpu(knows_base, monkeypatch):
    monkeypatch.setenv("MI_LIB_DEVICE", "cpu")
    for module in ("hardware", "inversion.target", "membership.layer_scores"):
        monkeypatch.setattr(f"mi_lib.{module}.has_native_bf16", lambda device: False)
    base = TrainClassifier(**TRAINING, schedule=SCHEDULE)
    tuning = replace(SCHEDULE, optimiser="adamw", learning_rate=1e-3)
    half = Half("mnist-12k", per_class=3, count=30)
    target = replace(base, data=half, schedule=tuning, pretraining=base)
    kinds = [getattr(membership, name) for name in membership.__all__]
    attacks = tuple(
        kind() for kind in kinds if getattr(kind, "knows", None) and isinstance(kind, type)
    )
    job = InferMembership(target, attacks, knows_base, references=2)
    here = job.result().tensors["scores"]
    monkeypatch.setenv("MI_LIB_DEVICE", DEVICE)
    before = gpu.operations.total()
    there = job.compute(checkpoint.Checkpoint()).tensors["scores"]
    assert len(attacks) >= 6 and gpu.operations.total() > before and estimate_seconds(job) > 0
    assert all(np.corrcoef(pair)[0, 1] > 0.99 for pair in zip(here, there, strict=True))


def test_an_audit_runs():
    train, test = (
        load("mnist-12k", split).first_per_class(40).resized(16, 16) for split in ("train", "test")
    )
    model = Net()
    optimiser, images = torch.optim.Adam(model.parameters(), 0.01), to_tensor(train.images)
    for _ in range(40):
        base = copy.deepcopy(model)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), torch.tensor(train.labels)).backward()
        optimiser.step()
    before = gpu.operations.total()
    report = mi_lib.audit(
        model.eval(), SHAPE, train=train, test=test, aux=AUX[1], per_class=8, evaluator_steps=8,
        attack=briefly(make_attack("patch-diffusion")), base=base, show_records=True,
    )  # fmt: skip
    assert report.summary["records"]["auc"] and len(report.exposed.rows) == len(train)
    assert report.summary["hardware"] == describe_hardware() and gpu.operations.total() > before


def test_the_check_passes_a_sound_device_and_fails_a_faulty_one(monkeypatch):
    monkeypatch.setattr(device_check, "TRAINING", replace(device_check.TRAINING, per_class=6))
    monkeypatch.setattr(device_check, "TEST", replace(device_check.TEST, per_class=6))
    monkeypatch.setattr(device_check, "ATTACKS", (BMI(steps=2),))
    monkeypatch.setattr("mi_lib.hardware.has_native_bf16", lambda device: False)
    assert [finding.passed for finding in device_check.check_device()] == [True] * 3
    linear = nn.functional.linear
    monkeypatch.setattr(nn.functional, "linear", lambda x, *w: linear(x if x.is_cpu else -x, *w))
    assert not next(device_check.check_device()).passed


@simulated_only
@pytest.mark.parametrize(
    ("place", "fault", "error"),
    [
        ("mi_lib.models.gan.send", lambda tensor, device: tensor, "same device"),
        ("mi_lib.datasets.augment.send", lambda tensor, device: tensor, "same device"),
        ("mi_lib.inversion.model_copy.convert_attributes", lambda *_: None, "same device"),
        ("mi_lib.inversion.attack.to_images", lambda x: x.detach().numpy(), "numpy"),
        ("mi_lib.inversion.vmi.send", lambda tensor, device: tensor.to(device).double(), "float64"),
        (
            "mi_lib.models.gan.Generator.noise",
            lambda self, count, rng: torch.randn(count, self.latent, generator=rng, device=DEVICE),
            "generator is on another device",
        ),
    ],
)
def test_a_planted_misplacement_fails(place, fault, error, monkeypatch):
    monkeypatch.setattr(place, fault)
    with pytest.raises(Exception, match=error):
        mi_lib.invert(Net(), SHAPE, attack=briefly(vmi.VMI()), aux=AUX[1], per_class=1, classes=[0])


def test_a_planted_wait_is_seen(waits, monkeypatch):
    monkeypatch.setattr("mi_lib.models.gan.require_finite", lambda loss, what: loss.item())
    mi_lib.invert(Net(), SHAPE, attack=BMI(steps=3), aux=AUX[1], per_class=1)
    assert waits.total() == 2


@simulated_only
def test_cuda_and_mps_have_a_kernel_for_every_operation_above():
    """By torch's own list of operators, since a Linux build holds no MPS kernels."""
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text()
    entries = {
        entry.partition("(")[0]: entry for entry in re.sub("#.*", "", text).split("- func: ")
    }

    def has_kernel(name, backend):
        if delegate := re.search(r"structured_delegate: (\S+)", entry := entries[name]):
            entry += entries[delegate[1]]
        keys = [backend, r"Composite\w+", *["ufunc_inner_loop"] * (backend == "CUDA")]
        return "dispatch:" not in entry or re.search(rf"\b({'|'.join(keys)})[,:]", entry)

    names = {operator.name().removeprefix("aten::") for operator in gpu.operations}
    for backend in ("CUDA", "MPS"):
        assert not [name for name in names & set(entries) if not has_kernel(name, backend)], backend
    assert len(names) > 100 and not has_kernel("batch_norm_update_stats", "MPS")
