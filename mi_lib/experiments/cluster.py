"""Running jobs on Dask distributed. Workers hand each other results through the shared store."""

import logging
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import dask
import torch
from distributed import (
    Client,
    Future,
    KilledWorker,
    Nanny,
    Scheduler,
    Security,
    SpecCluster,
    as_completed,
)

from mi_lib.errors import MiLibError, require_count
from mi_lib.experiments.plan import in_order, label
from mi_lib.files import cache_folder
from mi_lib.hardware import default_device, describe_device
from mi_lib.process_settings import KEEP_HEAP
from mi_lib.progress import progress
from mi_lib.store import Job

LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
MAX_WORKERS = 256
CONNECT_SECONDS = 10.0


def worker_environments(workers: int) -> list[dict[str, str]]:
    """One for each worker: a GPU each, as far as GPUs go, or else the CPU."""
    require_count("workers", workers)
    if workers > MAX_WORKERS:
        raise MiLibError(f"One machine takes {MAX_WORKERS} workers at most, not {workers}.")
    device = default_device()
    if device.type != "cuda":
        return [{}] * (workers if device.type == "cpu" else 1)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(torch.cuda.device_count())))
    gpus = gpus if device.index is None else [gpus[device.index]]
    return [{"CUDA_VISIBLE_DEVICES": gpu, "MI_LIB_DEVICE": "cuda"} for gpu in gpus[:workers]]


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """Worker processes that share out this one's threads, and are restarted if they die."""
    environments = worker_environments(workers)
    threads = max(1, torch.get_num_threads() // len(environments))
    at_start = KEEP_HEAP | {
        f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS")
    }
    # A scheduler runs whatever it is sent, and other users of this machine can reach loopback.
    security = Security.temporary()
    shared = LOOPBACK | {"protocol": "tls", "security": security}
    each = shared | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
    nannies = {
        index: {"cls": Nanny, "options": each | {"env": environment}}
        for index, environment in enumerate(environments)
    }
    scheduler = {"cls": Scheduler, "options": shared | {"port": 0}}
    with (
        patch.dict(os.environ),  # a nanny changes this process's variables too
        dask.config.set({"distributed.nanny.pre-spawn-environ": at_start}),
        SpecCluster(nannies, scheduler, security=security, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
    ):
        yield client


def join_cluster(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise MiLibError(f"No Dask scheduler answers at {address} ({error}).") from None


def announce_workers(client: Client) -> None:
    """Say where the first workers compute: one whose GPU is unusable would take its CPU."""
    if not client.nthreads():
        print("Waiting for a worker.", file=sys.stderr, flush=True)
        client.wait_for_workers(1)
    for device, count in Counter(client.run(describe_device).values()).items():
        print(f"{count} × worker on {device}", file=sys.stderr, flush=True)


def run_on(client: Client, jobs: Iterable[Job]) -> None:
    """Put every job's result in the store. Each job starts once those that it needs are done."""
    cache = cache_folder().resolve()
    cache.mkdir(parents=True, exist_ok=True)
    folders = os.environ.get("MI_LIB_DATA", "").split(os.pathsep)
    data = os.pathsep.join(str(Path(folder).expanduser().resolve()) for folder in folders if folder)
    futures: dict[Job, Future] = {}
    with tempfile.NamedTemporaryFile(dir=cache, prefix=".run-") as marker:
        for job in in_order(jobs):
            if not job.path.exists():
                waits = [futures[need] for need in job.needs() if need in futures]
                futures[job] = client.submit(_work, job, Path(marker.name), data, waits, pure=False)
        job_of = {future.key: job for job, future in futures.items()}
        try:
            for future in progress(as_completed(futures.values()), "jobs", len(futures)):
                future.result()
        except KilledWorker as error:
            raise MiLibError(
                f"Workers keep dying on {label(job_of[error.task])}, perhaps for lack of memory. "
                "Finished jobs are stored."
            ) from None
        finally:
            client.cancel(list(futures.values()))


def _work(job: Job, marker: Path, data_folders: str, _waits: list[None]) -> None:
    if not marker.exists():
        raise MiLibError(
            f"A worker cannot see the store in {marker.parent}. Set MI_LIB_CACHE to a folder that "
            "every machine mounts at the same path."
        )
    os.environ.update(MI_LIB_CACHE=str(marker.parent), MI_LIB_DATA=data_folders)
    job.ensure()
