import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch

from mi_lib import MiLibError
from mi_lib.datasets import Data, ImageSet, load
from mi_lib.experiments.jobs import HeldOutAccuracy, Invert, MembershipInference, Score
from mi_lib.files import atomic_path
from mi_lib.inversion import BMI, GMI, VMI, DeepInversion, PatchDiffusion, PatchMI, PatchMIPlus
from mi_lib.models import Schedule, TrainClassifier
from mi_lib.models.denoiser import PatchPrior
from mi_lib.models.gan import DCGAN
from mi_lib.store import Job, Result, read_result

TRAINING = TrainClassifier(
    data=Data("mnist-12k", per_class=2),
    architecture="lenet",
    width=0.125,
    size=16,
    schedule=Schedule(epochs=2, batch_size=8, crop_and_flip=True),
)
GAN = DCGAN(steps=3, width=4, batch_size=4)
ATTACKS = [
    BMI(steps=3, batch_size=10),
    GMI(steps=3, batch_size=10, gan=GAN),
    VMI(steps=2, batch_size=2, gan=GAN),
    DeepInversion(steps=3, batch_size=10),
    PatchMI(steps=2, batch_size=2),
    PatchMIPlus(steps=4, batch_size=4),
    PatchDiffusion(steps=3, batch_size=10, prior=PatchPrior(steps=3, width=4)),
]
JOBS = {a.name: Invert(TRAINING, Data("mnist-12k", "test", 1), a, 2, seed=0) for a in ATTACKS}
JOBS["on photographs"] = replace(JOBS["patch-diffusion"], aux=Data("cifar10-2k-grey", per_class=1))


@dataclass(frozen=True)
class Walk(Job):
    """A random walk that logs each step it takes."""

    log: str
    pause: float = 0.02

    def compute(self, checkpoint):
        position, rng = torch.zeros(3), torch.Generator().manual_seed(0)
        for _ in checkpoint.steps(30, "walking", position, rng):
            position += torch.randn(3, generator=rng)
            with Path(self.log).open("a") as log:
                log.write(".")
            time.sleep(self.pause)
        return Result({"position": position}, {})


@pytest.mark.parametrize("name", JOBS)
def test_a_run_stopped_after_every_step_gives_the_same_result(name, stop_after_every_step):
    expected = JOBS[name].result()
    found, stops = stop_after_every_step(JOBS[name])
    assert stops > 10 and found.info["passes"] == expected.info["passes"]
    assert torch.equal(found.tensors["images"], expected.tensors["images"])


def test_a_killed_process_loses_one_step_and_leaves_no_lock(tmp_path):
    log = tmp_path / "log"
    code = (
        "from test_store import *; from mi_lib import checkpoint; "
        "checkpoint.SAVE_EVERY_SECONDS = 0; Walk(sys.argv[1]).result()"
    )
    process = subprocess.Popen([sys.executable, "-c", code, log], cwd=Path(__file__).parent)
    while process.poll() is None and not (log.exists() and len(log.read_text()) >= 5):
        time.sleep(0.005)
    process.send_signal(signal.SIGKILL)
    process.wait()
    resumed = Walk(str(log)).result().tensors["position"]
    assert len(log.read_text()) in (30, 31)
    assert torch.equal(resumed, Walk(str(tmp_path / "other"), 0).result().tensors["position"])


def test_two_runs_at_once_compute_a_job_once(tmp_path):
    job = Walk(str(tmp_path / "log"), 0.005)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(Walk.result, [job, job])
    assert len((tmp_path / "log").read_text()) == 30
    assert torch.equal(first.tensors["position"], second.tensors["position"])


def test_any_changed_setting_is_another_job():
    job = JOBS["gmi"]
    variants = [
        job,
        replace(job, seed=1),
        replace(job, per_class=3),
        replace(job, aux=Data("mnist-12k", "test", 2)),
        replace(job, attack=replace(job.attack, realism=0.2)),
        replace(job, attack=replace(job.attack, gan=replace(GAN, steps=4))),
        replace(job, target=replace(TRAINING, schedule=replace(TRAINING.schedule, epochs=3))),
    ]
    assert len({variant.path for variant in variants}) == len(variants)


def test_one_changed_pixel_is_another_job(tmp_path):
    data, path = load("mnist-12k").first_per_class(2), tmp_path / "mine.npz"
    job = replace(TRAINING, data=Data(str(path)))
    data.save(path)
    before = job.path
    data.save(path)
    assert job.path == before
    data.images[0, 0, 0] ^= 1
    ImageSet("mine", data.images, data.labels).save(path)
    assert job.path != before


def test_a_damaged_result_says_what_to_do():
    TRAINING.result()
    TRAINING.path.write_bytes(TRAINING.path.read_bytes()[:-9])
    with pytest.raises(MiLibError, match="Delete it"):
        TRAINING.result()


def test_a_job_whose_saved_state_is_cut_off_starts_again(tmp_path):
    job, state = Walk(str(tmp_path / "log"), 0), tmp_path / "state.pt"
    torch.save({"seconds": 1.0, "loops": []}, state)
    (scratch := job.path.with_suffix(".partial")).mkdir(parents=True)
    (scratch / "state.pt").write_bytes(state.read_bytes()[:-40])
    expected = Walk(str(tmp_path / "other"), 0).result().tensors["position"]
    assert torch.equal(job.result().tensors["position"], expected)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "table.csv").write_text("old")
    with pytest.raises(OSError), atomic_path(tmp_path / "table.csv") as draft:
        draft.write_text("half")
        raise OSError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_result_of_format_1_opens(tmp_path):
    record = {"format": 1, "config": {"kind": "Invert"}, "seconds": 2.5, "hardware": "any"}
    header = {"labels": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}
    text = json.dumps({**header, "__metadata__": {"mi_lib": json.dumps(record)}}).encode()
    (tmp_path / "old").write_bytes(len(text).to_bytes(8, "little") + text + bytes([3, 7]))
    tensors, info = read_result(tmp_path / "old")
    assert (tensors["labels"].tolist(), info) == ([3, 7], record)


def test_results_stored_by_earlier_releases_are_still_found():
    """After an edit to the library's code, see scripts/release_code.py."""
    gmi = JOBS["gmi"]
    score = Score(gmi, gmi.aux, TRAINING, "inception")
    jobs = [JOBS[name] for name in ("bmi", "gmi", "vmi", "patch-mi-plus", "patch-diffusion")]
    jobs += [*gmi.needs(), JOBS["patch-diffusion"].needs()[1], score, score.needs()[-1]]
    jobs += [HeldOutAccuracy(TRAINING, gmi.aux), MembershipInference(gmi, gmi.aux)]
    assert [f"{job.path.parent.name}/{job.path.stem}" for job in jobs] == [
        "Invert/b3e19b3f9121d4a5db96253d",
        "Invert/97f1068ba4b18e3b05584504",
        "Invert/955f7c9c7849d62288cd1718",
        "Invert/74ab00cca2f560ae72e05d65",
        "Invert/6bbaec6b82f478c81c39d277",
        "TrainClassifier/1884094e921b2bcd5ac96d73",
        "TrainDCGAN/a6a290371f2fb6f9794449a6",
        "TrainDenoiser/6afcdf37c6441fec0f2e65b9",
        "Score/4aa7d572499671d7461d0024",
        "InceptionFeatures/10cfc6d9c4e05020f7b82304",
        "HeldOutAccuracy/02c378212bc5f8f779de756d",
        "MemberTests/59c73de10b7695b5b877b542",
    ]
