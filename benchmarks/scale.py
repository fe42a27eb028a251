"""Each feature at two sizes, as a function, as a command and in a notebook's kernel.

    OMP_NUM_THREADS=1 python benchmarks/scale.py [FEATURE ...]

A function's time is that of its call. A command's or a notebook's includes starting up. Each runs
in a process of its own, whose peak memory is then its own, and none pays for training a prior.
"""

import contextlib
import io
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import prdc as prdc_package
import torch
from common import report
from meters import peak_gigabytes, timed

import mi_lib
from mi_lib import instahide, membership, metrics
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import ImageSet, bundled_auxiliary, load
from mi_lib.experiments.reproduce import execute
from mi_lib.hardware import drawing_from, random_stream
from mi_lib.instahide.storage import recover_image_files
from mi_lib.inversion import PatchDiffusion
from mi_lib.models import Schedule, build_classifier
from mi_lib.models.training import fit

SHAPE, HERE = (1, 32, 32), Path(__file__).resolve()
# A feature gets ready for n items, in the working directory, and returns the work to be timed.
Work = Callable[[], object]


def digits(count: int, split: str = "train") -> ImageSet:
    whole = load("mnist-12k", split)
    order = np.random.default_rng(0).permutation(len(whole))
    return whole.select(np.resize(order, count)).resized(*SHAPE[1:])


def network(width: float = 0.25) -> torch.nn.Module:
    with drawing_from(random_stream(0)):
        return build_classifier("resnet18", channels=1, classes=10, width=width).eval()


def training(count: int) -> Work:
    schedule = Schedule(epochs=1)
    return partial(fit, network(), digits(count), schedule, random_stream(0), Checkpoint())


def evaluator_features(count: int) -> Work:
    return partial(metrics.classifier_outputs, network(), digits(count).images)


def inception_features(count: int) -> Work:
    metrics.features.load_inception()
    return partial(metrics.inception_features, digits(count).images)


def prdc(count: int) -> Work:
    return partial(metrics.prdc, *np.random.default_rng(0).random((2, count, 2048), np.float32))


def prdc_by_its_package(count: int) -> Work:
    return partial(prdc_package.compute_prdc, *prdc(count).args, nearest_k=3)


def invert(count: int) -> Work:
    return partial(mi_lib.invert, network(), SHAPE, per_class=count // 10, steps=10)


def weight_attack(count: int) -> Work:
    model, base = network(), network().state_dict()
    fit(model, digits(64), Schedule(epochs=1, batch_size=32), random_stream(0), Checkpoint())
    case = membership.Case(model.eval(), SHAPE, digits(count), base=base)
    return partial(membership.WeightAttack(), case)


def audit(count: int) -> Work:
    model = network(0.125)
    if not Path("weights.pt").exists():
        fit(model, digits(count), Schedule(epochs=4000 // count), random_stream(0), Checkpoint())
        torch.save(model.state_dict(), "weights.pt")
        digits(count).save("train.npz")
        digits(count // 2, "test").save("test.npz")
    model.load_state_dict(torch.load("weights.pt"))
    options = {"per_class": 8, "steps": 20, "evaluator_steps": 100, "out": "audit"}
    return partial(mi_lib.audit, model.eval(), SHAPE, train="train.npz", test="test.npz", **options)


def instahide_photographs(count: int) -> Work:
    private, public = load("cifar10-2k", "test").select(slice(count // 50)), load("cifar10-2k")
    mixed = instahide.encode_images(private.images, private.labels, public.images, epochs=50)
    np.save("encodings.npy", mixed.encodings)
    unknown = dict.fromkeys(("labels", "epochs", "prior"))
    return partial(recover_image_files, Path("encodings.npy"), Path("recovered"), **unknown)


COUNTS = {
    training: 500,
    evaluator_features: 1000,
    inception_features: 20,
    prdc: 500,
    prdc_by_its_package: 500,
    invert: 50,
    weight_attack: 200,
    audit: 400,
    instahide_photographs: 500,
}
COMMANDS = {
    audit: [
        *["audit", "--model", f"{HERE}:network", "--model-arg", "width=0.125", "--out", "audit"],
        *["--weights", "weights.pt", "--train", "train.npz", "--test", "test.npz"],
        *["--input-shape", "1,32,32", "--per-class", "8", "--attack-arg", "steps=20"],
        *["--evaluator-steps", "100"],
    ],
    instahide_photographs: ["instahide", "encodings.npy", "--out", "recovered"],
}
IN_NOTEBOOKS = (invert, weight_attack, audit, instahide_photographs)


def in_a_notebook(feature: Callable[[int], Work], count: int) -> None:
    cells = [
        "from mi_lib.experiments import start\nstart()",
        f"import sys\nsys.path.append({str(HERE.parent)!r})\nimport scale",
        f"scale.{feature.__name__}({count})();",
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "", "language": "python"}}
    cells = list(map(nbformat.v4.new_code_cell, cells))
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), "feature.ipynb")
    execute(Path("feature.ipynb"), Path("executed.ipynb"), {})


def measure(feature: Callable[[int], Work], count: int) -> dict:
    row = {"feature": feature.__name__, "n": count}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with contextlib.redirect_stdout(io.StringIO()):
            row["function"] = timed(feature(count))[1]
        row["peak GB"] = peak_gigabytes()
        if feature in COMMANDS:
            line = [Path(sys.executable).with_name("mi-lib"), *COMMANDS[feature]]
            row["command"] = timed(subprocess.run, line, check=True, capture_output=True)[1]
        if feature in IN_NOTEBOOKS:
            row["notebook"] = timed(in_a_notebook, feature, count)[1]
    print(row, flush=True)
    return row


if __name__ == "__main__":
    for prior in PatchDiffusion().priors(bundled_auxiliary(1), SHAPE):
        prior.ensure()
    chosen = [each for each in COUNTS if each.__name__ in sys.argv[1:] or not sys.argv[1:]]
    tasks = [(feature, COUNTS[feature] * factor) for feature in chosen for factor in (1, 10)]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torchvision", "torch._dynamo", "prdc", "pandas"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        report(list(pool.map(measure, *zip(*tasks, strict=True))), "scale")
