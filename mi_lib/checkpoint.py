"""Loops that survive being killed."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from mi_lib.errors import MiLibError
from mi_lib.files import atomic_path
from mi_lib.progress import progress

SAVE_EVERY_SECONDS = 30.0


class Checkpoint:
    """Saves the state of a loop, or of nested loops, now and then. With no path it only loops."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        saved = {"seconds": 0.0, "loops": []}
        if path and path.exists():
            try:
                saved = torch.load(path, map_location="cpu", weights_only=True)
            except Exception:  # a damaged file raises anything from EOFError to KeyError
                logging.getLogger("mi_lib").warning(f"{path} is damaged, so its job starts again.")
        self._to_resume: Any = saved["loops"]
        self._running: list[dict[str, Any]] = []
        self._last_save = time.monotonic()
        self._started = self._last_save - float(saved["seconds"])  # type: ignore[arg-type]

    @property
    def seconds(self) -> float:
        """Time spent on the work so far, earlier attempts included."""
        return time.monotonic() - self._started

    def steps(self, count: int, label: str, *state: Any) -> Iterator[int]:
        """Like `range(count)`, but starting where the last attempt stopped.

        `state` is all that one step hands to the next: tensors changed in place, random streams,
        and objects with a `state_dict`. An outer loop's step is run again up to its inner loop,
        so it must not change its own state before then.
        """
        loop: dict[str, Any] = {"next": 0, "state": state}
        if self._to_resume:
            saved = self._to_resume.pop(0)
            loop["next"] = saved["next"]
            for part, value in zip(state, saved["state"], strict=True):
                _restore(part, value)
        remaining = range(loop["next"], count)
        self._running.append(loop)
        try:
            for step in progress(remaining, label) if count > 1 else remaining:
                yield step
                loop["next"] = step + 1
                if time.monotonic() - self._last_save >= SAVE_EVERY_SECONDS:
                    self._save()
        finally:
            self._running.pop()

    def _save(self) -> None:
        if self._path:
            loops = [
                {"next": loop["next"], "state": [_snapshot(part) for part in loop["state"]]}
                for loop in self._running
            ]
            with atomic_path(self._path) as draft:
                torch.save({"seconds": self.seconds, "loops": loops}, draft)
        self._last_save = time.monotonic()


def _snapshot(part: Any) -> Any:
    if isinstance(part, torch.Tensor):
        return part.detach()
    return part.get_state() if isinstance(part, torch.Generator) else part.state_dict()


def _restore(part: Any, value: Any) -> None:
    if isinstance(part, torch.Tensor):
        part.detach().copy_(value)
    elif isinstance(part, torch.Generator):
        part.set_state(value)
    else:
        part.load_state_dict(value)


def require_finite(value: torch.Tensor, what: str, advice: str = "Lower the learning rate") -> None:
    """Stop a diverged run before its state is saved or its junk is scored."""
    if not torch.isfinite(value).all():
        raise MiLibError(f"{what} diverged to NaN or infinity. {advice}, and run it again.")
