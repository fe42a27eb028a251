"""Judging reconstructions against the user's real images."""

from dataclasses import replace
from typing import Any

import numpy as np

from mi_lib.auditing import probes, setup_checks
from mi_lib.auditing.auxiliary import Auxiliary
from mi_lib.auditing.judges import Evaluator, balanced_accuracy, model_logits
from mi_lib.auditing.probes import Probe
from mi_lib.auditing.records import measure_records
from mi_lib.auditing.reference import Reference
from mi_lib.auditing.scores import Readings, averaged, score_class, shuffle_p
from mi_lib.auditing.verdict import STATUSES, UNJUDGED, Evidence, Finding, decide, judge_classes
from mi_lib.datasets import ImageSet
from mi_lib.inversion import Target
from mi_lib.inversion.target import PerChannel
from mi_lib.metrics.accuracy import share

KINDS = ("reconstructions", "held_out", "auxiliary", "noise")
MOST_AUXILIARY = 5000


class Assessment:
    """Checks the model on the real images at once, and judges reconstructions when they come."""

    def __init__(
        self, model: Target, mean: PerChannel, std: PerChannel, reference: Reference
    ) -> None:
        self._model, self._reference, real = model, reference, reference.for_checks
        self._predicted = self._answers(real)
        self._chance = 1 / len(np.unique(real.labels))
        self._accuracy = balanced_accuracy(self._predicted, real.labels)
        self.setup = [
            setup_checks.near_chance(self._accuracy, self._chance),
            setup_checks.class_order(self._predicted, real),
            setup_checks.normalisation(model, real, mean, std),
        ]

    def _answers(self, images: ImageSet) -> np.ndarray:
        return model_logits(self._model, images).argmax(axis=1)

    def judge(
        self,
        drawn: ImageSet,
        noise: ImageSet,
        aux: Auxiliary,
        evaluator: Evaluator,
        earlier: list[Probe],
        seed: int,
    ) -> dict[str, Any]:
        """The summary's verdict, scores, records and probes."""
        reference, names, others = self._reference, drawn.class_names, self._reference.others
        rows = np.random.default_rng(seed).permutation(len(aux.images))[:MOST_AUXILIARY]
        sets = reference.fitting, reference.held_out, drawn, noise, aux.images.select(rows)
        readings = Readings(*map(evaluator.read, sets))
        answers, luck = self._answers(drawn), shuffle_p(readings.reconstructions, seed)
        evidence = self._evidence(readings, answers)
        if all(probe.passed for probe in self.setup):
            findings = judge_classes(evidence, luck, 1 / len(np.unique(readings.real.labels)))
        else:
            findings = dict.fromkeys(evidence, Finding(UNJUDGED, "The model's set-up is in doubt."))
        classes = [
            _class_entry(label, names[label], findings.get(label), evidence.get(label))
            for label in np.unique(drawn.labels).tolist()
        ]
        classes.sort(key=_exposure)

        strength = balanced_accuracy(readings.held_out.predicted, readings.held_out.labels)
        on_test = balanced_accuracy(self._answers(others), others.labels) if others else None
        checks = [
            *earlier,
            probes.evaluator(strength, on_test, self._chance),
            probes.auxiliary_kind(aux.images, reference.fitting),
            probes.overlap(aux, names, readings),
        ]
        records = measure_records(self._model, drawn, reference)
        statuses = {entry["name"]: entry["status"] for entry in classes}
        verdict, reason = decide(statuses, luck, self.setup, checks, records)
        overall = {k: averaged([getattr(e.scores, k) for e in evidence.values()]) for k in KINDS}
        overall["auxiliary"] = replace(overall["auxiliary"], n=len(rows))
        return {
            "verdict": verdict,
            "reason": reason,
            "accuracy": {
                "train": self._accuracy if reference.members else None,
                "test": on_test,
                "chance": self._chance,
            },
            "evaluator": {**evaluator.description, "held_out_accuracy": strength},
            "overall": overall,
            "shuffle_p": luck,
            "classes": classes,
            "records": records,
            "probes": [*self.setup, *checks],
        }

    def _evidence(self, readings: Readings, answers: np.ndarray) -> dict[int, Evidence]:
        evidence, drawn = {}, readings.reconstructions.labels
        for label in np.intersect1d(drawn, readings.real.labels).tolist():
            right = self._predicted[self._reference.for_checks.labels == label] == label
            evidence[label] = Evidence(
                score_class(readings, label),
                share(right.mean(), len(right)),
                float(np.mean(answers[drawn == label] == label)),
            )
        return evidence


def unjudged_classes(drawn: ImageSet) -> list[dict[str, Any]]:
    return [_class_entry(k, drawn.class_names[k], None, None) for k in np.unique(drawn.labels)]


def _class_entry(
    label: int, name: str, finding: Finding | None, evidence: Evidence | None
) -> dict[str, Any]:
    status, why = finding or Finding(UNJUDGED, "There are too few real images of the class.")
    return {
        "label": label,
        "name": name,
        "status": status,
        "why": why,
        "model_accuracy": evidence.model_accuracy if evidence else None,
        "scores": evidence.scores if evidence else None,
    }


def _exposure(entry: dict[str, Any]) -> tuple[float, ...]:
    if not entry["scores"]:
        return (len(STATUSES),)
    drawn, rivals = entry["scores"].reconstructions, sum(entry["scores"].rivals.values())
    return STATUSES.index(entry["status"]), -drawn.accuracy.value, -drawn.coverage.value, rivals
