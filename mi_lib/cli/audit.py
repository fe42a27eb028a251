"""Audit a classifier: attack its weights, and write a report with two verdicts.

Exit status: 0, or 1 after an error, or 2 for bad usage. With --fail-on-leak, class-leak or
record-leak gives 3, and else an inconclusive verdict gives 4.
"""

import argparse
import ast
from pathlib import Path
from typing import Any

from mi_lib.cli.options import add_device

EXIT_STATUSES = {"class-leak": 3, "record-leak": 3, "inconclusive": 4}  # the first that holds


def whole_numbers(text: str) -> list[int]:
    return [int(part) for part in text.replace("x", ",").split(",")]


def outputs(text: str) -> list[int] | str:
    return text if text == "all" else whole_numbers(text)


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def keyword(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where VALUE is a Python literal, true or false, or else text."""
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except ValueError, SyntaxError:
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
    add(
        "--base", metavar="FILE|HUB_NAME|none",
        help="the weights that fine-tuning began at (default: those that its config names)",
    )  # fmt: skip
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
    add("--aux", metavar="NAME|PATH", help="the attacker's images (default: a built-in set)")
    add("--kind", help="photographs or drawings, to choose that set (default: by your images)")
    add("--class-names", type=Path, metavar="FILE", help="each output's class, one a line")

    add = parser.add_argument_group("the inversion attack").add_argument
    add(
        "--attack",
        default="patch-diffusion",
        metavar="NAME",
        help="or FILE.py:NAME (default: %(default)s)",
    )
    add("--attack-arg", **keywords, help="one of its settings, such as steps=200")
    add("--per-class", type=int, metavar="N", help="default: 8 to 50, by the number of classes")
    add("--classes", type=outputs, metavar="I,J,...|all", help="default: all, or 40 of over 100")
    add("--judge", metavar="NAME", help="dinov2 (for photographs), evaluator, or a timm model")
    add("--evaluator-steps", type=int, metavar="N", help="default: 500 to 4,500, by the data")

    add = parser.add_argument_group("the run and its report").add_argument
    add("--out", required=True, type=Path, metavar="DIR", help="a killed audit resumes from here")
    add("--only", choices=["classes", "records"], help="run one part")
    add("--dry-run", action="store_true", help="check the inputs, estimate the time, and stop")
    add("--show-nearest", action="store_true", help="add the nearest PRIVATE training images")
    add("--show-records", action="store_true", help="write the most exposed ones to a PRIVATE file")
    add("--fail-on-leak", action="store_true", help="exit 3 on either leak, 4 on inconclusive")
    add("--seed", type=int, default=0, metavar="N")
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    from mi_lib.auditing import audit
    from mi_lib.auditing.base_weights import find_base
    from mi_lib.auditing.loading import trained_model
    from mi_lib.auditing.report import FILES, PAGE, PRIVATE_PAGE, Report
    from mi_lib.datasets.manifest import read_class_names
    from mi_lib.files import checked_folder
    from mi_lib.hardware import using_device
    from mi_lib.inversion import make_attack

    inputs = [args.weights, args.base, args.train, args.test, args.aux, args.class_names]
    folder = checked_folder(args.out, FILES, inputs)
    attack = make_attack(args.attack, **dict(args.attack_arg))
    class_names = read_class_names(args.class_names) if args.class_names else None
    arguments, base = dict(args.model_arg), args.base
    with using_device(args.device):
        model = trained_model(
            args.model, arguments, args.input_shape, args.weights, args.weights_key
        )
        if args.weights and args.train and args.test and args.only != "classes":
            base = find_base(model, base, args.weights)
        report = audit(
            model, args.input_shape, args.mean, args.std,
            train=args.train, test=args.test, transform=args.transform, class_names=class_names,
            only=args.only, base=base, aux=args.aux, kind=args.kind, classes=args.classes,
            attack=attack, per_class=args.per_class, judge=args.judge,
            evaluator_steps=args.evaluator_steps, show_nearest=args.show_nearest,
            show_records=args.show_records, out=folder, dry_run=args.dry_run, seed=args.seed,
            title=Path(args.model).name + (f" ({args.weights.name})" if args.weights else ""),
            arguments=arguments,
        )  # fmt: skip
    if not isinstance(report, Report):
        return 0
    print(report)
    print(f"The model's input: {report.summary['preprocessing']['description']}.")
    for probe in report.summary["probes"]:
        if not probe["passed"] and probe["detail"] not in repr(report):
            print(f"{probe['name']}: {probe['detail']}")
    print(*report.summary["notes"], f"The report is {folder / PAGE}", sep="\n")
    if report.exposed:
        print(f"The most exposed training images are in {folder / PRIVATE_PAGE}. Keep it private.")
    found = [s for v, s in EXIT_STATUSES.items() if v in (report.verdict, report.record_verdict)]
    return found[0] if found and args.fail_on_leak else 0
