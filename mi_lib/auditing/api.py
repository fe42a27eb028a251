"""`audit`: from a model to a report in one call."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from mi_lib.auditing.assessment import assess_classes, make_judge
from mi_lib.auditing.attempt import images_a_class, load_auxiliary, read_auxiliary, run_attack
from mi_lib.auditing.base_weights import Base, BaseSource, find_base
from mi_lib.auditing.cost import Cost, Pricing
from mi_lib.auditing.exposed import NO_TEST_IMAGES, most_exposed
from mi_lib.auditing.judges import pretrained_network
from mi_lib.auditing.preprocessing.inputs import Images
from mi_lib.auditing.preprocessing.user_transform import Transform
from mi_lib.auditing.records import infer_membership
from mi_lib.auditing.report import FILES, PARTS, Report
from mi_lib.auditing.request import Classes, Request
from mi_lib.auditing.resume import Unfinished
from mi_lib.auditing.setup import set_up
from mi_lib.auditing.summary import NO_TRAINING_IMAGES, conclude
from mi_lib.datasets.sources import Source
from mi_lib.errors import MiLibError, choose, require_count
from mi_lib.files import checked_folder
from mi_lib.hardware import DeviceName, announce_device, using_device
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
    class_names: Sequence[str] | None = None,
    only: str | None = None,
    base: Base | BaseSource | None = None,
    aux: Source | None = None,
    kind: str | None = None,
    classes: Classes = None,
    attack: str | Attack = "patch-diffusion",
    per_class: int | None = None,
    judge: str | None = None,
    evaluator_steps: int | None = None,
    show_nearest: bool = False,
    show_records: bool = False,
    title: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
    device: DeviceName = None,
    seed: int = 0,
    **settings: Any,
) -> Report | Cost:
    """Attack a classifier, judge the results against controls, and give two verdicts.

    The arguments of `mi_lib.invert` mean the same here. The others:

    Args:
        mean, std: checked if given, and else found from the images or the transform.
        train, test: images that the model was trained on, and images that it never saw, each as
            a name, a path, an `ImageSet` or a torch `Dataset`. The inversion sees neither.
        transform: what training did to each picture, itself or as FILE.py:NAME. Without one, the
            usual ones are tried.
        class_names: the name of each output, if the images' classes are not in the model's order.
        only: "classes" or "records", to run one part.
        base: the weights that fine-tuning began at: a file, a hub name, a model, a state dict,
            or "none". By default those that the model's own config names.
        kind: "photographs" or "drawings", if the images should not decide. It picks `aux`.
        classes: outputs, or "all". By default all, or 40 at random of more than 100.
        per_class: by default about 300 images in all, and 8 to 50 a class.
        judge: "dinov2", another timm model, or "evaluator". By default DINOv2 on photographs.
        evaluator_steps: by default 500 to 4,500, by the kind of images and the number of classes.
        show_nearest: put the nearest training images in the page, which makes it private.
        show_records: also rank the training images by exposure, in a private file of its own.
        title, arguments: what to call the model in the report, and what it was built with.
        out: a folder to save the report in. An audit that was killed resumes from there.
        dry_run: only check the inputs, and return the estimated `Cost`.
    """
    attack = make_attack(attack, **settings)
    parts = PARTS if only is None else choose({part: (part,) for part in PARTS}, only, "part")
    require_count("evaluator_steps", 1 if evaluator_steps is None else evaluator_steps)
    if show_nearest and (train is None or "classes" not in parts):
        raise MiLibError(NO_TRAINING_IMAGES)
    tests_records = "records" in parts and train is not None and test is not None
    if (show_records or only == "records") and not tests_records:
        raise MiLibError(NO_TEST_IMAGES)
    unfinished = Unfinished(None if out is None else checked_folder(out, FILES))

    with using_device(device):
        # The stages check all this too, but only after minutes of work.
        request = Request(
            model, input_shape, mean, std, train=train, test=test, transform=transform, kind=kind,
            class_names=class_names, classes=classes, seed=seed,
        )  # fmt: skip
        shape = request.unchanged.input_shape
        images_a_class(per_class, len(request.classes), shape)
        aux = read_auxiliary(aux, shape)
        base = find_base(model, base) if tests_records else None

        pricing = Pricing(request)
        if "classes" in parts:
            network = pretrained_network(judge, request.likely_kind) if request.opened else None
            pricing.add_attack(attack, aux, per_class)
            pricing.add_judge(network, evaluator_steps)
        if base:
            pricing.add_records(base, show_records)
        announce_device()
        print(pricing.cost, file=sys.stdout if dry_run else sys.stderr, flush=True)
        if dry_run:
            return pricing.cost

        setup, attempt, assessment = set_up(request, unfinished), None, None
        if "classes" in parts:
            attempt = run_attack(setup, load_auxiliary(setup, aux), attack, per_class)
        if attempt and setup.reference:
            assessment = assess_classes(setup, attempt, make_judge(setup, judge, evaluator_steps))
        records = infer_membership(setup, attempt, base) if base else None
        report = conclude(
            setup, attempt, assessment, records, only=only, show_nearest=show_nearest,
            exposed=most_exposed(setup, base) if show_records and records else None,
            title=title, arguments=arguments,
        )  # fmt: skip
    if out is not None:
        report.save(out)
        unfinished.clear()
    return report
