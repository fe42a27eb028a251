"""The stored jobs behind each notebook, listed without running any or downloading anything."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from mi_lib.datasets import Data
from mi_lib.experiments import rows
from mi_lib.experiments.jobs import (
    HeldOutAccuracy,
    InceptionFeatures,
    Invert,
    MemberTests,
    Score,
    Unrelated,
)
from mi_lib.experiments.study import Row
from mi_lib.experiments.suite import Suite
from mi_lib.models import TrainClassifier
from mi_lib.models.denoiser import TrainDenoiser
from mi_lib.models.gan import TrainDCGAN
from mi_lib.store import Job


def _jobs(*tables: list[Row]) -> list[Job]:
    return [job for table in tables for row in table for job in row.jobs()]


def _on_digits(suite: Suite, *attacks: str) -> list[Row]:
    return rows.with_controls(suite.handwriting["digits"], attacks)


JOBS_OF_NOTEBOOK: dict[str, Callable[[Suite], list[Job]]] = {
    "00": lambda suite: _jobs(_on_digits(suite, "patch-diffusion")),
    "02": lambda suite: [
        study.held_out(classifier)
        for study in suite.handwriting.values()
        for classifier in (study.target, study.evaluator)
    ],
    "03": lambda suite: _jobs(_on_digits(suite, *rows.BASELINES)),
    "04": lambda suite: [
        *(row.study.job(row.source) for row in rows.figure3(suite)),
        *_jobs(_on_digits(suite, "patch-mi")),
    ],
    "05": lambda suite: _jobs(
        _on_digits(suite, *rows.PATCH_ATTACKS), rows.diffusion_ablation(suite)
    ),
    "06": lambda suite: _jobs(rows.table1(suite), rows.table2(suite)),
    "07": lambda suite: _jobs(rows.table3(suite), rows.table4(suite), rows.table5(suite)),
    "08": lambda suite: _jobs(rows.defences(suite)),
}


def plan(suite: Suite, notebooks: Iterable[str]) -> list[Job]:
    """Every job that these numbered notebooks ask for, in an order in which they can run."""
    planned = [number for number in notebooks if number in JOBS_OF_NOTEBOOK]
    return in_order(job for number in planned for job in JOBS_OF_NOTEBOOK[number](suite))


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
            budget = f"{vars(attack)['steps']:,} steps, seed {value.seed}"
            return f"{attack.name} ({budget}) from {label(value.aux)} against {label(value.target)}"
        case Score() | InceptionFeatures():
            return label(value.images)
        case HeldOutAccuracy():
            return label(value.classifier)
        case MemberTests():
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
