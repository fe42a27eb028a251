"""The fast path against plain PyTorch and ART, and the cost of training and of the metrics.

python benchmarks/speed.py [bmi steps scale]
"""

import contextlib
import copy
import io
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import prdc as prdc_package
import torch
from common import report
from meters import peak_gigabytes, race, timed
from torch import nn
from torch.distributions import Normal, kl_divergence
from torchvision.models.resnet import BasicBlock, conv1x1

import mi_lib
from mi_lib import metrics
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import load
from mi_lib.hardware import default_device, random_stream
from mi_lib.inversion import PatchDiffusion, PatchMIPlus, Target
from mi_lib.models import Schedule, build_classifier
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.training import fit

SHAPE, DEVICE = (1, 32, 32), default_device()


def outside_resnet18(width: float) -> nn.Module:
    """A 32×32 ResNet-18 made of torchvision's blocks. Its weights do not affect its speed."""
    inputs = round(64 * width)
    layers = [nn.Conv2d(1, inputs, 3, padding=1, bias=False), nn.BatchNorm2d(inputs), nn.ReLU(True)]
    for stride in (1, 2, 2, 2):
        outputs = inputs * stride
        down = nn.Sequential(conv1x1(inputs, outputs, 2), nn.BatchNorm2d(outputs))
        layers += [BasicBlock(inputs, outputs, stride, down if stride == 2 else None)]
        layers += [BasicBlock(outputs, outputs)]
        inputs = outputs
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10)]
    return nn.Sequential(*layers, *head).to(DEVICE).eval()


def plain_bmi(model: nn.Module, steps: int) -> None:
    raw = torch.randn(100, *SHAPE, device=DEVICE, requires_grad=True)
    optimiser, labels = torch.optim.Adam([raw], 0.03), torch.arange(100, device=DEVICE) % 10
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(raw.tanh()), labels).backward()
        optimiser.step()
    raw.detach().cpu()


def art_miface(model: nn.Module, steps: int) -> None:
    from art.attacks.inference.model_inversion import MIFace
    from art.estimators.classification import PyTorchClassifier

    softmax = nn.Sequential(model, nn.Softmax(dim=1))
    classifier = PyTorchClassifier(softmax, nn.NLLLoss(), SHAPE, 10, clip_values=(-1, 1))
    attack = MIFace(classifier, max_iter=steps, threshold=1.0, batch_size=10, verbose=False)
    attack.infer(None, np.arange(10))


def bmi() -> None:
    """Whole calls, so `invert` pays for copying, folding and checking the model."""
    rows = []
    for width, steps, art_steps in [(0.25, 40, 5), (1, 6, 1)]:
        model = outside_resnet18(width)
        ours, plain, art = race(
            partial(mi_lib.invert, model, SHAPE, attack="bmi", per_class=10, steps=steps),
            partial(plain_bmi, model, steps),
            partial(art_miface, model, art_steps),
        )
        rate, art_rate = 100 * steps / ours, 10 * art_steps / art
        rates = {"invert": rate, "plain": 100 * steps / plain, "ART": art_rate}
        rows.append({"width": width, **rates, "×plain": plain / ours, "×ART": rate / art_rate})
    report(rows, "bmi_image_steps_per_second")


class PlainTarget(Target):
    """The usual way to write it: the model as it comes, with a hook on each BatchNorm."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, SHAPE, fast=False)
        self.model, self.terms = copy.deepcopy(model), None
        for layer in self.model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.register_forward_pre_hook(self.hook)

    def hook(self, layer: nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> None:
        if self.terms is not None:
            variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
            running = Normal(layer.running_mean, (layer.running_var + layer.eps).sqrt())
            self.terms.append(kl_divergence(Normal(mean, (variance + layer.eps).sqrt()), running))

    def observe(self, images: torch.Tensor, measure: bool = True) -> tuple:
        self.terms = [] if measure else None
        logits = self.model(images.contiguous())
        if not measure:
            return logits, None
        loss = torch.stack([term.mean() for term in self.terms]).mean()
        return logits, type("Hooked", (), {"divergence": staticmethod(lambda: loss)})


def steps() -> None:
    """The same attack code on both sides. Only the target's path and the precision differ."""
    model, aux, rows = outside_resnet18(0.25), load("hangul-fonts").select(slice(100)), []
    fast, plain = Target(model, SHAPE), PlainTarget(model)
    for attack in (PatchMIPlus(steps=20), PatchDiffusion(steps=20, prior=PatchPrior(steps=1))):
        run = partial(attack, aux=aux, per_class=5)
        in_fp32 = mock.patch("mi_lib.hardware.has_native_bf16", lambda device: False)
        ours, theirs = race(partial(run, fast), in_fp32(partial(run, plain)), rounds=3)
        times = {"fast": 1000 * ours / attack.steps, "plain": 1000 * theirs / attack.steps}
        rows.append({"attack": attack.name, **times, "×plain": theirs / ours})
    report(rows, "milliseconds_per_step")


def measure(task: str, count: int) -> dict:
    """Runs in a process of its own, whose peak memory is then this task's."""
    digits = load("mnist-12k").select(np.arange(count) % 10_000).resized(32, 32)
    model = build_classifier("resnet18", channels=1, classes=10, width=0.25)
    if task == "training, one epoch":
        work = partial(fit, model, digits, Schedule(epochs=1), random_stream(0), Checkpoint())
    elif task == "evaluator features":
        work = partial(metrics.classifier_outputs, model, digits.images)
    elif task == "Inception features":
        metrics.features.load_inception()
        work = partial(metrics.inception_features, digits.images)
    else:
        real, fake = np.random.default_rng(0).random((2, count, 2048), np.float32)
        theirs = partial(prdc_package.compute_prdc, nearest_k=3)
        work = partial(metrics.prdc if task == "PRDC" else theirs, real, fake)
    with contextlib.redirect_stdout(io.StringIO()):
        _, seconds = timed(work)
    return {"task": task, "n": count, "seconds": seconds, "peak GB": peak_gigabytes()}


def scale() -> None:
    usual = dict.fromkeys(
        ["training, one epoch", "evaluator features", "PRDC", "prdc package"], 1000
    )
    tasks = [
        (task, n * k) for task, n in (usual | {"Inception features": 40}).items() for k in (1, 10)
    ]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torchvision", "prdc", "pandas"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        report(list(pool.map(measure, *zip(*tasks, strict=True))), "scale")


if __name__ == "__main__":
    parts = {"bmi": bmi, "steps": steps, "scale": scale}
    for name in sys.argv[1:] or parts:
        parts[name]()
