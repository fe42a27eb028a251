"""Audit a classifier: attack its weights, and write a report with a verdict.

Exit status: 0, or 1 after an error, or 2 for bad usage. With --fail-on-leak, class-leak gives 3
and inconclusive gives 4.
"""

import argparse
import ast
from pathlib import Path
from typing import Any

EXIT_STATUSES = {"no-leak-found": 0, "class-leak": 3, "inconclusive": 4}


def whole_numbers(text: str) -> list[int]:
    return [int(part) for part in text.replace("x", ",").split(",")]


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def keyword(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where VALUE is a Python literal, true or false, or else text."""
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):
        return name, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    keywords: dict[str, Any] = {
        "type": keyword, "action": "append", "default": [], "metavar": "NAME=VALUE"
    }  # fmt: skip
    add = parser.add_argument_group("the model").add_argument
    add("--model", required=True, metavar="FILE.py:NAME", help="a class or factory; or MODULE:NAME")
    add("--model-arg", **keywords, help="a keyword argument for it; repeat for more")
    add("--weights", type=Path, metavar="FILE|FOLDER", help="unless the factory loads its own")
    add("--weights-key", metavar="KEY", help="which weights, if the file holds several sets")
    add("--input-shape", required=True, type=whole_numbers, metavar="C,H,W")
    add("--mean", type=numbers, metavar="M", help="of [0, 1] pixels, or R,G,B (default: found)")
    add("--std", type=numbers, metavar="S", help="likewise")
    add(
        "--transform",
        metavar="FILE.py:NAME",
        help="what training did to a picture (default: found)",
    )

    add = parser.add_argument_group(
        "images: a named set, an npz, a CSV or class folders"
    ).add_argument
    add("--train", metavar="NAME|PATH", help="what the model was trained on")
    add("--test", metavar="NAME|PATH", help="images of the same source that it never saw")
    add("--aux", metavar="NAME|PATH", help="the attacker's images (default: a bundled set)")
    add("--kind", help="photographs or drawings, to choose that set (default: by your images)")
    add("--class-names", type=Path, metavar="FILE", help="each output's class, one a line")

    add = parser.add_argument_group("the attack").add_argument
    add(
        "--attack",
        default="patch-diffusion",
        metavar="NAME",
        help="or FILE.py:NAME (default: %(default)s)",
    )
    add("--attack-arg", **keywords, help="one of its settings, such as steps=200")
    add("--per-class", type=int, metavar="N", help="default: 8 to 50, by the number of classes")
    add("--classes", type=whole_numbers, metavar="I,J,...", help="outputs to audit (default: all)")
    add("--evaluator-steps", type=int, metavar="N", help="default: 500 to 4,500, by the data")
    add("--seed", type=int, default=0, metavar="N")

    add = parser.add_argument_group("the report").add_argument
    add("--out", required=True, type=Path, metavar="DIR", help="folder for the three files")
    add("--show-nearest", action="store_true", help="add the nearest PRIVATE training images")
    add("--fail-on-leak", action="store_true", help="exit 3 on class-leak, 4 on inconclusive")


def run(args: argparse.Namespace) -> int:
    from mi_lib.auditing import audit
    from mi_lib.auditing.loading import trained_model
    from mi_lib.auditing.report import FILES
    from mi_lib.datasets.manifest import read_class_names
    from mi_lib.files import checked_folder
    from mi_lib.inversion import make_attack

    inputs = [args.weights, args.train, args.test, args.aux, args.class_names]
    folder = checked_folder(args.out, FILES, inputs)
    attack = make_attack(args.attack, **dict(args.attack_arg))
    class_names = read_class_names(args.class_names) if args.class_names else None
    model = trained_model(
        args.model, dict(args.model_arg), args.input_shape, args.weights, args.weights_key
    )
    report = audit(
        model, args.input_shape, args.mean, args.std,
        train=args.train, test=args.test, transform=args.transform, aux=args.aux, kind=args.kind,
        class_names=class_names, classes=args.classes, attack=attack, per_class=args.per_class,
        evaluator_steps=args.evaluator_steps, show_nearest=args.show_nearest, seed=args.seed,
        title=Path(args.model).name + (f" ({args.weights.name})" if args.weights else ""),
    )  # fmt: skip
    page = report.save(folder)
    print(report)
    print(f"The model's input: {report.summary['preprocessing']['description']}.")
    if records := report.summary["records"]:
        auc = records["loss_threshold_auc"]
        print("Loss-threshold membership AUC: {value:.2f} ({low:.2f} to {high:.2f}).".format(**auc))
    for probe in report.summary["probes"]:
        if not probe["passed"] and probe["detail"] not in report.summary["reason"]:
            print(f"{probe['name']}: {probe['detail']}")
    print(*report.summary["notes"], f"The report is {page}", sep="\n")
    return EXIT_STATUSES[report.verdict] if args.fail_on_leak else 0
