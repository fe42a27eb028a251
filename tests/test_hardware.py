import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from mi_lib import MiLibError, cli, gpu_trouble, hardware, process_settings


@pytest.fixture
def machine(monkeypatch):
    """Sets up what the driver's tool and torch say of an NVIDIA GPU."""
    for name in ("MI_LIB_DEVICE", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)

    def set_up(driver="580.65", cuda="13.0", capability=None):
        answer = SimpleNamespace(stdout=f"Tesla V100, {driver}\n")
        monkeypatch.setattr(gpu_trouble.shutil, "which", lambda tool: driver and tool)
        monkeypatch.setattr(gpu_trouble.subprocess, "run", lambda *_, **__: answer)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        for name, value in {
            "is_available": bool(capability),
            "device_count": int(bool(capability)),
            "get_arch_list": ["sm_75", "sm_90", "sm_120", "compute_120"],
            "get_device_capability": capability,
            "get_device_name": "Tesla V100",
        }.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
        gpu_trouble._installed_gpu.cache_clear()

    yield set_up
    gpu_trouble._installed_gpu.cache_clear()


@pytest.mark.parametrize(
    ("state", "explanation"),
    [
        ({"driver": "535.104.05"}, "driver is version 535.*needs 580.*cu126"),
        ({"driver": "470.82"}, r"needs 580 or newer\. Update the driver\.$"),
        ({"cuda": None}, "built without CUDA"),
        ({"capability": (7, 0)}, "it is sm_70.*from sm_75 up.*cu126"),
        ({}, "CUDA does not start"),
    ],
)
def test_an_unusable_gpu_is_explained(state, explanation, machine, capsys):
    machine(**state)
    hardware.announce_device()
    said = capsys.readouterr().err
    assert said.startswith("Running on cpu (") and "Tesla V100 cannot be used" in said
    with pytest.raises(MiLibError, match=explanation):
        hardware.default_device("cuda")


def test_a_gpu_that_works_is_absent_or_is_hidden_needs_no_words(machine, monkeypatch):
    machine(capability=(8, 6))
    assert hardware.default_device().type == "cuda" and not gpu_trouble.why_no_cuda()
    machine(driver=None)
    assert not gpu_trouble.why_no_cuda()
    machine(driver="470.82")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not gpu_trouble.why_no_cuda()


def test_a_chosen_device_holds_for_its_block_alone(machine):
    machine(capability=(8, 6))
    with pytest.raises(KeyError), hardware.using_device("cpu"), hardware.using_device(None):
        assert hardware.default_device().type == os.environ["MI_LIB_DEVICE"] == "cpu"
        raise KeyError
    assert hardware.default_device().type == "cuda"


@pytest.mark.parametrize("command", [["check"], ["reproduce"], ["reproduce", "--dry-run"]])
def test_a_bad_device_option_is_refused_in_one_line(command, capsys):
    assert cli.main([*command, "--device", "gpu"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "The device is 'gpu'. Use a name like" in line


def test_noise_on_a_cpu_is_the_streams_own():
    noise = hardware.normal_noise((3, 20), hardware.random_stream(4), torch.device("cpu"))
    assert torch.equal(noise, torch.randn(3, 20, generator=hardware.random_stream(4)))


@pytest.mark.parametrize(
    ("loads", "threads"),
    [([3, 0, 9, 5], None), ([100, 0, 95, 5], "2"), ([100] * 4, "1"), ([0, 0, 0, 0, 100], None)],
)
def test_threads_are_limited_to_idle_cores_unless_the_user_chose(loads, threads, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("psutil.cpu_percent", lambda *_, **__: loads)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: len(loads))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    assert process_settings.threads_for_idle_cores().get("OMP_NUM_THREADS") == threads
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert process_settings.threads_for_idle_cores() == {}


def test_a_moments_load_does_not_limit_the_threads(monkeypatch):
    looks = iter([[100, 100], [100, 0], [4, 0]])
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("psutil.cpu_percent", lambda *_, **__: next(looks))
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert process_settings.threads_for_idle_cores() == {}


@pytest.mark.parametrize(("shell", "taken"), [(SimpleNamespace(kernel=True), [1]), (None, [])])
def test_a_kernel_beside_other_work_takes_fewer_threads_and_a_script_is_left_alone(
    shell, taken, monkeypatch
):
    asked = []
    monkeypatch.setattr(process_settings, "ipython_shell", lambda: shell)
    monkeypatch.setattr(process_settings, "keep_heap", lambda: None)
    monkeypatch.setattr(
        process_settings, "threads_for_idle_cores", lambda: {"OMP_NUM_THREADS": "1"}
    )
    monkeypatch.setattr(torch, "set_num_threads", asked.append)
    process_settings.tune_kernel.__wrapped__()
    assert asked == taken


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
def test_a_kept_heap_holds_on_to_a_freed_block():
    program = """
import psutil
from mi_lib.process_settings import keep_heap
for _ in range(2):
    before = psutil.Process().memory_info().rss
    len(bytearray(2**26))
    print(round((psutil.Process().memory_info().rss - before) / 2**26))
    keep_heap()
"""
    usual = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    said = subprocess.check_output([sys.executable, "-c", program], env=usual, text=True)
    assert said.split() == ["0", "1"]
