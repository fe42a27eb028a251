"""Recover the private images behind InstaHide encodings.

Real images need nothing but the encodings. Give --k-pub (and --public) for the Gaussian model.
"""

import argparse
from pathlib import Path

from mi_lib.errors import MiLibError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "encodings", type=Path, metavar="ENCODINGS.npy", help="one row per encoding"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="folder for the results"
    )
    photos = parser.add_argument_group("real images")
    photos.add_argument(
        "--labels", type=Path, metavar="FILE", help="mixed labels, if you have them"
    )
    photos.add_argument("--epochs", type=int, metavar="T", help="default: found from the encodings")
    photos.add_argument(
        "--prior",
        metavar="NAME|PATH",
        help="images of the same kind (default: bundled photographs)",
    )
    gaussian = parser.add_argument_group("Gaussian model")
    gaussian.add_argument("--k-pub", type=int, metavar="K", help="public images in each encoding")
    gaussian.add_argument("--public", type=Path, metavar="FILE", help="the public images, if K > 0")


def run(args: argparse.Namespace) -> None:
    for_photos = any(value is not None for value in (args.labels, args.epochs, args.prior))
    for_gaussian = any(value is not None for value in (args.k_pub, args.public))
    if for_gaussian and (for_photos or args.k_pub is None):
        raise MiLibError(
            "give either [--labels] [--epochs] [--prior] for real images, "
            "or --k-pub [--public] for the Gaussian model"
        )
    from mi_lib.instahide.storage import recover_gaussian_files, recover_image_files

    if not for_gaussian:
        summary = recover_image_files(
            args.encodings, args.out, labels=args.labels, epochs=args.epochs, prior=args.prior
        )
        print(
            f"{summary['images']} images from {summary['epochs']} epochs, "
            f"{summary['k_private']} in each mix."
        )
        if summary["mirror"]:
            print("The encoder mirrored them at random, so each may be its own mirror image.")
        if summary["crop_padding"]:
            print(
                f"The encoder cropped them from a padding of {summary['crop_padding']}, so a few "
                "may be off centre."
            )
        print(f"Fit {summary['fit']:.2f}: a {summary['verdict']} recovery.")
        if summary["may_be_negatives"]:
            print(
                "The polarity is unknown: the negatives fit equally well, and this prior cannot "
                "tell them apart. The contact sheet shows the array on the left and its negative "
                "on the right. If the right is the true one, negate the array. More images of the "
                "same kind, given as --prior, can settle it."
            )
    else:
        summary = recover_gaussian_files(
            args.encodings, args.out, public=args.public, k_pub=args.k_pub
        )
        counts = ", ".join(f"{count} {status}" for status, count in summary["counts"].items())
        print(f"{summary['images']} images: {counts}. Unknown values are NaN.")
        if summary["sign_groups"] is not None:
            print("Without public images, each pixel is known up to one sign per connected group.")
        print(f"Largest residual: {summary['largest_residual']:.1e}.")
    print(f"Results are in {args.out}")
