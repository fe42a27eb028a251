"""The audit's first stage: the model and the images, read as in training and checked."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from mi_lib.auditing import setup_checks
from mi_lib.auditing.judges import Answers, answers_to
from mi_lib.auditing.preprocessing.inputs import Images, Inputs, read_inputs
from mi_lib.auditing.preprocessing.normalisation import Normalisation
from mi_lib.auditing.preprocessing.user_transform import Transform, named_transform
from mi_lib.auditing.probe import Probe
from mi_lib.auditing.reference import Reference, divide
from mi_lib.datasets import image_kind
from mi_lib.errors import MiLibError, require_count
from mi_lib.inversion import Target
from mi_lib.inversion.target import PerChannel


@dataclass(frozen=True, eq=False, repr=False)
class Setup:
    model_name: str
    target: Target  # for attacks
    exact: Target  # losses are ranked and outputs compared, which bf16's rounding would spoil
    classes: list[int]  # the outputs to audit
    inputs: Inputs
    reference: Reference | None
    kind: str  # of the images: see `image_kind`
    answers: dict[str, Answers]  # the model's, to the samples of "train" and "test"
    checks: list[Probe]  # if one fails, nothing that the audit measures can be trusted
    warnings: list[Probe]  # these only rule out no-leak-found
    seed: int
    started: float

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.inputs.calibration.pipeline.class_names

    @property
    def normalisation(self) -> Normalisation:
        return self.inputs.calibration.pipeline.overall

    def __repr__(self) -> str:
        read = [f"{split} images: {'; '.join(s)}" for split, s in self.inputs.steps.items()]
        faults = [probe.detail for probe in (*self.checks, *self.warnings) if not probe.passed]
        return "\n".join([f"{self.model_name}: {self.kind}, {self.normalisation}", *read, *faults])


def prepare(
    model: nn.Module,
    input_shape: Sequence[int],
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    *,
    train: Images | None = None,
    test: Images | None = None,
    transform: Transform | None = None,
    kind: str | None = None,
    class_names: Sequence[str] | None = None,
    classes: Sequence[int] | None = None,
    seed: int = 0,
) -> Setup:
    """Find out how the model was fed, read the images so, and check both. See `audit`."""
    started = time.monotonic()
    require_count("seed", seed, least=0)
    image_kind(None, kind)  # refuses an unknown one before the long read
    unchanged = Target(model, input_shape, precision="fp32", fast=False)
    shape, audited = unchanged.input_shape, _audited(classes, unchanged.classes)
    stated = Normalisation.stated(mean, std, shape[0])
    sources = {split: s for split, s in [("train", train), ("test", test)] if s is not None}
    steps = None if transform is None else named_transform(transform)
    inputs = read_inputs(unchanged, sources, stated, steps, class_names, seed)

    splits, normalisation = inputs.splits, inputs.calibration.pipeline.overall
    reference = divide(splits.get("train"), splits.get("test"), seed) if splits else None
    if reference and not np.isin(audited, reference.fitting.labels).any():
        raise MiLibError(f"Your images hold too few of the classes {audited}, or none.")
    exact = normalisation.target(model, shape, precision="fp32")
    samples = {"train": reference.members, "test": reference.non_members} if reference else {}
    answers = {split: answers_to(exact, images) for split, images in samples.items() if images}
    checks, warnings = setup_checks.run(answers, inputs.calibration)
    for probe in (*checks, *warnings):
        if not probe.passed:
            logging.getLogger("mi_lib").warning(probe.detail)
    kind = image_kind(reference.fitting if reference else None, kind, shape[0])
    return Setup(
        type(model).__name__, normalisation.target(model, shape), exact, audited, inputs,
        reference, kind, answers, checks, warnings, seed, started,
    )  # fmt: skip


def _audited(classes: Sequence[int] | None, outputs: int) -> list[int]:
    audited = np.arange(outputs) if classes is None else np.unique(classes)
    if len(audited) < 2 or not np.isin(audited, range(outputs)).all():
        raise MiLibError(
            f"An audit needs at least two classes from 0 to {outputs - 1}, which serve as "
            f"each other's controls, not {classes}."
        )
    return audited.tolist()
