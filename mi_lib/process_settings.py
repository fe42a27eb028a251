"""Environment variables that speed torch up on a CPU. A process needs them from its start."""

import os

import psutil

# glibc hands large freed blocks back at once, and every step then faults them in again. With
# these, a process keeps one heap and reuses it.
KEEP_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}
WATCH_SECONDS = 0.25


def threads_for_idle_cores() -> dict[str, str]:
    """A limit of one thread for each idle core, if other work holds some and the user set none.

    Threads spin while they wait for each other, so one that has lost its core stalls them all.
    OMP_WAIT_POLICY does not help enough: oneDNN's weight gradients spin in a barrier of their own.
    """
    if "OMP_NUM_THREADS" in os.environ:
        return {}
    loads = psutil.cpu_percent(WATCH_SECONDS, percpu=True)
    if hasattr(os, "sched_getaffinity"):
        loads = [load for core, load in enumerate(loads) if core in os.sched_getaffinity(0)]
    idle = max(1, round(len(loads) - sum(loads) / 100))
    usual = min(len(loads), psutil.cpu_count(logical=False) or len(loads))
    return {"OMP_NUM_THREADS": str(idle)} if idle < usual else {}
