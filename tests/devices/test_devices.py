import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import backend_registration

CAN_SIMULATE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")


@pytest.mark.parametrize("device", ["simulator", "watched_cuda"])
def test_the_library_works_on_a_device(device):
    """In a process of its own, since neither can be taken out of torch again."""
    if not (CAN_SIMULATE if device == "simulator" else torch.cuda.is_available()):
        pytest.skip(f"This machine or its torch cannot run {device}.")
    tests = Path(__file__).with_name("on_a_device.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", tests]
    command += ["-p", "no:cacheprovider", "-p", "no:warnings"]
    run = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"TESTED_DEVICE": device}
    )
    assert run.returncode == 0, run.stdout + run.stderr
