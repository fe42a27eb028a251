"""The device, its fast number format, and seeded randomness."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from mi_lib.errors import MiLibError


def default_device() -> torch.device:
    name = os.environ.get("MI_LIB_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise MiLibError(
            f"MI_LIB_DEVICE is {name!r}. Use a name like cpu, cuda or cuda:1."
        ) from None
    if device.type != "cpu":
        count = getattr(getattr(torch, device.type, None), "device_count", lambda: 0)()
        if (device.index or 0) >= count:
            raise MiLibError(f"MI_LIB_DEVICE is {name!r}, but torch sees {count} such devices.")
    return device


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only hardware support counts."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device) -> torch.autocast:
    """Mixed precision for the library's own networks, where it pays."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_native_bf16(device))


def describe_hardware() -> str:
    device = default_device()
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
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


@contextmanager
def drawing_from(rng: torch.Generator) -> Iterator[None]:
    """Seed weight initialisation from `rng`, and leave the caller's global stream untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**31, (), generator=rng)))
        yield
