"""`audit`: from a model to a report in one call."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mi_lib import __version__
from mi_lib.auditing import probes
from mi_lib.auditing.assessment import Assessment, unjudged_classes
from mi_lib.auditing.auxiliary import choose_auxiliary, load_auxiliary
from mi_lib.auditing.judges import Evaluator, balanced_accuracy, model_logits
from mi_lib.auditing.labels import output_names, relabelled
from mi_lib.auditing.records import nearest_images
from mi_lib.auditing.reference import LEAST, divide
from mi_lib.auditing.report import FORMAT, SHOWN, Report, plain
from mi_lib.auditing.verdict import CAVEAT, INCONCLUSIVE, RULE
from mi_lib.datasets import CATALOG, ImageSet, load
from mi_lib.errors import MiLibError, require_count
from mi_lib.hardware import describe_hardware
from mi_lib.inversion import BMI, Attack, Target, make_attack
from mi_lib.inversion.target import PerChannel
from mi_lib.store import describe

Source = str | Path | ImageSet
FOOLING_NOISE = BMI(steps=40, learning_rate=0.05)
NO_REFERENCE = (
    "Without real images nothing can be scored. Look at the reconstructions, or run again with "
    "--train and --test."
)


@torch.inference_mode(False)
@torch.enable_grad()
def audit(
    model: nn.Module,
    input_shape: Sequence[int],
    mean: PerChannel = 0.5,
    std: PerChannel = 0.5,
    *,
    train: Source | None = None,
    test: Source | None = None,
    aux: Source | None = None,
    class_names: Sequence[str] | None = None,
    classes: Sequence[int] | None = None,
    attack: str | Attack = "patch-diffusion",
    per_class: int | None = None,
    evaluator_steps: int | None = None,
    show_nearest: bool = False,
    title: str | None = None,
    seed: int = 0,
    **settings: Any,
) -> Report:
    """Attack a classifier, judge the result against controls, and give a verdict.

    The arguments of `mi_lib.invert` mean the same here. The others:

    Args:
        train, test: images that the model was trained on, and images that it never saw, each as
            a name, a path or an `ImageSet`. The attack sees neither.
        class_names: the name of each output, if the images' classes are not in the model's order.
        per_class: by default about 300 images in all, and 8 to 50 a class.
        evaluator_steps: by default 500 to 4,500, by the kind of images and the number of classes.
        show_nearest: put the nearest training images in the page, which makes it private.
        title: what to call the model in the report.
    """
    started, chosen = time.monotonic(), make_attack(attack, **settings)
    require_count("seed", seed, least=0)
    require_count("per_class", LEAST if per_class is None else per_class, LEAST)
    require_count("evaluator_steps", 1 if evaluator_steps is None else evaluator_steps)
    if show_nearest and train is None:
        raise MiLibError("Showing the nearest training images needs --train.")
    target = Target(model, input_shape, mean, std)
    # Losses are ranked and outputs compared, which bf16's rounding would spoil.
    exact = Target(model, input_shape, mean, std, precision="fp32")
    shape, size = target.input_shape, target.input_shape[1:]
    attacked = np.arange(target.classes) if classes is None else np.unique(classes)
    if len(attacked) < 2 or not np.isin(attacked, range(target.classes)).all():
        raise MiLibError(
            f"An audit needs at least two classes from 0 to {target.classes - 1}, which serve as "
            f"each other's controls, not {classes}."
        )
    per_class = per_class or int(np.clip(300 // len(attacked), 8, 50))

    sources = {"train": train, "test": test}
    real = {split: load(s, split, size) for split, s in sources.items() if s is not None}
    names = output_names(list(real.values()), target.classes, class_names)
    real = {split: relabelled(images, names) for split, images in real.items()}
    reference = divide(real.get("train"), real.get("test"), seed) if real else None
    if reference and not np.isin(attacked, reference.fitting.labels).any():
        raise MiLibError(f"Your images hold too few of the classes {attacked.tolist()}, or none.")
    given = None if aux is None else load_auxiliary(aux, size)
    auxiliary = choose_auxiliary(given, shape[0], reference)
    assessment = Assessment(exact, mean, std, reference) if reference else None
    for probe in assessment.setup if assessment else []:
        if not probe.passed:
            logging.getLogger("mi_lib").warning(probe.detail)

    options: dict[str, Any] = {"per_class": per_class, "classes": classes, "seed": seed}
    found = chosen(target, auxiliary.images, **options)
    # Pixel noise is no leak, so an attack that makes it is its own control.
    control = (
        found if isinstance(chosen, BMI) else FOOLING_NOISE(target, auxiliary.images, **options)
    )
    drawn, noise = (ImageSet("", made.images, made.labels, names) for made in (found, control))
    fooled, noise_fooled = (
        balanced_accuracy(model_logits(exact, images).argmax(axis=1), images.labels)
        for images in (drawn, noise)
    )
    checks = [
        probes.gradients(exact, auxiliary.images),
        probes.randomness(exact, auxiliary.images),
        probes.statistics(target),
        probes.convergence(fooled),
    ]
    judged: dict[str, Any] = {"verdict": INCONCLUSIVE, "reason": NO_REFERENCE, "probes": checks}
    judged |= {"classes": unjudged_classes(drawn)}
    judged |= dict.fromkeys(["accuracy", "evaluator", "overall", "shuffle_p", "records"])
    if reference and assessment:
        evaluator = Evaluator(reference.fitting, shape, evaluator_steps, seed)
        judged = assessment.judge(drawn, noise, auxiliary, evaluator, checks, seed)

    summary = {
        "format": FORMAT,
        **judged,
        "rule": RULE,
        "caveat": CAVEAT,
        "notes": [*(reference.notes if reference else ()), *auxiliary.notes],
        "model": {
            "name": title or type(model).__name__,
            "input_shape": shape,
            "mean": np.ravel(mean),
            "std": np.ravel(std),
            "outputs": target.classes,
        },
        "attack": {
            "name": chosen.name,
            "settings": describe(chosen),
            "per_class": per_class,
            "passes": found.passes,
            "fools_model": fooled,
            "noise_fools_model": noise_fooled,
        },
        "aux": {
            "name": auxiliary.images.name,
            "images": len(auxiliary.images),
            "dropped": auxiliary.dropped,
        },
        **{split: _described(source, real.get(split)) for split, source in sources.items()},
        "shows_private_images": show_nearest,
        "seed": seed,
        "seconds": time.monotonic() - started,
        "hardware": describe_hardware(),
        "version": __version__,
    }
    shown = drawn.first_per_class(SHOWN)
    nearest = nearest_images(shown, real["train"], shape) if show_nearest else None
    return Report(plain(summary), found.images, found.labels, noise.images, nearest)


def _described(source: Source | None, images: ImageSet | None) -> dict[str, Any] | None:
    """Only a public set is named: the name of a user's file or folder may be private too."""
    name = source if isinstance(source, str) and source in CATALOG else None
    return {"name": name, "images": len(images)} if images else None
