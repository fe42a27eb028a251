"""Loops that survive being killed."""

import logging
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch

from mi_lib.errors import MiLibError
from mi_lib.files import atomic_path
from mi_lib.progress import progress

SAVE_EVERY_SECONDS = 30.0
# For the running loop: each complaint of `require_finite`, and the sum of the values behind it.
_unchecked: ContextVar[dict[str, torch.Tensor] | None] = ContextVar("unchecked", default=None)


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
        self._sums: dict[str, torch.Tensor] = {}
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
        for items in self.strides(count, 1, label, *state):
            yield items.start

    def strides(self, count: int, stride: int, label: str, *state: Any) -> Iterator[range]:
        """`steps`, `stride` at a time. A resumed loop keeps the stride that it began with."""
        loop: dict[str, Any] = {"next": 0, "stride": stride, "state": state}
        if self._to_resume:
            saved = self._to_resume.pop(0)
            loop["next"], loop["stride"] = saved["next"], saved.get("stride", 1)
            for part, value in zip(state, saved["state"], strict=True):
                _restore(part, value)
        remaining = range(loop["next"], count, loop["stride"])
        self._running.append(loop)
        outer = _unchecked.get()
        _unchecked.set(self._sums)
        try:
            for step in progress(remaining, label) if count > remaining.step else remaining:
                yield range(step, min(count, step + remaining.step))
                loop["next"] = step + remaining.step
                if time.monotonic() - self._last_save >= SAVE_EVERY_SECONDS:
                    self._check_sums()
                    self._save()
            self._check_sums()
        finally:
            self._running.pop()
            _unchecked.set(outer)

    def _check_sums(self) -> None:
        complaints = [text for text, total in self._sums.items() if not total.isfinite()]
        self._sums.clear()
        if complaints:
            raise MiLibError(complaints[0])

    def _save(self) -> None:
        if self._path:
            loops = [
                loop | {"state": [_snapshot(part) for part in loop["state"]]}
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
    """Stop a diverged run before its state is saved or its junk is scored.

    Reading a value makes the host wait for a GPU. So inside `Checkpoint.steps` such values are
    only summed, and the sum is read before each save and at the end of the loop.
    """
    complaint = f"{what} diverged to NaN or infinity. {advice}, and run it again."
    sums = _unchecked.get()
    if sums is not None and not value.is_cpu:
        total = value.detach().sum() if value.dim() else value.detach()
        sums[complaint] = total + sums.get(complaint, 0)
    elif not torch.isfinite(value).all():
        raise MiLibError(complaint)
