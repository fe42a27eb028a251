"""Timing, peak memory and reporting for the benchmarks."""

import time
from collections.abc import Callable

import pandas as pd

from mi_lib.files import atomic_path, results_folder
from mi_lib.hardware import describe_hardware

FOLDER = results_folder("benchmarks")


def race(*contenders: Callable[[], object], rounds: int = 2) -> list[float]:
    """Each contender's best time. They take turns, so that a noisy moment hurts all alike."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for index, contender in enumerate(contenders):
            started = time.perf_counter()
            contender()
            best[index] = min(best[index], time.perf_counter() - started)
    return best


def report(rows: list[dict], name: str) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    print(f"\n{name} ({describe_hardware()})\n{table.round(4).to_string(index=False)}", flush=True)
    with atomic_path(FOLDER / f"{name}.csv") as draft:
        table.assign(run_on=describe_hardware()).to_csv(draft, index=False)
    return table
