"""How long an attack and its priors will take on this device, from a few of their real steps."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from mi_lib.datasets import ImageSet
from mi_lib.inversion.attack import Attack
from mi_lib.inversion.target import Target
from mi_lib.scratch import scratch_store
from mi_lib.stopwatch import Stopwatch
from mi_lib.store import Job


def attack_seconds(
    attack: Attack, target: Target, aux: ImageSet, classes: int, per_class: int
) -> float:
    """The attack itself, with its generators, batches and views. Its priors are barely trained."""
    values = {field.name: _one_step(getattr(attack, field.name)) for field in fields(attack)}
    brief = replace(attack, **values)
    with scratch_store():
        for prior in brief.priors(aux, target.input_shape):
            prior.ensure()
        stopwatch = Stopwatch()
        brief(target, aux, per_class=per_class, classes=range(classes), checkpoint=stopwatch)
        return stopwatch.projected_seconds


def job_seconds(job: Job) -> float:
    job.compute(stopwatch := Stopwatch())
    return stopwatch.projected_seconds


def _one_step(setting: Any) -> Any:
    """A prior's settings, cut down to the least training."""
    if not is_dataclass(setting) or not hasattr(setting, "steps"):
        return setting
    least = {"steps": 1, "batch_size": 2}
    return replace(setting, **{k: v for k, v in least.items() if hasattr(setting, k)})  # type: ignore[type-var]
