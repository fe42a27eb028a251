"""provenance.json: what made each notebook's tables and figures."""

import json
import platform
from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from mi_lib import __version__
from mi_lib.datasets import Data
from mi_lib.errors import MiLibError
from mi_lib.experiments.plan import data_in, label
from mi_lib.experiments.run import Run
from mi_lib.files import atomic_path
from mi_lib.store import Job, describe

FILE, FORMAT_VERSION = "provenance.json", 1
PACKAGES = ("torch", "numpy", "scipy", "timm", "opacus")
MAKERS = ("Train", "Invert")  # the kinds of job whose settings a table's columns do not show


def recorded(run: Run) -> dict[str, Any]:
    """The notebooks in the run's folder so far. A file that is not ours is never replaced."""
    path = run.folder / FILE
    if not path.exists():
        return {}
    try:
        whole = json.loads(path.read_bytes())
        if whole["format"] == FORMAT_VERSION:
            return dict(whole["notebooks"])
    except ValueError, KeyError, TypeError:
        pass
    raise MiLibError(
        f"{path} is damaged, or is not mi-lib's format {FORMAT_VERSION}. Move it away, or choose "
        "another folder."
    )


def record(run: Run, notebook: str, jobs: Sequence[Job]) -> None:
    """Add one notebook's finished jobs to the run's folder, beside those of other notebooks."""
    notebooks = recorded(run)
    sets = sorted({(data.name, data.split) for data in data_in(*jobs)})
    notebooks[notebook] = {
        "profile": run.profile.title,
        "seed": run.seed,
        "date": datetime.now(UTC).date().isoformat(),
        "versions": {"mi-lib": __version__, "python": platform.python_version()}
        | {p: version(p) for p in PACKAGES},
        "data": {f"{name}/{split}": Data(name, split).fingerprint for name, split in sets},
        "jobs": {j.path.stem: _entry(j) for j in jobs if type(j).__name__.startswith(MAKERS)},
    }
    whole = {"format": FORMAT_VERSION, "notebooks": dict(sorted(notebooks.items()))}
    with atomic_path(run.folder / FILE) as draft:
        draft.write_text(json.dumps(whole, indent=1, ensure_ascii=False) + "\n", "utf-8")


def _entry(job: Job) -> dict[str, Any]:
    def brief(value: Any) -> Any:
        if isinstance(value, Job):
            return value.path.stem
        return label(value) if isinstance(value, Data) else describe(value)

    outcome = {
        k: v for k, v in job.result().info.items() if k not in ("format", "config", "losses")
    }
    settings = {field.name: brief(getattr(job, field.name)) for field in fields(job)}
    return {"kind": type(job).__name__, "settings": settings, **outcome}
