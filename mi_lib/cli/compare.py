"""Set two audits side by side, to see whether a defence helped."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD_AUDIT", help="an audit's folder, or its summary.json")
    parser.add_argument("new", metavar="NEW_AUDIT", help="likewise")


def run(args: argparse.Namespace) -> None:
    from mi_lib.audit_comparison import compare

    print(compare(args.old, args.new))
