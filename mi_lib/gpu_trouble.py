"""Why torch cannot use an NVIDIA GPU that is there. Left alone, it only warns, or fails later."""

import os
import re
import shutil
import subprocess
from functools import cache

import torch

LEAST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
OLDER_BUILD = (
    "install the CUDA 12.6 build, of which torch 2.14 has the last: pip install "
    "torch==2.14.1+cu126 torchvision==0.29.1+cu126 "
    "--index-url https://download.pytorch.org/whl/cu126"
)


def why_no_cuda(index: int = 0) -> str:
    """The cause and its remedy, or "" if the GPU works, is hidden on purpose or does not exist."""
    if torch.cuda.is_available():
        return _missing_kernels(index) if index < torch.cuda.device_count() else ""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (found := _installed_gpu()):
        return ""
    name, driver = found
    unused = f"This machine's {name} cannot be used"
    if torch.version.cuda is None:
        return (
            f"{unused}: torch {torch.__version__} was built without CUDA. To use it, {OLDER_BUILD}"
        )
    least = LEAST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver < least:
        remedy = f", or {OLDER_BUILD}" if driver >= LEAST_DRIVER[12] else "."
        return (
            f"{unused}: its driver is version {driver}, and this torch (CUDA {torch.version.cuda}) "
            f"needs {least} or newer. Update the driver{remedy}"
        )
    return (
        f"{unused}: CUDA does not start. Check CUDA_VISIBLE_DEVICES, and in a container that the "
        "GPU is passed in."
    )


def _missing_kernels(index: int) -> str:
    built = [
        int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    major, minor = torch.cuda.get_device_capability(index)
    if not built or 10 * major + minor >= min(built):
        return ""
    return (
        f"This machine's {torch.cuda.get_device_name(index)} cannot be used: it is "
        f"sm_{major}{minor}, and this torch has kernels from sm_{min(built)} up. "
        f"To use it, {OLDER_BUILD}"
    )


@cache
def _installed_gpu() -> tuple[str, int] | None:
    """The first GPU's name and the driver's major version, as the driver's own tool gives them."""
    if not (tool := shutil.which("nvidia-smi")):
        return None
    query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout
    except OSError, subprocess.TimeoutExpired:
        return None
    found = re.match(r"(.+), (\d+)\.", answer)
    return (found[1], int(found[2])) if found else None
