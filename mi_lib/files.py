"""Where the library keeps its files, and how it writes them."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from mi_lib.errors import MiLibError

PACKAGE = Path(__file__).resolve().parent
# An installed wheel carries the notebooks inside the package; a checkout has them beside it.
CHECKOUT = None if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent
NOTEBOOKS = (CHECKOUT or PACKAGE) / "notebooks"
STANDARD_RESULTS = (CHECKOUT or PACKAGE) / "results" / "standard"


def cache_folder() -> Path:
    """The home of downloaded data and of the job store."""
    default = CHECKOUT / "data" if CHECKOUT else user_cache_path("mi_lib")
    return Path(os.environ.get("MI_LIB_CACHE") or default).expanduser()


def results_folder(profile: str, out: str | Path = "") -> Path:
    """`out` if given, else the profile's folder under the results root."""
    root = os.environ.get("MI_LIB_RESULTS") or (CHECKOUT or Path.cwd()) / "results"
    return Path(out or Path(root) / profile).expanduser().resolve()


def checked_folder(
    folder: str | Path, names: Iterable[str], inputs: Iterable[str | Path | None] = ()
) -> Path:
    """`folder`, if the files `names` can be written there without replacing any of `inputs`.

    It creates nothing, so call it before the work whose results go there.
    """
    folder = Path(folder).expanduser()
    existing = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise MiLibError(f"Cannot write in {folder}: {existing} is no writable folder.")
    sources = [Path(source).expanduser() for source in inputs if source is not None]
    for path in filter(Path.exists, (folder / name for name in names)):
        if path.is_dir() or any(source.exists() and path.samefile(source) for source in sources):
            kind = "a folder" if path.is_dir() else "an input"
            raise MiLibError(f"The results would replace {path}, {kind}. Choose another folder.")
    return folder


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, so no reader sees half a file."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
