"""The audit's last stage: the verdicts, and every number in the form of summary.json."""

import re
import time
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from mi_lib import __version__
from mi_lib.audit_comparison import FORMAT
from mi_lib.auditing import probes
from mi_lib.auditing.advice import next_steps
from mi_lib.auditing.assessment import Assessment, ClassFinding
from mi_lib.auditing.attempt import Attempt
from mi_lib.auditing.exposed import ExposedRecords, nearest_images
from mi_lib.auditing.hashes import images_hash
from mi_lib.auditing.probe import Probe
from mi_lib.auditing.record_verdict import RECORD_RULE
from mi_lib.auditing.records import Records
from mi_lib.auditing.report import PARTS, SHOWN, Report, plain
from mi_lib.auditing.setup import Setup
from mi_lib.auditing.verdict import CAVEAT, INCONCLUSIVE, class_rule, decide
from mi_lib.errors import MiLibError
from mi_lib.hardware import describe_hardware
from mi_lib.store import describe

NO_REFERENCE = (
    "Without real images nothing can be scored. Look at the reconstructions, or run again with "
    "--train and --test."
)
ORIGINS = {
    "stated": "as you state",
    "transform": "from your own code",
    "found": "found by trial",
    "assumed": "assumed, with no images to try them on",
}
NO_TRAINING_IMAGES = "Showing the nearest training images needs --train, and not --only records."
SECRET = re.compile(r"(^|_)(token|key|secret|password|auth)($|_)", re.IGNORECASE)
CLASS_KEYS = ("verdict", "reason", "attack", "aux", "evaluator", "overall", "shuffle_p")


def conclude(
    setup: Setup,
    attempt: Attempt | None,
    assessment: Assessment | None = None,
    records: Records | None = None,
    *,
    only: str | None = None,
    show_nearest: bool = False,
    exposed: ExposedRecords | None = None,
    title: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Report:
    """The report, from the results of the earlier stages. With no attempt it is of records only."""
    if show_nearest and not (attempt and "train" in setup.inputs.splits):
        raise MiLibError(NO_TRAINING_IMAGES)
    only = only if attempt else "records"
    warnings = [*setup.warnings, *(attempt.probes if attempt else [])]
    warnings += assessment.probes if assessment else []
    if attempt and setup.sampled:
        warnings.append(probes.sampled_classes(len(setup.classes), setup.target.classes))
    noted = setup.inputs, setup.reference, attempt and attempt.auxiliary, assessment, records
    summary = {
        "format": FORMAT,
        **dict.fromkeys(CLASS_KEYS),
        "classes": [],
        **(_class_part(setup, attempt, assessment, records, warnings) if attempt else {}),
        "records": records,
        "parts": [only] if only else PARTS,
        "accuracy": _accuracy(setup),
        "probes": [*setup.checks, *warnings],
        "rule": class_rule(bool(assessment and assessment.evaluator["pretrained"])),
        "record_rule": RECORD_RULE,
        "caveat": CAVEAT,
        "notes": [note for stage in noted if stage for note in stage.notes],
        **_inputs(setup, title, arguments or {}),
        "shows_private_images": show_nearest,
        "seed": setup.seed,
        "date": date.today().isoformat(),
        "seconds": time.monotonic() - setup.started,
        "hardware": describe_hardware(),
        "version": __version__,
    }
    summary = plain(summary)
    summary["next_steps"] = next_steps(summary)
    if attempt is None:
        return Report(summary, exposed=exposed)
    drawn = attempt.reconstructions
    nearest = nearest_images(drawn.first_per_class(SHOWN), setup) if show_nearest else None
    return Report(summary, drawn.images, drawn.labels, attempt.noise, nearest, exposed)


def _class_part(
    setup: Setup,
    attempt: Attempt,
    assessment: Assessment | None,
    records: Records | None,
    warnings: list[Probe],
) -> dict[str, Any]:
    aux = attempt.auxiliary
    part: dict[str, Any] = {
        "attack": {
            "name": attempt.attack.name,
            "settings": describe(attempt.attack),
            "per_class": attempt.per_class,
            "passes": attempt.passes,
            "fools_model": attempt.answers.accuracy,
            "noise_fools_model": attempt.noise_answers.accuracy,
        },
        "aux": {"name": aux.images.name, "images": len(aux.images), "dropped": aux.dropped},
    }
    if assessment is None:
        classes = [ClassFinding(label, setup.class_names[label]) for label in setup.classes]
        return part | {"verdict": INCONCLUSIVE, "reason": NO_REFERENCE, "classes": classes}
    verdict, reason = decide(
        assessment.statuses, assessment.shuffle_p, setup.checks, warnings,
        records.certain_auc if records else None, assessment.lookalikes,
    )  # fmt: skip
    return part | {
        "verdict": verdict,
        "reason": reason,
        "evaluator": {**assessment.evaluator, "held_out_accuracy": assessment.evaluator_accuracy},
        "overall": assessment.overall,
        "shuffle_p": assessment.shuffle_p,
        "classes": assessment.classes,
    }


def _accuracy(setup: Setup) -> dict[str, Any] | None:
    if not setup.answers:
        return None
    accuracies = {split: answers.accuracy for split, answers in setup.answers.items()}
    chance = next(iter(setup.answers.values())).chance
    return {"train": None, "test": None, **accuracies, "chance": chance}


def _inputs(setup: Setup, title: str | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    inputs, normalisation = setup.inputs, setup.normalisation
    pipeline, origin = inputs.calibration.pipeline, inputs.calibration.normalisation_from
    named = normalisation if origin == "transform" else pipeline.normalisation
    steps = [*next(iter(inputs.steps.values()), []), *(["BGR order"] if normalisation.bgr else [])]
    sets = {
        split: {
            "name": inputs.public_names[split],
            "images": len(each.images),
            "hash": images_hash(each),
        }
        for split, each in inputs.splits.items()
    }
    return {
        "model": {
            "name": title or type(setup.model).__name__,
            "arguments": {name: _publishable(name, value) for name, value in arguments.items()},
            "weights_hash": setup.weights_hash,
            "input_shape": setup.target.input_shape,
            "mean": named.mean,
            "std": named.std,
            "outputs": setup.target.classes,
        },
        "preprocessing": {
            "description": "; ".join([*steps, f"{named} ({ORIGINS[origin]})"]),
            "train": inputs.steps.get("train"),
            "test": inputs.steps.get("test"),
            "normalisation": origin,
            "channel_order": "BGR" if normalisation.bgr else "RGB",
            "kind": setup.kind,
        },
        **{"train": None, "test": None} | sets,
    }


def _publishable(name: str, value: Any) -> str:
    """A report is passed around, so it gets no credential and no folder of the user's."""
    if SECRET.search(name) and isinstance(value, str):
        return "(withheld)"
    if isinstance(value, str | Path) and Path(value).is_absolute():
        return Path(value).name
    return str(value)
