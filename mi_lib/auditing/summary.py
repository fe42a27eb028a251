"""The audit's last stage: the verdict, and every number in the form of summary.json."""

import time
from typing import Any

from mi_lib import __version__
from mi_lib.auditing.assessment import Assessment, ClassFinding
from mi_lib.auditing.attempt import Attempt
from mi_lib.auditing.records import Records, nearest_images
from mi_lib.auditing.report import FORMAT, SHOWN, Report, plain
from mi_lib.auditing.setup import Setup
from mi_lib.auditing.verdict import CAVEAT, INCONCLUSIVE, RULE, decide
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
NO_TRAINING_IMAGES = "Showing the nearest training images needs --train."


def conclude(
    setup: Setup,
    attempt: Attempt,
    assessment: Assessment | None = None,
    records: Records | None = None,
    *,
    show_nearest: bool = False,
    title: str | None = None,
) -> Report:
    """The verdict and the report, from the results of the earlier stages."""
    inputs, drawn, aux = setup.inputs, attempt.reconstructions, attempt.auxiliary
    if show_nearest and "train" not in inputs.splits:
        raise MiLibError(NO_TRAINING_IMAGES)
    warnings = [*setup.warnings, *attempt.probes, *(assessment.probes if assessment else [])]
    verdict, reason = INCONCLUSIVE, NO_REFERENCE
    if assessment:
        statuses, auc = assessment.statuses, records.certain_auc if records else None
        verdict, reason = decide(statuses, assessment.shuffle_p, setup.checks, warnings, auc)
    summary = {
        "format": FORMAT,
        "verdict": verdict,
        "reason": reason,
        **_scores(setup, assessment),
        "records": records,
        "probes": [*setup.checks, *warnings],
        "rule": RULE,
        "caveat": CAVEAT,
        "notes": [*inputs.notes, *(setup.reference.notes if setup.reference else ()), *aux.notes],
        **_inputs(setup, title),
        "attack": {
            "name": attempt.attack.name,
            "settings": describe(attempt.attack),
            "per_class": attempt.per_class,
            "passes": attempt.passes,
            "fools_model": attempt.answers.accuracy,
            "noise_fools_model": attempt.noise_answers.accuracy,
        },
        "aux": {"name": aux.images.name, "images": len(aux.images), "dropped": aux.dropped},
        "shows_private_images": show_nearest,
        "seed": setup.seed,
        "seconds": time.monotonic() - setup.started,
        "hardware": describe_hardware(),
        "version": __version__,
    }
    nearest = None
    if show_nearest:
        train = inputs.splits["train"].images
        nearest = nearest_images(drawn.first_per_class(SHOWN), train, setup.target.input_shape)
    return Report(plain(summary), drawn.images, drawn.labels, attempt.noise.images, nearest)


def _scores(setup: Setup, assessment: Assessment | None) -> dict[str, Any]:
    if assessment is None:
        classes = [ClassFinding(label, setup.class_names[label]) for label in setup.classes]
        return {"classes": classes} | dict.fromkeys(
            ["accuracy", "evaluator", "overall", "shuffle_p"]
        )
    accuracies = {split: answers.accuracy for split, answers in setup.answers.items()}
    chance = next(iter(setup.answers.values())).chance
    return {
        "accuracy": {"train": None, "test": None, **accuracies, "chance": chance},
        "evaluator": {**assessment.evaluator, "held_out_accuracy": assessment.evaluator_accuracy},
        "overall": assessment.overall,
        "shuffle_p": assessment.shuffle_p,
        "classes": assessment.classes,
    }


def _inputs(setup: Setup, title: str | None) -> dict[str, Any]:
    inputs, normalisation = setup.inputs, setup.normalisation
    pipeline, origin = inputs.calibration.pipeline, inputs.calibration.normalisation_from
    named = normalisation if origin == "transform" else pipeline.normalisation
    steps = [*next(iter(inputs.steps.values()), []), *(["BGR order"] if normalisation.bgr else [])]
    sets = {
        split: {"name": inputs.public_names[split], "images": len(each.images)}
        for split, each in inputs.splits.items()
    }
    return {
        "model": {
            "name": title or setup.model_name,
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
