"""Jobs, and the store that keeps each result under a hash of all that went into it."""

import dataclasses
import hashlib
import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from mi_lib.checkpoint import Checkpoint
from mi_lib.code_hash import code_hash
from mi_lib.errors import MiLibError
from mi_lib.files import PACKAGE, atomic_path, cache_folder
from mi_lib.hardware import describe_hardware

FORMAT_VERSION = 1
RELEASED_CODE = PACKAGE / "released_code.json"


class Result(NamedTuple):
    tensors: dict[str, torch.Tensor]
    info: dict[str, Any]  # JSON values; the store adds format, config, seconds and hardware


def describe(value: Any, kind: Callable[[type], str] = attrgetter("__name__")) -> Any:
    """A config as JSON values.

    Data stands in as its fingerprint, and code that is not the library's released code as its
    hash. So a change to either makes a new job.
    """
    hash_of_class = cache(code_hash)

    def plain(part: Any) -> Any:
        if hasattr(part, "fingerprint"):
            return {"data": part.fingerprint}
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            code = hash_of_class(type(part))
            heading = {"kind": kind(type(part)), "revision": getattr(part, "revision", 1)}
            heading |= {} if code in released_code().values() else {"code hash": code}
            return heading | {name: plain(setting) for name, setting in _settings(part)}
        if isinstance(part, tuple | list):
            return [plain(item) for item in part]
        part = part.item() if isinstance(part, np.generic) else part
        is_json = part is None or isinstance(part, str | int | float)
        return part if is_json else {"code hash": code_hash(part)}

    return plain(value)


def _settings(config: Any) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if not (field.metadata.get("added_later") and value == field.default):
            yield field.name, value


@cache
def released_code() -> dict[str, str]:
    """The hash of each library class whose results its `revision` stands for."""
    return json.loads(RELEASED_CODE.read_text("utf-8"))


def _stored_name(kind: type) -> str:
    """A renamed class keeps its first name in the store."""
    return str(vars(kind).get("stored_as", kind.__name__))


@dataclasses.dataclass(frozen=True)
class Job(ABC):
    """A frozen config whose result is computed once, and resumed if it was cut short."""

    # Raise it before releasing code that gives other results. Attacks have one too.
    revision: ClassVar[int] = 1

    @abstractmethod
    def compute(self, checkpoint: Checkpoint) -> Result: ...

    def needs(self) -> list[Job]:
        """The jobs that run first, so that their time is not counted as this one's."""
        values = (getattr(self, field.name) for field in dataclasses.fields(self))
        return [value for value in values if isinstance(value, Job)]

    @property
    def path(self) -> Path:
        config = json.dumps([FORMAT_VERSION, describe(self, _stored_name)], sort_keys=True)
        key = hashlib.sha256(config.encode()).hexdigest()[:24]
        return cache_folder() / "store" / _stored_name(type(self)) / f"{key}.safetensors"

    def result(self) -> Result:
        return read_result(self.ensure())

    def ensure(self) -> Path:
        """Compute the result unless it is stored, and return its file."""
        path = self.path
        if path.exists():
            return path
        for job in self.needs():
            job.ensure()
        return compute_once(path, self.compute, describe(self))


def compute_once(path: Path, compute: Callable[[Checkpoint], Result], config: Any = None) -> Path:
    """Write a result to `path` unless it is there. Work that was cut short resumes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # a second run waits here, then finds it done
        if path.exists():
            return path
        scratch = path.with_suffix(".partial")
        checkpoint = Checkpoint(scratch / "state.pt")
        tensors, info = compute(checkpoint)
        record = {"format": FORMAT_VERSION, "config": config, **info}
        record |= {"seconds": checkpoint.seconds, "hardware": describe_hardware()}
        with atomic_path(path) as draft:
            plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            save_file(plain, draft, {"mi_lib": json.dumps(record)})
        shutil.rmtree(scratch, ignore_errors=True)
    return path


def read_result(path: Path) -> Result:
    """Open one stored result, whichever job wrote it."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return Result(tensors, json.loads(file.metadata()["mi_lib"]))
    except SafetensorError as error:
        raise MiLibError(f"{path} is damaged ({error}). Delete it to compute it again.") from None
