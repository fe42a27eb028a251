"""Time and score the InstaHide attacks, and print the table of docs/instahide.md.

Each part runs in a fresh process, so that its peak memory is its own. The attacks' constants were
chosen on seeds 0 to 2.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from meters import peak_gigabytes, timed

from mi_lib import instahide as ih
from mi_lib.datasets import load
from mi_lib.instahide.arrays import blocks
from mi_lib.instahide.encoder import ImageInstance, random_pairs
from mi_lib.instahide.photos import recover_images, score_images

SEEDS = (101, 102, 103)
Row = tuple[str, str, str]  # setting, result, seconds


def span(values: Sequence[float], form: str) -> str:
    """The range of some figures, or the one figure if they agree."""
    return " to ".join(dict.fromkeys(format(pick(values), form) for pick in (min, max)))


def command_seconds(encodings: np.ndarray, option: str, array: np.ndarray, *more: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "encodings.npy"), encodings)
        np.save(Path(folder, "extra.npy"), array)
        program = Path(sys.executable).with_name("mi-lib")
        line = [program, "instahide", "encodings.npy", option, "extra.npy", *more, "--out", "out"]
        return timed(subprocess.run, line, cwd=folder, check=True, capture_output=True)[1]


def gaussian() -> Iterator[Row]:
    errors, counts, seconds = [], [], []
    for seed in SEEDS:
        data = ih.encode_gaussian(n=100, m=691, d=3072, k_pub=4, n_pub=1000, seed=seed)
        found, took = timed(ih.recover_gaussian, data.encodings, data.public, k_pub=4)
        errors.append(found.error(data.private))
        counts.append(found.counts()["determined"])
        seconds.append(took)
    setting = "Gaussian, end to end: n = 100, m = 691, d = 3,072, k_pub = 4, n_pub = 1,000"
    yield (
        setting,
        f"{span(counts, 'd')} images, largest error {max(errors):.1e}",
        span(seconds, ".2f"),
    )
    took = command_seconds(data.encodings, "--public", data.public, "--k-pub", "4")
    yield "The same through the command, one seed", "", f"{took:.2f}"


def support() -> Iterator[Row]:
    data = ih.encode_gaussian(n=100, m=5, d=3072, k_pub=4, n_pub=200, seed=SEEDS[0])
    ih.screened_support(data.encodings[0], data.public, 4)  # loads cvxpy

    def one_by_one(find: Callable) -> np.ndarray:
        return np.array([find(encoding, data.public, 4) for encoding in data.encodings])

    full, slow = timed(one_by_one, ih.sdp_support)
    right = (full == data.supports).all(axis=1).sum()
    yield "Five supports at n_pub = 200, k_pub = 4: full SDP", f"{right} right", f"{slow:.2f}"
    for name, (found, took) in {
        "screening and the SDP": timed(one_by_one, ih.screened_support),
        "greedy reselection": timed(ih.greedy_supports, data.encodings, data.public, 4),
    }.items():
        same = (found == full).all(axis=1).sum()
        yield f"The same by {name}", f"{same} the same, {slow / took:,.0f}× faster", f"{took:.3f}"


def ears() -> Iterator[Row]:
    n, d, rng = 10_000, 3072, np.random.default_rng(SEEDS[0])
    pairs, truth = random_pairs(n, round(n * np.log(n)), rng), rng.standard_normal((n, d))
    sums = np.empty((len(pairs), d))
    for block in blocks(*sums.shape):
        sums[block] = np.abs(truth[pairs[block]].sum(axis=1))
    found, took = timed(ih.solve_by_ears, sums, pairs, n)
    signs = np.sign(np.nansum(found.images * truth, axis=0))
    error = np.nanmax(np.abs(found.images * signs - truth))
    result = f"{found.counts()['determined']:,} images, largest error {error:.1e}"
    yield (
        f"Step 4: n = 10,000, m = {len(pairs):,}, d = 3,072, k_pub = 0, one seed",
        result,
        f"{took:.1f}",
    )


def encode_cifar(n: int, epochs: int, seed: int, **options: Any) -> ImageInstance:
    test = load("cifar10", "test")
    private = test.select(np.random.default_rng(seed).choice(len(test), n, replace=False))
    public = load("cifar100-20k").images
    return ih.encode_images(
        private.images, private.labels, public, epochs=epochs, seed=seed, **options
    )


def photos(n: int, epochs: int, seeds: Sequence[int] = SEEDS, **options: Any) -> Iterator[Row]:
    runs = []
    for seed in seeds:
        data = encode_cifar(n, epochs, seed, **options)
        found, took = timed(recover_images, data.encodings, data.labels)
        score = score_images(data, found.images, found.pairs)
        runs.append(score.summary() | {"fit": found.fit, "seconds": took})
    of = {key: [run[key] for run in runs] for key in runs[0]}
    result = (
        f"{span(of['identified'], ',')} identified; {span(of['PSNR'], '.1f')} dB; "
        f"SSIM {span(of['SSIM'], '.3f')} (worst image {min(of['worst SSIM']):.2f}); "
        f"fit {span(of['fit'], '.2f')}"
    )
    notes = [*options.values(), *["one seed"] * (len(seeds) == 1)]
    setting = ", ".join([f"{n:,} photographs", f"{epochs} epochs", *notes])
    yield setting, result, span(of["seconds"], ".1f")


def command() -> Iterator[Row]:
    data = encode_cifar(100, 50, SEEDS[0])
    took = command_seconds(data.encodings, "--labels", data.labels)
    yield "100 photographs, 50 epochs, through the command, one seed", "", f"{took:.1f}"


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "gaussian": gaussian,
    "support": support,
    "ears": ears,
    "photos": partial(photos, 100, 50),
    "standardised": partial(photos, 100, 50, (104,), normalisation="standardised"),
    "command": command,
    "few-epochs": partial(photos, 100, 15),
    "large": partial(photos, 1000, 50, SEEDS[:1]),
}


def run_part(name: str) -> None:
    rows = list(PARTS[name]())
    for row in rows:
        print("|", " | ".join([*row, f"{peak_gigabytes():.1f}"]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=PARTS,
        default=list(PARTS),
        metavar="NAME",
        help=", ".join(PARTS),
    )
    names = parser.parse_args().only
    print("| Setting | Result | Seconds | Peak GB |\n|---|---|---|---|", flush=True)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in names:
            pool.submit(run_part, name).result()


if __name__ == "__main__":
    main()
