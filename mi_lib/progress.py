"""Live progress in a terminal, in JupyterLab and under papermill, with nothing left behind."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tqdm import tqdm


class _CellLine(io.StringIO):
    """One line of a notebook cell's output, rewritten in place."""

    handle: Any = None

    def write(self, text: str) -> int:
        from IPython.display import display

        if line := text.strip():
            if self.handle is None:
                self.handle = display({"text/plain": line}, raw=True, display_id=True)
            else:
                self.handle.update({"text/plain": line}, raw=True)
        return len(text)

    def close(self) -> None:
        if self.handle is not None:
            self.handle.update({}, raw=True)
            self.handle = None


def ipython_shell() -> Any:
    """The running one or None. A notebook's has a `kernel`."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _stream() -> AbstractContextManager[Any]:
    shell = ipython_shell()
    if not hasattr(shell, "kernel"):
        return nullcontext(sys.stderr)
    if shell.kernel.get_parent().get("content", {}).get("allow_stdin"):
        return _CellLine()
    # Nobody watches a batch run's cells. A kernel's stderr descriptor leads to the terminal.
    try:
        return os.fdopen(sys.stderr.fileno(), "w", closefd=False)
    except io.UnsupportedOperation:
        return _CellLine()


def progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Iterate over `items` behind a bar, which appears only if the loop takes a while."""
    with _stream() as stream:
        in_cell = isinstance(stream, _CellLine)
        pause = 0.5 if in_cell or stream.isatty() else 15  # a log file gets few updates
        place = {"position": 0} if in_cell or not stream.isatty() else {}
        yield from tqdm(
            items, label, total, leave=False, file=stream, ncols=90,
            mininterval=pause, maxinterval=2 * pause, miniters=1, delay=pause, **place,
        )  # fmt: skip
