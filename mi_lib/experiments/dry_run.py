"""What a run would do, as text. Nothing is downloaded, trained or written."""

from collections.abc import Sequence

from mi_lib.datasets import CATALOG
from mi_lib.experiments.estimate import estimate_seconds
from mi_lib.experiments.plan import data_in, label
from mi_lib.hardware import default_device, describe_hardware
from mi_lib.progress import progress
from mi_lib.store import Job


def describe_plan(jobs: Sequence[Job]) -> str:
    lines, cached, total = [f"{'state':9}{'estimate':>10}  {'job':19}of"], 0, 0.0
    for job in progress(jobs, "timing a few steps of each job"):
        state = _state(job)
        seconds = 0.0 if state == "cached" else estimate_seconds(job)
        cached, total = cached + (state == "cached"), total + seconds
        time = duration(seconds) if seconds else ""
        lines.append(f"{state:9}{time:>10}  {type(job).__name__:19}{label(job)}")
    lines.append("")
    for name, data in {data.name: data for data in data_in(*jobs) if data.missing}.items():
        route = "the run will get it" if data.downloadable else "get it by hand before the run"
        lines.append(f"Missing data: {name} ({CATALOG[name].about}); {route}.")
    lines.append(
        f"{len(jobs)} jobs, {cached} of them cached. The rest take roughly {duration(total)} in "
        f"one process on {default_device()} ({describe_hardware()})."
    )
    lines.append("Scoring, and work outside the store such as InstaHide's, is not counted.")
    return "\n".join(lines)


def _state(job: Job) -> str:
    if any(data.missing for data in data_in(job)):
        return "no data"
    path = job.path
    return (
        "cached" if path.exists() else "begun" if path.with_suffix(".partial").exists() else "to do"
    )


def duration(seconds: float) -> str:
    for unit, size in [("days", 86_400), ("h", 3600), ("min", 60)]:
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"
