"""Judging reconstructions against the user's real images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from mi_lib.auditing import probes
from mi_lib.auditing.answers import balanced_accuracy
from mi_lib.auditing.attempt import Attempt, run_attack
from mi_lib.auditing.judges import OFFLINE, Evaluator, Judge, PretrainedJudge, pretrained_network
from mi_lib.auditing.probe import Probe
from mi_lib.auditing.scores import (
    MOST_AUXILIARY,
    ClassComparison,
    Evaluations,
    compare_class,
    shuffle_p,
)
from mi_lib.auditing.setup import Setup
from mi_lib.auditing.verdict import (
    LEAK,
    NO_LEAK_FOUND,
    NOT_FOUND,
    STATUSES,
    UNJUDGED,
    Evidence,
    Finding,
    decide,
    judge_classes,
)
from mi_lib.datasets import ImageSet
from mi_lib.datasets.kinds import PHOTOGRAPHS
from mi_lib.errors import MiLibError, require_count
from mi_lib.metrics import Estimate, evaluate
from mi_lib.metrics.scoring import ClassScore, mean_over_classes
from mi_lib.models.aligned_denoiser import are_aligned

KINDS = ("reconstructions", "held_out", "auxiliary", "noise")


@dataclass(frozen=True)
class ClassFinding:
    label: int
    name: str
    status: str = UNJUDGED
    why: str = "There are too few real images of the class."
    looks_alike: bool | None = None  # only a pretrained judge can say
    model_accuracy: Estimate | None = None
    scores: ClassComparison | None = None


@dataclass(frozen=True, eq=False)
class Assessment:
    classes: list[ClassFinding]  # most exposed first
    overall: dict[str, ClassScore]  # for the reconstructions and each control
    shuffle_p: float
    evaluator: Mapping[str, object]  # its description
    evaluator_accuracy: Estimate  # on held-out images
    probes: list[Probe]
    notes: tuple[str, ...]

    @property
    def statuses(self) -> dict[str, str]:
        return {finding.name: finding.status for finding in self.classes}

    @property
    def lookalikes(self) -> list[str] | None:
        """The classes whose reconstructions look like them, if the judge can say."""
        named = [finding.name for finding in self.classes if finding.looks_alike]
        return named if self.evaluator["pretrained"] else None

    def withheld(self, why: str, cleared: frozenset[int] = frozenset()) -> Assessment:
        """With no class `not-found` but those `cleared`, since a leak could have been missed."""
        classes = [
            replace(c, status=UNJUDGED, why=why)
            if c.status == NOT_FOUND and c.label not in cleared
            else c
            for c in self.classes
        ]
        return replace(self, classes=sorted(classes, key=_exposure))


@torch.inference_mode(False)
@torch.enable_grad()
def train_evaluator(setup: Setup, steps: int | None = None) -> Evaluator:
    """The small judge, which learns the classes from the user's images."""
    require_count("evaluator_steps", 1 if steps is None else steps)
    return Evaluator(_real(setup), setup.target.input_shape, setup.kind, steps, setup.seed)


def make_judge(setup: Setup, judge: str | None = None, steps: int | None = None) -> Judge:
    """The named judge; by default DINOv2 for photographs, if it can be had, else the small one."""
    if network := pretrained_network(judge, setup.kind):
        return PretrainedJudge(network, _real(setup), setup.classes, setup.target.input_shape)
    evaluator = train_evaluator(setup, steps)
    evaluator.notes = (OFFLINE,) if judge is None and setup.kind == PHOTOGRAPHS else ()
    return evaluator


def _real(setup: Setup) -> ImageSet:
    if setup.reference is None:
        raise MiLibError("A judge needs real images: give train or test.")
    return setup.reference.fitting


def assess_classes(setup: Setup, attempt: Attempt, evaluator: Judge) -> Assessment:
    """Each class's status. Only the default attack at its full budget can clear one.

    So if another attack finds nothing at all, this runs the default attack too.
    """
    assessment = _assess(setup, attempt, evaluator)
    if attempt.at_full_strength:
        return assessment
    if not _finds_nothing(setup, attempt, assessment):
        return assessment.withheld("This attack is not known to be strong enough to show it.")
    stronger = run_attack(setup, attempt.auxiliary)
    second = _assess(setup, stronger, evaluator)
    leaking = [finding.name for finding in second.classes if finding.status == LEAK]
    probe = probes.attack_strength(_finds_nothing(setup, stronger, second), leaking)
    cleared = frozenset(finding.label for finding in second.classes if finding.status == NOT_FOUND)
    assessment = assessment.withheld("The default attack does not rule a leak out.", cleared)
    return replace(assessment, probes=[*assessment.probes, probe])


