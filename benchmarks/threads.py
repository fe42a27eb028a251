"""What `mi_lib.process_settings` gains: a kept heap, and fewer threads beside other busy work.

    python benchmarks/threads.py

It needs an otherwise idle machine. Each case runs in a process of its own.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import mean

import psutil

from mi_lib.process_settings import KEEP_HEAP, threads_for_idle_cores

CORES = psutil.cpu_count(logical=False)
ONE, ALL = ({"OMP_NUM_THREADS": str(count)} for count in (1, CORES))
CASES = {  # the environment, and whether another process holds a core
    "one thread": (ONE, False),
    "one thread, heap kept": (ONE | KEEP_HEAP, False),
    "all cores": (ALL, False),
    "all cores, heap kept": (ALL | KEEP_HEAP, False),
    "busy: all cores": (ALL | KEEP_HEAP, True),
    "busy: all cores, waiting passively": (ALL | KEEP_HEAP | {"OMP_WAIT_POLICY": "PASSIVE"}, True),
    "busy: idle cores only": (KEEP_HEAP, True),
}


def steps() -> list[float]:
    """Milliseconds for a step of training, and for one of patch diffusion."""
    os.environ.update(threads_for_idle_cores())  # torch reads it when it is imported
    from mi_lib.datasets import load
    from mi_lib.hardware import random_stream
    from mi_lib.inversion import PatchDiffusion, Target
    from mi_lib.models import Schedule, build_classifier
    from mi_lib.models.denoiser import PatchPrior
    from mi_lib.models.training import fit
    from mi_lib.stopwatch import Stopwatch

    model = build_classifier("resnet18", channels=1, classes=10, width=0.25)
    digits, aux = load("mnist-12k").first_per_class(64).resized(32, 32), load("hangul-fonts")
    schedule, attack = Schedule(epochs=1, batch_size=64), PatchDiffusion(prior=PatchPrior(steps=1))
    target = Target(model, (1, 32, 32))
    for _ in range(2):  # the first round warms up
        training, drawing = Stopwatch(8), Stopwatch(8)
        fit(model, digits, schedule, random_stream(0), training)
        attack(target, aux.select(slice(100)), per_class=5, checkpoint=drawing)
    return [1000 * mean(stopwatch.laps) for stopwatch in (training, drawing)]


def run(settings: dict[str, str], is_busy: bool) -> list[float]:
    usual = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "MKL_", "MALLOC_"))}
    with ExitStack() as stack:
        if is_busy:
            other = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: 0"]))
            stack.callback(other.kill)
            time.sleep(0.5)
        line = [sys.executable, __file__, "steps"]
        said = subprocess.run(line, env=usual | settings, capture_output=True, check=True).stdout
    return [float(number) for number in said.split()]


if __name__ == "__main__" and sys.argv[1:]:
    print(*steps())
elif __name__ == "__main__":
    from common import report

    rows = []
    for name, case in CASES.items():
        training, drawing = run(*case)
        rows.append({"case": name, "training": training, "patch diffusion": drawing})
    report(rows, "milliseconds_per_step_by_process_settings")
