"""Running a user's own code, named as FILE.py:NAME or MODULE:NAME."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from mi_lib.errors import MiLibError


def load_object(source: str, what: str) -> Any:
    """The object that `source` names. This runs that code. `what` is its role, for messages."""
    with using_object(source, what) as found:
        return found


@contextmanager
def using_object(source: str, what: str) -> Iterator[Any]:
    """`load_object`, with a block to call the object in: it may import its neighbours, or fail."""
    place, _, name = source.rpartition(":")
    if not place or not name:
        raise MiLibError(
            f"Name the {what} as FILE.py:NAME or MODULE:NAME, such as mine.py:{what}, "
            f"not {source!r}."
        )
    file = Path(place).expanduser().absolute() if place.endswith(".py") else None
    if file and not file.is_file():
        raise MiLibError(f"The {what}'s file {place} does not exist.")
    with _importing_from(file.resolve().parent if file else Path.cwd()):
        try:
            yield attrgetter(name)(_run_file(file) if file else importlib.import_module(place))
        except (Exception, SystemExit) as error:
            cause = " ".join(str(error).split())
            raise MiLibError(
                f"Could not build {source} ({type(error).__name__}: {cause})."
            ) from error


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """As if the user had started Python there, with none of our options on its command line."""
    path, argv = sys.path, sys.argv
    sys.path, sys.argv = [str(folder), str(Path.cwd()), *path], argv[:1]
    try:
        yield
    finally:
        sys.path, sys.argv = path, argv


def _run_file(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"user_{file.stem.replace('.', '_')}", file)
    assert spec
    # dataclasses look a class's module up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # The usual loader trusts a .pyc of the same size and second, which a quick edit leaves stale.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
