import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """No test reads or writes the user's data, store or results."""
    for name in [name for name in os.environ if name.startswith("MI_LIB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MI_LIB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MI_LIB_RESULTS", str(tmp_path / "results"))
    monkeypatch.setenv("MI_LIB_DEVICE", "cpu")
