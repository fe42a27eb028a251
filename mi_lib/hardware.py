"""The device, its fast number format, and seeded randomness."""

import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mi_lib.errors import MiLibError
from mi_lib.gpu_trouble import why_no_cuda

DeviceName = torch.device | str | None


def default_device(name: DeviceName = None) -> torch.device:
    """The device that is named, or else MI_LIB_DEVICE, or else a usable CUDA GPU, or the CPU."""
    source = "The device" if name else "MI_LIB_DEVICE"
    name = str(name or os.environ.get("MI_LIB_DEVICE", ""))
    if not name:
        return torch.device("cuda" if torch.cuda.is_available() and not why_no_cuda() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise MiLibError(
            f"{source} is {name!r}. Use a name like cpu, cuda, cuda:1 or mps."
        ) from None
    if device.type == "cuda" and (trouble := why_no_cuda(device.index or 0)):
        raise MiLibError(f"{source} is {name!r}. {trouble}")
    if device.type != "cpu":
        count = getattr(getattr(torch, device.type, None), "device_count", lambda: 0)()
        if (device.index or 0) >= count:
            raise MiLibError(f"{source} is {name!r}, but torch sees {count} such devices.")
    return device


@contextmanager
def using_device(name: DeviceName) -> Iterator[torch.device]:
    """Make `name` the default device of a block, and of the kernels and workers that it starts."""
    device, before = default_device(name), os.environ.get("MI_LIB_DEVICE")
    if name:
        os.environ["MI_LIB_DEVICE"] = str(device)
    try:
        yield device
    finally:
        if before is not None:
            os.environ["MI_LIB_DEVICE"] = before
        elif name:
            del os.environ["MI_LIB_DEVICE"]


def describe_device() -> str:
    """Where this process will compute, and why not on the GPU if one stands unused."""
    trouble = "" if os.environ.get("MI_LIB_DEVICE") else why_no_cuda()
    return f"{default_device()} ({describe_hardware()}). {trouble}".strip()


def announce_device() -> None:
    print(f"Running on {describe_device()}", file=sys.stderr, flush=True)


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only hardware support counts."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.cpu._is_avx512_bf16_supported()  # all that older versions of torch have


def autocast(device: torch.device) -> torch.autocast:
    """Mixed precision for the library's own networks, where it pays."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_native_bf16(device))


@contextmanager
def without_tf32() -> Iterator[None]:
    """True fp32 on an NVIDIA GPU, where cuDNN by default rounds convolutions to 10 bits."""
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def spare_memory(device: torch.device) -> int:
    """The bytes that larger batches could fill. A CPU has none, nor has Apple's shared memory."""
    backend = getattr(torch, device.type)
    if not hasattr(backend, "mem_get_info"):
        return 0
    return backend.mem_get_info(device)[0] + backend.memory_reserved(device)


def send(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`tensor.to(device)` for hot loops: the host does not wait for the device's queued work."""
    kind = torch.device(device).type
    if kind == "cuda" and tensor.is_cpu:
        tensor = tensor.contiguous().pin_memory()
    # MPS may read the host's memory after it is freed, so there the copy waits.
    return tensor.to(device, non_blocking=tensor.is_cpu and kind != "mps")


def describe_hardware() -> str:
    device = default_device()
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    elif device.type != "cpu":
        name = f"{device.type} on {platform.machine()}"
    else:
        info = Path("/proc/cpuinfo")
        lines = info.read_text().splitlines() if info.exists() else []
        models = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
        name = f"{models[0] if models else platform.machine()}, {torch.get_num_threads()} threads"
    return f"{name}, {'bf16' if has_native_bf16(device) else 'fp32'}, torch {torch.__version__}"


def random_stream(*seeds: int) -> torch.Generator:
    """An independent CPU stream for each tuple of seeds; draws are the same on every device."""
    seed = np.random.SeedSequence([len(seeds), *seeds]).generate_state(1)[0]
    return torch.Generator().manual_seed(int(seed))


def normal_noise(shape: Sequence[int], rng: torch.Generator, device: torch.device) -> Tensor:
    """Image-sized N(0, 1) noise. A GPU draws its own, seeded from `rng`, so runs still resume."""
    if device.type != "cpu":
        rng = torch.Generator(device).manual_seed(int(torch.randint(2**62, (), generator=rng)))
    return torch.randn(tuple(shape), generator=rng, device=device)


@contextmanager
def drawing_from(rng: torch.Generator) -> Iterator[None]:
    """Seed weight initialisation from `rng`, and leave the caller's global stream untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**31, (), generator=rng)))
        yield
