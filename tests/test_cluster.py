import os
import platform
import signal
import socket
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from distributed import Client, LocalCluster

from mi_lib import MiLibError, checkpoint, cli
from mi_lib.datasets import Data
from mi_lib.experiments import cluster
from mi_lib.experiments.plan import in_order
from mi_lib.experiments.profiles import SUITES
from mi_lib.experiments.rows import with_controls
from mi_lib.experiments.tables import measure
from mi_lib.models import Schedule, TrainClassifier
from mi_lib.store import read_result

STEPS = 10


@dataclass(frozen=True, kw_only=True)
class Watched(TrainClassifier):
    """Logs the process behind each training step, and can kill it at one of them."""

    log: str
    fatal_step: int = 0

    def compute(self, saved):
        if self.fatal_step:
            checkpoint.SAVE_EVERY_SECONDS = 0
        return super().compute(saved)

    def loss(self, logits, labels):
        with Path(self.log).open("a") as log:
            print(os.getpid(), file=log)
        if len(self.steps()) == self.fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().loss(logits, labels)

    def steps(self):
        return Path(self.log).read_text().split()


def table_rows(log, fatal_step=0):
    data, schedule = Data("mnist-12k", per_class=4), Schedule(epochs=2, batch_size=8)
    plain = TrainClassifier(data=data, architecture="lenet", width=0.125, schedule=schedule)
    target = Watched(**vars(plain), log=str(log), fatal_step=fatal_step)
    study = replace(
        SUITES["smoke"].handwriting["digits"], target=target, evaluator=replace(plain, seed=1)
    )
    return with_controls(study, ["bmi", "gmi", "patch-mi-plus", "patch-diffusion"])


def jobs_of(rows):
    return [job for row in rows for job in row.jobs()]


@pytest.fixture(scope="module")
def client():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in each worker: rounding depends on the number of threads
    with patch.dict(os.environ, MI_LIB_DEVICE="cpu"), cluster.local_cluster(2) as client:
        yield client
    torch.set_num_threads(threads)


@pytest.mark.parametrize("fatal_step", [0, 4], ids=["undisturbed", "a worker is killed"])
def test_a_cluster_trains_once_and_equals_a_serial_run(client, fatal_step, tmp_path, monkeypatch):
    rows = table_rows(tmp_path / "log", fatal_step)
    cluster.run_on(client, jobs_of(rows))
    stored = [read_result(job.path) for job in in_order(jobs_of(rows))]
    steps, table = rows[0].study.target.steps(), measure(rows)
    # Four attacks share the classifier. Only the step that was cut short is taken twice.
    assert len(steps) == STEPS + bool(fatal_step) and len(set(steps)) == 1 + bool(fatal_step)
    assert str(os.getpid()) not in steps

    monkeypatch.setenv("MI_LIB_CACHE", str(tmp_path / "serial"))
    serial = table_rows(tmp_path / "serial.log")
    assert measure(serial).drop(columns="seconds").equals(table.drop(columns="seconds"))
    for job, (tensors, _) in zip(in_order(jobs_of(serial)), stored, strict=True):
        torch.testing.assert_close(job.result().tensors, tensors, rtol=0, atol=0)


def test_a_local_cluster_listens_on_loopback_alone_and_needs_its_key(client):
    client.wait_for_workers(2)
    addresses = [client.scheduler.address, *client.scheduler_info()["workers"]]
    assert all(address.startswith("tls://127.0.0.1:") for address in addresses)
    with pytest.raises((OSError, TypeError)):
        Client(client.scheduler.address, timeout=1)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_worker_reuses_the_memory_that_it_freed(client):
    def page_faults():
        import resource

        counts = []
        for _ in range(10):
            torch.ones(2**24)  # 64 MiB, or 16,384 pages
            counts.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
        return counts[-1] - counts[-2]

    assert client.submit(page_faults).result() < 16


def test_a_failed_job_gives_its_own_message(client):
    target = table_rows("unused")[0].study.evaluator
    with pytest.raises(MiLibError, match="Unknown architecture 'alexnet'"):
        cluster.run_on(client, [replace(target, architecture="alexnet")])


def test_a_worker_that_cannot_see_the_store_says_so(client, tmp_path):
    job = table_rows("unused")[0].study.evaluator
    with pytest.raises(MiLibError, match="cannot see the store"):
        client.submit(cluster._work, job, tmp_path / "elsewhere/marker", "", []).result()


def test_the_command_joins_a_running_scheduler(tmp_path, capsys):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with patch.dict(os.environ), LocalCluster(n_workers=1, **options) as running:
        arguments = ["--profile", "smoke", "--only", "02", "--out", str(tmp_path / "out")]
        assert cli.main(["reproduce", *arguments, "--scheduler", running.scheduler_address]) == 0
        assert running.scheduler.n_tasks == 4  # two classifiers, and their accuracies
    assert (tmp_path / "out/classifiers.csv").exists()
    assert "1 × worker on cpu (" in capsys.readouterr().err


def test_a_silent_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(MiLibError, match="No Dask scheduler answers"):
            cluster.join_cluster(f"tcp://127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.parametrize(
    ("visible", "device", "workers", "expected"),
    [(None, "cuda", 8, "0 1 2"), ("5,7", "cuda", 1, "5"), ("5,7", "cuda:1", 4, "7")],
)
def test_each_gpu_gets_one_worker(visible, device, workers, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("MI_LIB_DEVICE", device)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    gpus = [each["CUDA_VISIBLE_DEVICES"] for each in cluster.worker_environments(workers)]
    assert gpus == expected.split()
