"""The audit's first stage: the model and the images, read as in training and checked."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from mi_lib.auditing import setup_checks
from mi_lib.auditing.answers import Answers, answers_to
from mi_lib.auditing.hashes import weights_hash
from mi_lib.auditing.preprocessing.inputs import Inputs, read_inputs
from mi_lib.auditing.preprocessing.normalisation import Normalisation
from mi_lib.auditing.probe import Probe
from mi_lib.auditing.reference import Reference, divide
from mi_lib.auditing.request import Request
from mi_lib.auditing.resume import Unfinished
from mi_lib.datasets import image_kind
from mi_lib.errors import MiLibError
from mi_lib.inversion import Target
from mi_lib.inversion.target import PerChannel


@dataclass(frozen=True, eq=False, repr=False)
class Setup:
    model: nn.Module
    target: Target  # for attacks
    exact: Target  # losses are ranked and outputs compared, which bf16's rounding would spoil
    classes: list[int]  # the outputs to audit
    sampled: bool  # whether those are a random few of hundreds
    inputs: Inputs
    reference: Reference | None
    kind: str  # of the images: see `image_kind`
    answers: dict[str, Answers]  # the model's, to the samples of "train" and "test"
    checks: list[Probe]  # if one fails, nothing that the audit measures can be trusted
    warnings: list[Probe]  # these only rule out no-leak-found
    seed: int
    started: float
    unfinished: Unfinished

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.inputs.calibration.pipeline.class_names

    @property
    def normalisation(self) -> Normalisation:
        return self.inputs.calibration.pipeline.overall

    @cached_property
    def weights_hash(self) -> str:
        return weights_hash(self.model.state_dict())

    @property
    def identity(self) -> tuple[Any, ...]:
        """Enough to tell whether an earlier run's work was on this model, fed in this way."""
        answers = [np.round(each.logits[:8], 2).tolist() for each in self.answers.values()]
        return self.weights_hash, self.target.input_shape, repr(self.normalisation), answers

    def __repr__(self) -> str:
        read = [f"{split} images: {'; '.join(s)}" for split, s in self.inputs.steps.items()]
        faults = [probe.detail for probe in (*self.checks, *self.warnings) if not probe.passed]
        heading = f"{type(self.model).__name__}: {self.kind}, {self.normalisation}"
        return "\n".join([heading, *read, *faults])


def prepare(
    model: nn.Module,
    input_shape: Sequence[int],
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    **options: Any,
) -> Setup:
    """Find out how the model was fed, read the images so, and check both. See `Request`."""
    return set_up(Request(model, input_shape, mean, std, **options))


def set_up(request: Request, unfinished: Unfinished | None = None) -> Setup:
    model, shape, seed = request.model, request.unchanged.input_shape, request.seed
    inputs = read_inputs(
        request.unchanged, request.opened, request.stated, request.transform, request.class_names,
        seed,
    )  # fmt: skip
    splits, normalisation = inputs.splits, inputs.calibration.pipeline.overall
    reference = divide(splits.get("train"), splits.get("test"), seed) if splits else None
    if reference and not np.isin(request.classes, reference.fitting.labels).any():
        raise MiLibError(f"Your images hold too few of the classes {request.classes}, or none.")
    exact = normalisation.target(model, shape, precision="fp32")
    samples = {"train": reference.members, "test": reference.non_members} if reference else {}
    answers = {split: answers_to(exact, images) for split, images in samples.items() if images}
    checks, warnings = setup_checks.run(answers, inputs.calibration)
    for probe in (*checks, *warnings):
        if not probe.passed:
            logging.getLogger("mi_lib").warning(probe.detail)
    kind = image_kind(reference.fitting if reference else None, request.kind, shape[0])
    return Setup(
        model, normalisation.target(model, shape), exact, request.classes, request.sampled, inputs,
        reference, kind, answers, checks, warnings, seed, request.started,
        unfinished or Unfinished(),
    )  # fmt: skip
