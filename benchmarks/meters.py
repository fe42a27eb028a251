"""Time and peak memory. It imports no torch, which would count in the memory."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any


def timed(function: Callable, *args: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*args, **options), time.perf_counter() - start


def peak_gigabytes() -> float:
    """Of this process, or of a finished child if that took more."""
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    unit = 1 if sys.platform == "darwin" else 1024
    return max(resource.getrusage(who).ru_maxrss for who in whose) * unit / 1e9
