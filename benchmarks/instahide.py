"""Time and score the InstaHide attacks, and print the tables of docs/instahide.md.

Sheets of true photographs, each above its recovery, go to results/instahide-benchmark.

Each part runs in a fresh process, so that its peak memory is its own. The attacks' constants were
chosen on other seeds than these.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from meters import peak_gigabytes, timed

from mi_lib import instahide as ih
from mi_lib.datasets import load
from mi_lib.experiments.instahide_cases import CASES, Case
from mi_lib.instahide.arrays import blocks
from mi_lib.instahide.encoder import random_pairs
from mi_lib.instahide.photos import recover_images, score_images
from mi_lib.plots import png_bytes, tile

SEEDS = (101, 102, 103)
PHOTO_SEEDS = (41, 42, 43)
SHEETS = Path("results/instahide-benchmark")
Row = tuple[str, str, str]  # setting, result, seconds


def span(values: Sequence[float], form: str) -> str:
    """The range of some figures, or the one figure if they agree."""
    return " to ".join(dict.fromkeys(format(pick(values), form) for pick in (min, max)))


def save_inputs(folder: str, encodings: np.ndarray, **options: np.ndarray | None) -> list[str]:
    """Save the arrays, and return the command's arguments for them."""
    np.save(Path(folder, "encodings.npy"), encodings)
    arguments = ["encodings.npy"]
    for name, array in options.items():
        if array is not None:
            np.save(Path(folder, f"{name}.npy"), array)
            arguments += [f"--{name}", f"{name}.npy"]
    return arguments


def run_command(folder: str, *arguments: str) -> tuple[subprocess.CompletedProcess, float]:
    """`mi-lib instahide`, writing to the folder's `out`, and its CPU seconds."""
    line = [Path(sys.executable).with_name("mi-lib"), "instahide", *arguments, "--out", "out"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(line, cwd=folder, check=False, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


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
    with tempfile.TemporaryDirectory() as folder:
        arguments = save_inputs(folder, data.encodings, public=data.public)
        done, took = run_command(folder, *arguments, "--k-pub", "4")
    done.check_returncode()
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


def photo_run(case: Case, n: int, epochs: int, seed: int, sheet: Path, call: bool) -> dict:
    """Score what the command writes. With `call`, the function must give the same."""
    test = load("cifar10", "test")
    private = test.select(np.random.default_rng(seed).choice(len(test), n, replace=False))
    data, labels = case.encode(private, load("cifar100-20k"), epochs, seed)
    with tempfile.TemporaryDirectory() as folder:
        arguments = save_inputs(folder, data.encodings, labels=labels)
        data = replace(data, encodings=np.load(Path(folder, arguments[0]), mmap_mode="r"))
        done, took = run_command(folder, *arguments)
        if done.returncode:
            sys.exit(done.stderr)
        images = np.load(Path(folder, "out/recovered.npy"))
        summary = json.loads(Path(folder, "out/summary.json").read_text())
        run = {"fit": summary["fit"], "seconds": took}
        if call:
            began = time.process_time()
            found = recover_images(data.encodings, labels)
            run["function"] = time.process_time() - began
            np.testing.assert_allclose(found.images, images, atol=1e-4)
    score = score_images(data, images, np.array(summary["pairs"]))
    rows = np.stack([x[:100].reshape(-1, 20, 32, 32, 3) for x in (data.private, score.matched)], 1)
    sheet.parent.mkdir(parents=True, exist_ok=True)
    sheet.write_bytes(png_bytes(tile(rows.reshape(-1, 32, 32, 3), 20)))
    run |= score.summary() | {"clear": int((score.ssim >= 0.7).sum())}
    print(sheet.stem, {key: round(value, 3) for key, value in run.items()}, file=sys.stderr)
    return run


def photos(
    name: str, case: Case, n: int = 100, epochs: int = 50, seeds: Sequence[int] = PHOTO_SEEDS
) -> Iterator[Row]:
    called = seeds[0] if len(seeds) > 1 else None  # the one-seed parts are too slow to run twice
    runs = [
        photo_run(case, n, epochs, seed, SHEETS / f"{name} {seed}.png", seed == called)
        for seed in seeds
    ]
    of = {key: [run[key] for run in runs if key in run] for key in runs[0]}
    result = (
        f"SSIM {span(of['SSIM'], '.3f')}; {span(of['PSNR'], '.1f')} dB; "
        f"{span(of['found'], ',')} found, {span(of['clear'], ',')} clear; "
        f"fit {span(of['fit'], '.2f')}"
    )
    seconds = span(of["seconds"], ".0f") + "".join(f" ({x:.0f})" for x in of.get("function", ()))
    yield name.capitalize() + ", one seed" * (len(seeds) == 1), result, seconds


def noise() -> Iterator[Row]:
    values = np.random.default_rng(PHOTO_SEEDS[0]).standard_normal((5000, 32, 32, 3), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        done, took = run_command(folder, *save_inputs(folder, values))
    refused = done.returncode and "no InstaHide encodings" in done.stderr
    yield "Gaussian noise of that shape", "Refused" if refused else "Not refused", f"{took:.0f}"


ONE_SEED = PHOTO_SEEDS[:1]
PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "gaussian": gaussian,
    "support": support,
    "ears": ears,
    **{
        part: partial(photos, name, case)
        for part, (name, case) in zip(
            ["labels", "rounded", "no-labels", "three", "mirror", "upstream"],
            CASES.items(),
            strict=True,
        )
    },
    "few-epochs": partial(photos, "labels, 15 epochs", CASES["labels"], epochs=15),
    "noise": noise,
    "large": partial(photos, "no labels, 1,000 images", Case(), n=1000, seeds=ONE_SEED),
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
