"""`audit`: from a model to a report in one call."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from mi_lib.auditing.assessment import assess_classes, train_evaluator
from mi_lib.auditing.attempt import load_auxiliary, run_attack
from mi_lib.auditing.preprocessing.inputs import Images
from mi_lib.auditing.preprocessing.user_transform import Transform
from mi_lib.auditing.records import infer_membership
from mi_lib.auditing.reference import LEAST
from mi_lib.auditing.report import Report
from mi_lib.auditing.setup import prepare
from mi_lib.auditing.summary import NO_TRAINING_IMAGES, conclude
from mi_lib.datasets.sources import Source
from mi_lib.errors import MiLibError, require_count
from mi_lib.inversion import Attack, make_attack
from mi_lib.inversion.target import PerChannel


def audit(
    model: nn.Module,
    input_shape: Sequence[int],
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    *,
    train: Images | None = None,
    test: Images | None = None,
    transform: Transform | None = None,
    aux: Source | None = None,
    kind: str | None = None,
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
        mean, std: checked if given, and else found from the images or the transform.
        train, test: images that the model was trained on, and images that it never saw, each as
            a name, a path, an `ImageSet` or a torch `Dataset`. The attack sees neither.
        transform: what training did to each picture, itself or as FILE.py:NAME. Without one, the
            usual ones are tried.
        kind: "photographs" or "drawings", if the images should not decide. It picks `aux`.
        class_names: the name of each output, if the images' classes are not in the model's order.
        per_class: by default about 300 images in all, and 8 to 50 a class.
        evaluator_steps: by default 500 to 4,500, by the kind of images and the number of classes.
        show_nearest: put the nearest training images in the page, which makes it private.
        title: what to call the model in the report.
    """
    attack = make_attack(attack, **settings)
    # The stages check these too, but only after minutes of work.
    require_count("per_class", LEAST if per_class is None else per_class, LEAST)
    require_count("evaluator_steps", 1 if evaluator_steps is None else evaluator_steps)
    if show_nearest and train is None:
        raise MiLibError(NO_TRAINING_IMAGES)

    setup = prepare(
        model, input_shape, mean, std, train=train, test=test, transform=transform, kind=kind,
        class_names=class_names, classes=classes, seed=seed,
    )  # fmt: skip
    attempt = run_attack(setup, load_auxiliary(setup, aux), attack, per_class)
    assessment = None
    if setup.reference:
        assessment = assess_classes(setup, attempt, train_evaluator(setup, evaluator_steps))
    records = infer_membership(setup, attempt)
    return conclude(setup, attempt, assessment, records, show_nearest=show_nearest, title=title)
