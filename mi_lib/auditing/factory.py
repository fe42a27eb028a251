"""Building a user's model from the name of its class or factory."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from mi_lib.errors import MiLibError


def build_model(source: str, arguments: Mapping[str, Any] | None = None) -> nn.Module:
    """Call `FILE.py:NAME` or `MODULE:NAME` with keyword `arguments`. This runs that code."""
    place, _, name = source.rpartition(":")
    if not place or not name:
        raise MiLibError(
            f"Name the model as FILE.py:NAME or MODULE:NAME, such as net.py:Net or "
            f"torchvision.models:resnet18, not {source!r}."
        )
    file = Path(place).expanduser() if place.endswith(".py") else None
    if file and not file.is_file():
        raise MiLibError(f"The model's file {file} does not exist.")
    with _importing_from(file.resolve().parent if file else Path.cwd()):
        try:
            module = _run_file(file) if file else importlib.import_module(place)
            factory = attrgetter(name)(module)
            model = factory if isinstance(factory, nn.Module) else factory(**(arguments or {}))
        except (Exception, SystemExit) as error:
            cause = " ".join(str(error).split())
            raise MiLibError(
                f"Could not build {source} ({type(error).__name__}: {cause})."
            ) from error
    if not isinstance(model, nn.Module):
        raise MiLibError(f"{source} gave a {type(model).__name__}, not a torch.nn.Module.")
    return model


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
    spec = importlib.util.spec_from_file_location(f"audited_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
