"""The `mi-lib` command: a thin door to the library's functions."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from unittest.mock import patch

from mi_lib import __version__
from mi_lib.cli import audit, check, compare, instahide, reproduce
from mi_lib.errors import MiLibError
from mi_lib.process_settings import keep_heap, threads_for_idle_cores

COMMANDS = {
    "reproduce": reproduce,
    "audit": audit,
    "compare": compare,
    "instahide": instahide,
    "check": check,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "mi-lib", description="Measure what a classifier or an encoded image set gives away."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        about = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=about, description=about))
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a narrow console must not change the status
    keep_heap()
    # `reproduce` looks again before each notebook.
    limit = {} if args.command == "reproduce" else threads_for_idle_cores()
    try:
        with patch.dict(os.environ, limit):
            return COMMANDS[args.command].run(args) or 0
    except (MiLibError, OSError) as error:
        print(f"mi-lib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mi-lib: interrupted", file=sys.stderr)
        return 130
