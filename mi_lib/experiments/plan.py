"""The stored jobs behind a notebook, read from its own cells without running any of them."""

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import nbformat

from mi_lib.datasets import Data
from mi_lib.errors import MiLibError
from mi_lib.experiments.jobs import (
    HeldOutAccuracy,
    Invert,
    MembershipInference,
    PretrainedFeatures,
    Score,
    Unrelated,
)
from mi_lib.experiments.rows import Row
from mi_lib.experiments.run import Run
from mi_lib.models import TrainClassifier
from mi_lib.models.denoiser import TrainDenoiser
from mi_lib.models.gan import TrainDCGAN
from mi_lib.store import Job

TAG = "plan"  # of the cells that define rows and jobs, and run none


def plan(notebook: Path, run: Run) -> list[Job]:
    """Every job that the notebook's tagged cells define, in an order in which they can run."""
    return in_order(_jobs_in(definitions(notebook, run)))


def definitions(notebook: Path, run: Run) -> dict[str, Any]:
    """The variables that the notebook's tagged cells leave behind."""
    module = sys.modules[f"notebook_{notebook.stem}"] = ModuleType(f"notebook_{notebook.stem}")
    cloudpickle.register_pickle_by_value(module)  # workers cannot import an attack defined there
    vars(module).update(run.parameters)
    cells = nbformat.read(notebook, 4).cells
    for cell in (c for c in cells if c.cell_type == "code" and TAG in c.metadata.get("tags", [])):
        try:
            # One statement at a time, as IPython does, so that the code's hash is the same.
            for statement in ast.parse(cell.source).body:
                exec(compile(ast.Module([statement], []), notebook.name, "exec"), vars(module))
        except MiLibError:
            raise
        except Exception as error:
            raise MiLibError(
                f"A cell tagged {TAG!r} in {notebook.name} fails ({type(error).__name__}: {error})."
                " Such cells run without the others, so tag those that it depends on."
            ) from error
    return {name: value for name, value in vars(module).items() if not name.startswith("__")}


def _jobs_in(value: Any) -> Iterator[Job]:
    if isinstance(value, Row):
        yield from value.jobs()
    elif isinstance(value, Job):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _jobs_in(item)


def in_order(jobs: Iterable[Job]) -> list[Job]:
    """The jobs and all that they need, once each, and each after its needs."""
    ordered: dict[Job, None] = {}

    def visit(job: Job) -> None:
        if job not in ordered:
            for need in job.needs():
                visit(need)
            ordered[job] = None

    for job in jobs:
        visit(job)
    return list(ordered)


def data_in(*configs: Any) -> Iterator[Data]:
    """Every data set that these jobs name, at any depth."""
    for config in configs:
        if isinstance(config, Data):
            yield config
        elif is_dataclass(config):
            yield from data_in(*(getattr(config, field.name) for field in fields(config)))


def label(value: Any) -> str:
    """A job, or a job's images, in a few words."""
    match value:
        case TrainClassifier():
            own = [f.name for f in fields(value)][len(fields(TrainClassifier)) :]
            changes = "".join(f", {name} {getattr(value, name):g}" for name in own)
            return f"{value.name} on {label(value.data)}{changes}"
        case TrainDCGAN() | TrainDenoiser():
            return f"{value.settings.steps:,} steps on {label(value.aux)}"
        case Invert(attack=attack):
            steps = f"{attack.steps:,} steps, " if hasattr(attack, "steps") else ""
            classes = f"{len(value.classes)} classes, " if value.classes else ""
            budget = f"{steps}{classes}seed {value.seed}"
            return f"{attack.name} ({budget}) from {label(value.aux)} against {label(value.target)}"
        case Score() | PretrainedFeatures():
            return label(value.images)
        case HeldOutAccuracy():
            return label(value.classifier)
        case MembershipInference():
            return label(value.attack)
        case Unrelated():
            return label(value.aux)
        case Data(split=split, per_class=count):
            words = [
                value.title,
                split != "train" and split,
                value.part,
                count and f"[{count} a class]",
            ]
            return " ".join(word for word in words if word)
    return repr(value)
