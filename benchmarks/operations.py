"""Operations sent to a device, and waits of the host for it, on a GPU or the tests' simulated one.

    python benchmarks/operations.py

Both are for one step of 1,000 images of ten classes, or for one batch of training. Neither depends
on a network's width, so the networks are narrow.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from common import report

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import load
from mi_lib.hardware import default_device, random_stream
from mi_lib.inversion import ATTACKS, Target, make_attack
from mi_lib.models import Schedule, build_classifier
from mi_lib.models.training import fit

sys.path.append(str(Path(__file__).parents[1] / "tests" / "devices"))
gpu = import_module("watched_cuda" if default_device().type == "cuda" else "simulator")


def one_more_step(run: Callable[[int], object]) -> dict[str, int]:
    counts = []
    for steps in (1, 2):
        gpu.operations.clear()
        gpu.waits.clear()
        run(steps)
        counts.append((gpu.operations.total(), gpu.waits.total()))
    return {"operations": counts[1][0] - counts[0][0], "waits": counts[1][1] - counts[0][1]}


def counts() -> list[dict]:
    model = build_classifier("resnet18", channels=1, classes=10, width=1 / 16)
    target, aux = Target(model, (1, 16, 16)), load("hangul-fonts").select(slice(20))
    digits = load("mnist-12k").first_per_class(2).resized(16, 16)

    def attack(name: str, steps: int, **images: Any) -> None:
        usual = make_attack(name)
        priors = {k: replace(v, steps=1) for k, v in vars(usual).items() if k in ("gan", "prior")}
        replace(usual, steps=steps, **priors)(target, aux, **images)

    def train(steps: int) -> None:
        schedule = Schedule(epochs=steps, crop_and_flip=True)
        fit(model, digits, schedule, random_stream(0), Checkpoint())

    for name in ATTACKS:  # trains the priors, and lets the target measure itself
        attack(name, 1, per_class=1, classes=[0])
    train(1)  # moves the model
    work = {name: partial(attack, name, per_class=100) for name in ATTACKS} | {"training": train}
    return [{"work": name, **one_more_step(run)} for name, run in work.items()]


if __name__ == "__main__":
    gpu.install()
    with tempfile.TemporaryDirectory() as store:
        os.environ.update(MI_LIB_DEVICE=gpu.NAME, MI_LIB_CACHE=store)
        report(counts(), "operations_per_step")
