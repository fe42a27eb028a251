"""Run the notebooks, and write their tables, figures and executed copies."""

import argparse

from mi_lib.cli.options import add_device
from mi_lib.experiments import PROFILE_NAMES
from mi_lib.experiments.reproduce import dry_run, reproduce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile", default="", metavar="NAME",
        help=f"one of {', '.join(PROFILE_NAMES)} (default: MI_LIB_PROFILE, or quick). "
        "paper+omniglot and paper+hangul-fonts put that set in the place of SERI95",
    )  # fmt: skip
    parser.add_argument(
        "--only", nargs="+", action="extend", default=[], metavar="NN",
        help="the numbers of the notebooks to run (default: all)",
    )  # fmt: skip
    parser.add_argument(
        "-p", nargs=2, action="append", default=[], dest="parameters", metavar=("NAME", "VALUE"),
        help="set a notebook parameter, as in -p seed 1",
    )  # fmt: skip
    parser.add_argument("--out", default="", metavar="DIR", help="default: results/PROFILE")
    parser.add_argument(
        "--dry-run", action="store_true",
        help="list the jobs, what is cached, what data is missing and an estimated time",
    )  # fmt: skip
    add_device(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, metavar="N",
        help="run the jobs on a local Dask cluster, with one worker per GPU if there are any",
    )  # fmt: skip
    where.add_argument("--scheduler", metavar="ADDRESS", help="run them on this Dask cluster")


def run(args: argparse.Namespace) -> None:
    parameters = {name: int(text) if text.isdecimal() else text for name, text in args.parameters}
    what = args.profile, args.only, parameters, args.out
    if args.dry_run:
        print(dry_run(*what, device=args.device))
    else:
        folder = reproduce(
            *what, workers=args.workers, scheduler=args.scheduler, device=args.device
        )
        print(f"Results are in {folder}")
