"""Test a device before a long run: a minute of real work, compared with the CPU's answers."""

import argparse

from mi_lib.cli.options import add_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    from mi_lib.experiments.device_check import check_device
    from mi_lib.hardware import announce_device, using_device

    failed = []
    with using_device(args.device) as device:
        announce_device()
        for name, passed, detail, seconds in check_device():
            print(
                f"{'ok' if passed else 'FAILED':8}{name:17}{seconds:5.1f} s  {detail}", flush=True
            )
            failed += [] if passed else [name]
    print(f"{device} failed: {', '.join(failed)}." if failed else f"{device} passed every check.")
    return 1 if failed else 0
