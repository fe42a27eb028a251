"""Running the notebooks in batch."""

import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mi_lib.errors import MiLibError, choose
from mi_lib.experiments.run import Run, start
from mi_lib.files import NOTEBOOKS, atomic_path
from mi_lib.process_settings import threads_for_idle_cores


def find_notebooks(only: Sequence[str] = ()) -> list[Path]:
    """The notebooks named by number ("04" or "4") or by file name; all by default."""
    by_number = {path.name[:2]: path for path in sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))}
    by_name = {path.stem: number for number, path in by_number.items()}
    numbers = [by_name.get(Path(name).stem, name.zfill(2)) for name in only]
    return [choose(by_number, number, "notebook") for number in sorted(set(numbers) or by_number)]


def reproduce(
    profile: str = "",
    only: Sequence[str] = (),
    parameters: Mapping[str, Any] | None = None,
    out: str | Path = "",
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
) -> Path:
    """Execute notebooks, and return the folder that holds their tables, figures and copies.

    With `workers` (a local Dask cluster) or `scheduler` (the address of a running one), the
    notebooks' stored jobs run there first, and the notebooks then find them done. `device` is that
    of the notebooks and of local workers.
    """
    from mi_lib.hardware import using_device

    notebooks, run = find_notebooks(only), _checked_run(profile, parameters, out)
    if workers is not None and scheduler is not None:
        raise MiLibError("Give workers or a scheduler, not both.")
    with using_device(device):
        _run(notebooks, run, workers, scheduler)
    return run.folder


def _run(notebooks: list[Path], run: Run, workers: int | None, scheduler: str | None) -> None:
    from mi_lib.experiments import provenance
    from mi_lib.experiments.plan import data_in, plan
    from mi_lib.hardware import announce_device

    provenance.recorded(run)  # a file in the way stops the run now, not after some of the work
    jobs = {notebook: plan(notebook, run) for notebook in notebooks}
    every_job = [job for planned in jobs.values() for job in planned]
    # Get the data once, and fail now if some is missing, not hours into the run.
    missing = {(data.name, data.split): data for data in data_in(*every_job) if data.missing}
    for data in sorted(missing.values(), key=lambda data: data.downloadable):
        data.load()
    announce_device()
    if workers is not None or scheduler is not None:
        from mi_lib.experiments.cluster import announce_workers, join_cluster, local_cluster, run_on

        with join_cluster(scheduler or "") if workers is None else local_cluster(workers) as client:
            if not all(job.path.exists() for job in every_job):
                announce_workers(client)
            run_on(client, every_job)
    for notebook in notebooks:
        limit = threads_for_idle_cores()
        busy = "".join(f"; other work holds cores, so {k}={v}" for k, v in limit.items())
        print(f"{notebook.stem} ({run!r}{busy})", file=sys.stderr, flush=True)
        started = time.monotonic()
        with patch.dict(os.environ, limit):
            execute(notebook, run.folder / "notebooks" / notebook.name, run.parameters)
        if jobs[notebook]:
            provenance.record(run, notebook.stem, jobs[notebook])
        print(f"  done in {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)


def dry_run(
    profile: str = "",
    only: Sequence[str] = (),
    parameters: Mapping[str, Any] | None = None,
    out: str | Path = "",
    *,
    device: str | None = None,
) -> str:
    """The jobs that `reproduce` would run, which are cached, what data is missing, and how long."""
    from mi_lib.experiments.dry_run import describe_plan
    from mi_lib.experiments.plan import in_order, plan
    from mi_lib.hardware import using_device

    notebooks, run = find_notebooks(only), _checked_run(profile, parameters, out)
    with using_device(device):
        return describe_plan(in_order(job for notebook in notebooks for job in plan(notebook, run)))


def _checked_run(profile: str, parameters: Mapping[str, Any] | None, out: str | Path) -> Run:
    given = {"profile": profile, "out": out, "seed": 0}
    for name, value in (parameters or {}).items():
        if choose(given, name, "parameter") not in ("", 0, value):
            raise MiLibError(f"{name} is given twice: as {given[name]!r} and as {value!r}.")
        given[name] = value
    run = start(**given)  # type: ignore[arg-type]
    if (run.folder / "notebooks").resolve() == NOTEBOOKS.resolve():
        raise MiLibError(
            f"--out {run.folder} would overwrite the source notebooks. Choose another."
        )
    return run


def execute(source: Path, copy: Path, parameters: dict[str, Any]) -> None:
    """Run one notebook in a kernel of this interpreter, and write it with its outputs."""
    import papermill
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from jupyter_core.utils import run_sync

    failure = None
    with atomic_path(copy) as draft, tempfile.TemporaryDirectory() as private:
        # With no kernel folders to search, "python3" is this interpreter and no other.
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if sys.platform != "win32":  # sockets in a private folder, in place of open TCP ports
            kernel.transport, kernel.ip = "ipc", f"{private}/kernel"
        try:
            papermill.execute_notebook(source, draft, parameters, progress_bar=False, km=kernel)
        except papermill.PapermillExecutionError as error:
            failure = error
        except KeyboardInterrupt:
            if kernel.provisioner:  # interrupted in turn, it would print a traceback of its own
                run_sync(kernel.provisioner.kill)()
            raise
        finally:
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)()
    if failure:
        cause = (
            failure.evalue
            if failure.ename == "MiLibError"
            else f"{failure.ename}: {failure.evalue}"
        )
        raise MiLibError(f"{source.stem} stopped: {cause} (The run so far is in {copy}.)")
