import collections
import datetime
import enum
import functools
import importlib
import logging
import pathlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mi_lib import MiLibError
from mi_lib.auditing import load_weights
from mi_lib.auditing.torch_files import read_torch_file

every_format = pytest.mark.parametrize(
    "options",
    [
        {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
        for protocol in range(6)
        for zipped in (True, False)
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)


class Trainer:
    class Config(dict):
        """Nested, and with nodes that refer to their parent, as OmegaConf's do."""

    Stage = enum.Enum("Stage", "FIT", qualname="Trainer.Stage")


class Steps(list):
    pass


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def harmless_objects():
    config = Trainer.Config(child=Trainer.Config())
    config["child"].parent = config
    return {
        "torch": torch.__version__,
        "history": collections.defaultdict(list, loss=[np.float32(0.3)]),
        "args": SimpleNamespace(device=torch.device("cpu"), dtype=torch.half, tags={"a"}),
        "windows": Call(pathlib.WindowsPath, "C:\\", "runs"),
        "hyper_parameters": {"cfg": config, "loss": nn.BCELoss(torch.ones(3))},
        "by stage": {Trainer.Stage.FIT: Steps([1, 2]), (1, 2): collections.deque([1, 2])},
        "started": datetime.datetime(2020, 1, 1),
        "schedule": functools.partial(max, 0.1),
        "random": (np.random.default_rng(0), np.arange(3), torch.get_rng_state(), b"\xff"),
        "log": logging.getLogger("training"),
    }


@every_format
def test_tensors_load_beside_harmless_objects(tmp_path, options):
    saved, model = nn.Linear(2, 3), nn.Linear(2, 3)
    torch.save({"state_dict": saved.state_dict(), **harmless_objects()}, tmp_path / "w", **options)
    load_weights(model, tmp_path / "w")
    assert torch.equal(model.weight, saved.weight) and torch.equal(model.bias, saved.bias)


@every_format
def test_nothing_in_a_checkpoint_is_run_or_imported(tmp_path, monkeypatch, options):
    """The module also stands for those that are not installed, such as 3.13's pathlib._local."""
    ran = tmp_path / "ran"
    (tmp_path / "elsewhere.py").write_text(f"open({str(ran)!r}, 'w').close()\nclass Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    saved, model = nn.Linear(2, 3), nn.Linear(2, 3)
    extras = [importlib.import_module("elsewhere").Thing(), Call(open, str(ran), "w")]
    torch.save({"model": saved.state_dict(), "extras": extras}, tmp_path / "w", **options)
    torch.save(extras[1], tmp_path / "bare", **options)
    del sys.modules["elsewhere"]
    ran.unlink()
    load_weights(model, tmp_path / "w")
    with pytest.raises(MiLibError, match="holds no tensors"):
        load_weights(model, tmp_path / "bare")
    assert torch.equal(model.weight, saved.weight)
    assert not ran.exists() and "elsewhere" not in sys.modules


@given(
    st.sampled_from(
        ["float16", "bfloat16", "float64", "int8", "int64", "bool", "complex64", "uint16"]
    ),
    st.lists(st.integers(0, 4), min_size=2, max_size=4),
    st.booleans(),
)
def test_tensors_equal_those_that_were_saved(tmp_path_factory, dtype, shape, zipped):
    whole = (5 * torch.rand(shape)).to(getattr(torch, dtype))
    noted = torch.rand(2)
    noted.note = "an attribute"
    saved = {
        "whole": whole,
        "view": whole.transpose(0, 1)[1:, ::2],
        "scalar": torch.tensor(3),
        "parameter": nn.Parameter(torch.rand(3)),
        "noted": noted,
        "sparse": torch.eye(3).to_sparse(),
    }
    path = tmp_path_factory.mktemp("saved") / "w.pt"
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_torch_file(path), saved, atol=0, rtol=0)


@every_format
def test_a_pickled_module_gives_its_state_dict(tmp_path, options):
    saved = nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.BatchNorm1d(3)))
    saved.register_buffer("scratch", torch.ones(1), persistent=False)
    torch.save(saved, tmp_path / "w", **options)
    torch.testing.assert_close(read_torch_file(tmp_path / "w"), dict(saved.state_dict()))


def test_a_cut_off_legacy_file_is_named(tmp_path):
    model, path = nn.Linear(2, 3), tmp_path / "w"
    torch.save(model.state_dict(), path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(MiLibError, match="is cut off"):
        load_weights(model, path)
