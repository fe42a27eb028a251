"""Timing a long job by a few of its real steps."""

import time
from collections.abc import Callable, Iterator
from statistics import mean
from typing import Any

import torch

from mi_lib.checkpoint import Checkpoint
from mi_lib.hardware import default_device

PATIENCE_SECONDS = 0.5  # for one loop on a CPU, whose first step is as fast as the others


class Stopwatch(Checkpoint):
    """Takes the first step of each loop and `samples` more, and counts the others as like them.

    Of an attack's groups it takes the first alone. What the work returns is therefore junk.
    """

    def __init__(self, samples: int = 3, clock: Callable[[], float] = time.perf_counter) -> None:
        super().__init__()
        self._samples, self._clock, self._device = samples, clock, default_device()
        self._skipped, self._depth, self._loops = 0.0, 0, 0
        self.laps: list[float] = []  # of the loops that hold no others
        self._start = self._now()

    @property
    def projected_seconds(self) -> float:
        """What the work so far would have taken in full."""
        return self._now() - self._start

    def strides(self, count: int, stride: int, label: str, *state: Any) -> Iterator[range]:
        steps = range(0, count, stride)
        shares = [(index + 0.5) / self._samples for index in range(self._samples)]
        # Spread out, since late steps may cost more than early ones.
        chosen = sorted(
            {*steps[:1], *(steps[int(share * len(steps))] for share in shares if steps)}
        )
        self._loops, self._depth = self._loops + 1, self._depth + 1
        laps, loops, began = [], self._loops, self._clock()
        for start in chosen:
            before = self._now()
            yield range(start, min(count, start + stride))
            laps.append(self._now() - before)
            is_slow = self._device.type == "cpu" and self._clock() - began > PATIENCE_SECONDS
            if self._depth == 1 if self._loops > loops else is_slow:
                break
        self._depth -= 1
        typical = laps[1:] or laps  # the first also pays for setting up
        self._skipped += (len(steps) - len(laps)) * mean(typical or [0])
        self.laps += typical if self._loops == loops else []

    def _now(self) -> float:
        torch.zeros(1, device=self._device).item()  # waits for the device's queued work
        return self._clock() + self._skipped
