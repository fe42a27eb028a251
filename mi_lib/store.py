"""Jobs, and the store that keeps each result under a hash of all that went into it."""

import dataclasses
import hashlib
import json
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from mi_lib.checkpoint import Checkpoint
from mi_lib.errors import MiLibError
from mi_lib.files import atomic_path, cache_folder
from mi_lib.hardware import describe_hardware

FORMAT_VERSION = 1


class Result(NamedTuple):
    tensors: dict[str, torch.Tensor]
    info: dict[str, Any]  # JSON values; the store adds format, config, seconds and hardware


def describe(value: Any) -> Any:
    """A config as JSON values. Data stands in as its fingerprint, so changed data is a new job."""
    if hasattr(value, "fingerprint"):
        return {"data": value.fingerprint}
    if dataclasses.is_dataclass(value):
        fields = {f.name: describe(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"kind": type(value).__name__, "revision": getattr(value, "revision", 1), **fields}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


@dataclasses.dataclass(frozen=True)
class Job(ABC):
    """A frozen config whose result is computed once, and resumed if it was cut short."""

    # Raise it when the same settings start to give another result. Attacks have one too.
    revision: ClassVar[int] = 1

    @abstractmethod
    def compute(self, checkpoint: Checkpoint) -> Result: ...

    def needs(self) -> list["Job"]:
        """The jobs that run first, so that their time is not counted as this one's."""
        values = (getattr(self, field.name) for field in dataclasses.fields(self))
        return [value for value in values if isinstance(value, Job)]

    @property
    def path(self) -> Path:
        config = json.dumps([FORMAT_VERSION, describe(self)], sort_keys=True)
        key = hashlib.sha256(config.encode()).hexdigest()[:24]
        return cache_folder() / "store" / type(self).__name__ / f"{key}.safetensors"

    def result(self) -> Result:
        return read_result(self.ensure())

    def ensure(self) -> Path:
        """Compute the result unless it is stored, and return its file."""
        path = self.path
        if path.exists():
            return path
        for job in self.needs():
            job.ensure()
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # a second run waits here, then finds it done
            if not path.exists():
                self._run(path)
        return path

    def _run(self, path: Path) -> None:
        scratch = path.with_suffix(".partial")
        checkpoint = Checkpoint(scratch / "state.pt")
        tensors, info = self.compute(checkpoint)
        record = {"format": FORMAT_VERSION, "config": describe(self), **info}
        record |= {"seconds": checkpoint.seconds, "hardware": describe_hardware()}
        with atomic_path(path) as draft:
            plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            save_file(plain, draft, {"mi_lib": json.dumps(record)})
        shutil.rmtree(scratch, ignore_errors=True)


def read_result(path: Path) -> Result:
    """Open one stored result, whichever job wrote it."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return Result(tensors, json.loads(file.metadata()["mi_lib"]))
    except SafetensorError as error:
        raise MiLibError(f"{path} is damaged ({error}). Delete it to compute it again.") from None
