"""Run the notebooks, and write their tables, figures and executed copies."""

import argparse

from mi_lib.experiments import PROFILE_NAMES
from mi_lib.experiments.reproduce import reproduce


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile", default="", metavar="NAME",
        help=f"one of {', '.join(PROFILE_NAMES)} (default: MI_LIB_PROFILE, or quick)",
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


def run(args: argparse.Namespace) -> None:
    parameters = {name: int(text) if text.isdecimal() else text for name, text in args.parameters}
    print(f"Results are in {reproduce(args.profile, args.only, parameters, args.out)}")
