"""The fast path against plain PyTorch and ART.

    OMP_NUM_THREADS=1 python benchmarks/speed.py [bmi steps pretrained]

On one thread it counts the process's CPU time, which other work on the machine disturbs least.
"""

import contextlib
import copy
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from unittest import mock

import numpy as np
import timm
import torch
from common import report
from torch import nn
from torch.distributions import Normal, kl_divergence
from torchvision.models.resnet import BasicBlock, conv1x1

import mi_lib
from mi_lib.datasets import load
from mi_lib.hardware import default_device, has_native_bf16
from mi_lib.inversion import Attack, PatchDiffusion, PatchMI, PatchMIPlus, Target
from mi_lib.models.denoiser import PatchPrior
from mi_lib.stopwatch import Stopwatch

SHAPE, DEVICE = (1, 32, 32), default_device()
CLOCK = (
    time.process_time
    if DEVICE.type == "cpu" and torch.get_num_threads() == 1
    else time.perf_counter
)
PRECISIONS = ["fp32", "bf16"] if has_native_bf16(DEVICE) else ["fp32"]
PRETRAINED = ("resnet18.tv_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


def seconds(work: Callable[[], object]) -> float:
    started = CLOCK()
    work()
    torch.zeros(1, device=DEVICE).item()  # waits for a GPU
    return CLOCK() - started


def race(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each one's best time. They take turns, so that a noisy moment hurts all alike."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            with contextlib.nullcontext() if name == "bf16" else without_bf16():
                times[name].append(timer())
    return {name: min(own) for name, own in times.items()}


@contextlib.contextmanager
def without_bf16() -> Iterator[None]:
    with (
        mock.patch("mi_lib.hardware.has_native_bf16", lambda device: False),
        mock.patch("mi_lib.inversion.target.has_native_bf16", lambda device: False),
    ):
        yield


def gains(times: dict[str, float], rival: str) -> dict[str, float]:
    return {f"{name} ×{rival}": times[rival] / times[name] for name in PRECISIONS}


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
    for width, steps, art_steps in [(0.25, 20, 5), (1, 6, 1)]:
        model = outside_resnet18(width)
        ours = partial(mi_lib.invert, model, SHAPE, attack="bmi", per_class=10, steps=steps)
        work = dict.fromkeys(PRECISIONS, ours) | {
            "plain": partial(plain_bmi, model, steps),
            "ART": partial(art_miface, model, art_steps),
        }
        times = race({name: partial(seconds, each) for name, each in work.items()}, rounds=2)
        times["ART"] *= (100 * steps) / (10 * art_steps)
        rates = {name: 100 * steps / each for name, each in times.items()}
        rows.append({"width": width, **rates, **gains(times, "plain"), **gains(times, "ART")})
    report(rows, "bmi_image_steps_per_second")


class PlainTarget(Target):
    """The usual way to write it: the model as it comes, with a hook on each BatchNorm."""

    def __init__(self, model: nn.Module, shape: tuple[int, int, int] = SHAPE) -> None:
        super().__init__(model, shape, fast=False)
        self.model, self.terms = copy.deepcopy(model).to(DEVICE).eval(), None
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
        if not self.terms:
            return logits, None
        loss = torch.stack([term.mean() for term in self.terms]).mean()
        return logits, type("Hooked", (), {"divergence": staticmethod(lambda: loss)})


def targets(model: nn.Module, shape: tuple[int, int, int]) -> dict[str, Target]:
    fast = {name: Target(model, shape, precision=name) for name in PRECISIONS}
    return fast | {"plain": PlainTarget(model, shape)}


def steps() -> None:
    """The same attack code on all sides. Only the target's path and the precision differ."""
    aux, sides = load("hangul-fonts").select(slice(100)), targets(outside_resnet18(0.25), SHAPE)

    def step(attack: Attack, target: Target) -> float:
        stopwatch = Stopwatch(samples=6, clock=CLOCK)
        classes = [0] if type(attack) is PatchMI else None  # a GPU would stack its generators
        attack(target, aux, per_class=5, classes=classes, checkpoint=stopwatch)
        return 1000 * median(stopwatch.laps)

    rows = []
    for attack in (PatchMI(), PatchMIPlus(), PatchDiffusion(prior=PatchPrior(steps=1))):
        times = race({name: partial(step, attack, side) for name, side in sides.items()}, rounds=4)
        rows.append({"attack": attack.name, **times, **gains(times, "plain")})
    report(rows, "milliseconds_per_step")


def pretrained() -> None:
    """An attack's pass at 224 pixels: the logits, any statistics, and the gradient of both."""
    images, rows = torch.rand(8, 3, 224, 224, device=DEVICE, requires_grad=True), []

    def one_pass(target: Target) -> None:
        logits, moments = target.observe(images)
        loss = logits.logsumexp(dim=1).mean() + (moments.divergence() if moments else 0)
        torch.autograd.grad(loss, images)

    for name in PRETRAINED:
        model = timm.create_model(name, pretrained=True)
        sides = targets(model, (3, 224, 224))
        timers = {side: partial(seconds, partial(one_pass, each)) for side, each in sides.items()}
        times = {side: 1000 * each / len(images) for side, each in race(timers, rounds=4).items()}
        kept = ", ".join(sides[PRECISIONS[-1]].speedups)
        rows.append({"model": name, **times, **gains(times, "plain"), "kept": kept})
    report(rows, "milliseconds_per_image_at_224")


if __name__ == "__main__":
    parts = {"bmi": bmi, "steps": steps, "pretrained": pretrained}
    for name in sys.argv[1:] or parts:
        parts[name]()
