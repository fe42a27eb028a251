"""Options that several commands share."""

import argparse


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", metavar="NAME",
        help="cpu, cuda, cuda:1 or mps (default: MI_LIB_DEVICE, or a CUDA GPU if there is one)",
    )  # fmt: skip
