"""Settings of a whole process that speed torch up on a CPU: for commands, kernels and workers."""

import ctypes
import os
import platform
import sys
import threading
import time
from functools import cache

import psutil

from mi_lib.progress import ipython_shell

M_TRIM_THRESHOLD, M_MMAP_MAX, KEPT_BYTES = -1, -4, 2**31 - 1
# The same for a worker. Its jobs run in a thread, which shares the heap only if told at the start.
KEEP_HEAP = {
    "MALLOC_TRIM_THRESHOLD_": str(KEPT_BYTES),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}
TRIM_EVERY_SECONDS = 5
WATCH_SECONDS, LOOKS = 0.25, 6  # a moment's load must not slow a long run


@cache
def keep_heap() -> None:
    """Reuse freed memory. glibc hands large blocks back, and each step faults them in again."""
    if platform.libc_ver()[0] == "glibc" and not KEEP_HEAP.keys() & os.environ.keys():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(M_MMAP_MAX, 0)
        threading.Thread(target=_trim_now_and_then, daemon=True).start()


def _trim_now_and_then() -> None:
    """Small blocks that outlive large ones would leave gigabytes of holes in a kept heap."""
    while True:
        time.sleep(TRIM_EVERY_SECONDS)
        ctypes.CDLL(None).malloc_trim(0)


@cache
def tune_kernel() -> None:
    """Apply both settings if this is a notebook's kernel, whoever started it."""
    if not hasattr(ipython_shell(), "kernel"):
        return
    keep_heap()
    if "torch" in sys.modules and (threads := threads_for_idle_cores().get("OMP_NUM_THREADS")):
        sys.modules["torch"].set_num_threads(int(threads))
        print(f"Other work holds cores, so this kernel takes {threads}.", file=sys.stderr)


def threads_for_idle_cores() -> dict[str, str]:
    """A limit of one thread for each idle core, if other work holds some and the user set none.

    Threads spin while they wait for each other, so one that has lost its core stalls them all.
    OMP_WAIT_POLICY=PASSIVE makes training worse: oneDNN spins in a barrier of its own.
    """
    if "OMP_NUM_THREADS" in os.environ:
        return {}
    most = 1
    for _ in range(LOOKS):
        loads = psutil.cpu_percent(WATCH_SECONDS, percpu=True)
        if hasattr(os, "sched_getaffinity"):
            loads = [load for core, load in enumerate(loads) if core in os.sched_getaffinity(0)]
        most = max(most, round(len(loads) - sum(loads) / 100))
        if most >= min(len(loads), psutil.cpu_count(logical=False) or len(loads)):
            return {}
    return {"OMP_NUM_THREADS": str(most)}
