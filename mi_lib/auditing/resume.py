"""Finished and half-finished stages, kept so that a killed audit can go on.

They show what the report will show, so they lie beside it and never in the shared cache.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mi_lib import __version__
from mi_lib.checkpoint import Checkpoint
from mi_lib.store import Result, compute_once, describe, read_result

NAME = ".unfinished-audit"


@dataclass(frozen=True)
class Unfinished:
    out: Path | None = None  # with none, nothing is kept

    def stage(self, name: str, inputs: Any, compute: Callable[[Checkpoint], Result]) -> Result:
        """`compute`'s result, which `inputs` must determine."""
        if self.out is None:
            return compute(Checkpoint())
        (folder := self.out / NAME).mkdir(0o700, parents=True, exist_ok=True)
        key = hashlib.sha256(json.dumps([__version__, describe(inputs)]).encode()).hexdigest()
        return read_result(compute_once(folder / f"{name}-{key[:24]}.safetensors", compute))

    def clear(self) -> None:
        if self.out:
            shutil.rmtree(self.out / NAME, ignore_errors=True)
