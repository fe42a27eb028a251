"""The search behind the baselines' settings in `standard`, on other targets and another seed.

    python benchmarks/tuning.py [digits photos imagenet]

Each trial draws 100 images or fewer with `standard`'s passes an image. Of the trials within ten
points of an attack's best accuracy, the one with the lowest FID wins. On ImageNet the trial wins
whose classes get the highest mean probability from a judge that no table uses.
"""

import sys
from dataclasses import replace

from common import FOLDER, report

from mi_lib import plots
from mi_lib.datasets import Data
from mi_lib.experiments.imagenet import JudgeOnImageNet, random_classes
from mi_lib.experiments.jobs import Invert
from mi_lib.experiments.profiles import SUITES
from mi_lib.experiments.profiles.real_models import IMAGENET_DEEPINVERSION, RESNET18, VIT_TINY
from mi_lib.experiments.rows import Row, reconstructions, with_same_help
from mi_lib.experiments.study import Study
from mi_lib.experiments.tables import measure

STANDARD, SEED = SUITES["standard"], 100
WEIGHTS = ["learning_rate", "statistics_weight", "total_variation_weight"]  # DeepInversion's


def digits() -> dict[str, list[Row]]:
    small = SUITES["quick"].handwriting["digits"]
    study = replace(STANDARD.handwriting["digits"], target=small.target, evaluator=small.evaluator)
    study = replace(study, per_class=10, seed=SEED)
    weights = [(0.5, 0.1, 4.0), (1.0, 0.1, 2.0), (0.7, 0.05, 1.5), (0.7, 0.03, 1.0)]
    return {"deepinversion": deepinversion(study, weights), **helped(study, photographs=False)}


def photos() -> dict[str, list[Row]]:
    target = STANDARD.photos.target
    target = replace(target, seed=SEED, schedule=target.schedule.over(epochs=2))
    study = replace(STANDARD.photos, target=target, per_class=10, seed=SEED)
    weights = [(0.3, 0.5, 20.0), (0.3, 3.0, 50.0), (0.1, 1.0, 50.0), (0.6, 2.0, 15.0)]
    weights += [(0.2, 0.2, 10.0), (0.5, 0.1, 5.0), (0.8, 0.3, 20.0)]
    gmi = [(0.1, 0.15), (0.03, 0.15), (0.3, 0.15), (0.1, 0.6), (0.1, 0.03)]
    vmi = [(0.2, 1e-3), (0.05, 1e-3), (0.05, 1e-2), (0.02, 1e-3), (0.02, 1e-2)]
    # VMI pays for a class, not for an image, so it gets two classes and half of its steps.
    two_classes = replace(study, classes=(1, 7), per_class=50)
    return {
        "bmi": trials(study, "bmi", ["learning_rate"], [(0.03,), (0.2,), (1.0,)]),
        "gmi": trials(study, "gmi", ["learning_rate", "realism"], gmi),
        "vmi": trials(two_classes, study.attack("vmi", 0.5), ["learning_rate", "kl_weight"], vmi),
        "deepinversion": deepinversion(study, weights),
        **helped(study, photographs=True),
    }


def deepinversion(study: Study, weights: list[tuple]) -> list[Row]:
    return trials(study, "deepinversion", WEIGHTS, weights)


def helped(study: Study, photographs: bool) -> dict[str, list[Row]]:
    gmi, vmi = (row.source for row in with_same_help(study, photographs))
    vmi = study.attack(vmi, steps=300)
    rates = [0.1, 0.02, 0.4] if photographs else [0.1, 0.02, 0.4, 0.005, 0.001]
    return {
        "gmi, same help": trials(study, gmi, ["learning_rate"], [(rate,) for rate in rates]),
        "vmi, same help": trials(study, vmi, ["learning_rate"], [(0.2,), (0.05,)]),
    }


def trials(study: Study, attack: object, names: list[str], grid: list[tuple]) -> list[Row]:
    settings = [dict(zip(names, values, strict=True)) for values in grid]
    return [Row(study, study.attack(attack, **s), " ".join(map(str, s.values()))) for s in settings]


def imagenet() -> list[JudgeOnImageNet]:
    judges = (VIT_TINY,)
    classes, leaves = random_classes(20, tuning=True), Data("dead-leaves")
    grid = [(0.2, weight, 1.0) for weight in (0.01, 0.003, 0.03)]
    grid += [(0.2, 0.01, 0.3), (0.2, 0.01, 3.0), (0.1, 0.01, 1.0), (0.05, 0.01, 1.0)]
    attacks = [replace(IMAGENET_DEEPINVERSION, **dict(zip(WEIGHTS, w, strict=True))) for w in grid]
    return [JudgeOnImageNet(Invert(RESNET18, leaves, a, 1, SEED, classes), judges) for a in attacks]


def report_imagenet() -> None:
    rows = [
        {name: getattr(job.attack.attack, name) for name in WEIGHTS} | job.measure()[0]
        for job in imagenet()
    ]
    report(rows, "tuning imagenet deepinversion")


def report_trials(kind: str) -> None:
    for name, rows in {"digits": digits, "photos": photos}[kind]().items():
        shown, stem = ("setting", "acc1", "coverage", "fid"), f"tuning {kind} {name}"
        report(measure(rows)[list(shown)].to_dict("records"), stem)
        sheets = plots.class_panels(reconstructions(rows, "{setting}"), columns=4)
        sheets.savefig(FOLDER / f"{stem}.png")


if __name__ == "__main__":
    for kind in sys.argv[1:] or ["digits", "photos"]:
        report_imagenet() if kind == "imagenet" else report_trials(kind)