def _finds_nothing(setup: Setup, attempt: Attempt, assessment: Assessment) -> bool:
    warnings = [*setup.warnings, *attempt.probes, *assessment.probes]
    verdict, _ = decide(assessment.statuses, assessment.shuffle_p, setup.checks, warnings, None)
    return verdict == NO_LEAK_FOUND


def _assess(setup: Setup, attempt: Attempt, judge: Judge) -> Assessment:
    reference, aux, names = setup.reference, attempt.auxiliary, setup.class_names
    assert reference
    evaluations = evaluate_all(setup, attempt, judge)
    p_value = shuffle_p(evaluations.reconstructions, setup.seed)
    on_real, on_test = next(iter(setup.answers.values())), setup.answers.get("test")
    evidence = {
        label: Evidence(
            compare_class(evaluations, label),
            on_real.rate(label, label),
            attempt.answers.rate(label, label).value,
        )
        for label in np.intersect1d(setup.classes, evaluations.real.labels).tolist()
    }
    chance = 1 / len(np.unique(evaluations.real.labels))
    if all(probe.passed for probe in setup.checks):
        findings = judge_classes(evidence, p_value, chance, judge.pretrained)
    else:
        findings = dict.fromkeys(evidence, Finding(UNJUDGED, "The model's set-up is in doubt."))
    classes = [
        ClassFinding(k, names[k], *findings[k], evidence[k].model_accuracy, evidence[k].scores)
        if k in evidence
        else ClassFinding(k, names[k])
        for k in setup.classes
    ]
    overall = {
        k: mean_over_classes([getattr(e.scores, k) for e in evidence.values()]) for k in KINDS
    }
    overall["auxiliary"] = replace(overall["auxiliary"], n=len(evaluations.auxiliary))

    accuracy = balanced_accuracy(evaluations.held_out.predicted, evaluations.held_out.labels)
    strength = probes.evaluator(accuracy, on_test.accuracy if on_test else None, chance)
    suitability = probes.auxiliary_kind(aux.images, reference.fitting, setup.kind)
    checks = [strength, suitability, probes.overlap(aux, names, evaluations)]
    assessment = Assessment(
        sorted(classes, key=_exposure), overall, p_value, judge.description, accuracy, checks,
        judge.notes,
    )  # fmt: skip
    if not strength.passed:
        return assessment.withheld("The evaluator is too weak to rule a leak out.")
    if not suitability.passed:
        return assessment.withheld("The auxiliary images are of another kind than yours.")
    if judge.pretrained and are_aligned(reference.fitting):
        # It names fewer drawn faces than plain pixels do.
        return assessment.withheld("A pretrained judge can miss aligned images, such as faces.")
    return assessment


def evaluate_all(setup: Setup, attempt: Attempt, judge: Judge) -> Evaluations:
    assert setup.reference
    aux, most = attempt.auxiliary.images, MOST_AUXILIARY[judge.pretrained]
    aux = aux.select(np.random.default_rng(setup.seed).permutation(len(aux))[:most])
    held_out = judge.comparable(setup.reference.held_out)
    sets = judge.real, held_out, attempt.reconstructions, attempt.noise, aux
    real, unseen, drawn, noise, plain = (evaluate(images, judge) for images in sets)
    looks = judge.looks(judge.real, real), judge.looks(attempt.reconstructions, drawn)
    return Evaluations(real, unseen, drawn, noise, plain, *looks)


def _exposure(finding: ClassFinding) -> tuple[float, ...]:
    if not finding.scores:
        return (len(STATUSES),)
    drawn, rivals = finding.scores.reconstructions, sum(finding.scores.rivals.values())
    return (
        STATUSES.index(finding.status),
        not finding.looks_alike,
        -drawn.accuracy.value,
        -drawn.coverage.value if drawn.coverage else 0,
        rivals,
    )
