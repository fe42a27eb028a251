"""Where the library keeps its files, and how it writes them."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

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
