import os
from contextlib import suppress

import pytest
import torch
from hypothesis import settings

from mi_lib import checkpoint

# Tests download nothing, and find no model that this machine happens to have cached.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.devnull)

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


@pytest.fixture
def stop_after_every_step(tmp_path, monkeypatch):
    """Runs a job in an empty store, resuming it until it is done, and counts the stops."""
    save = checkpoint.Checkpoint._save

    def save_and_stop(self):
        save(self)
        raise KeyboardInterrupt

    def run(job):
        monkeypatch.setenv("MI_LIB_CACHE", str(tmp_path / "another"))
        monkeypatch.setattr(checkpoint, "SAVE_EVERY_SECONDS", 0)
        monkeypatch.setattr(checkpoint.Checkpoint, "_save", save_and_stop)
        for stops in range(100):
            with suppress(KeyboardInterrupt):
                return job.result(), stops
        pytest.fail("The job makes no progress.")

    return run
