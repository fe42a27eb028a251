import io
import json
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pandas as pd
import pytest
import timm

from mi_lib import cli
from mi_lib.datasets import CATALOG, Data, ImageSet, load
from mi_lib.experiments import PROFILE_NAMES, rows, start
from mi_lib.experiments.estimate import planned_passes
from mi_lib.experiments.jobs import Invert
from mi_lib.experiments.plan import JOBS_OF_NOTEBOOK, plan
from mi_lib.experiments.profiles import SUITES
from mi_lib.experiments.provenance import record
from mi_lib.experiments.study import Row
from mi_lib.experiments.tables import NAMES, measure, over_seeds, readable, standard
from mi_lib.inversion import ATTACKS, Target
from mi_lib.metrics import features
from mi_lib.models import TrainClassifier

TABLES = ["table1", "table2", "table3", "table4", "table5", "defences"]
SMOKE = SUITES["smoke"].handwriting["digits"]


@pytest.mark.parametrize("profile", PROFILE_NAMES)
def test_every_row_has_an_independent_evaluator(profile):
    suite = SUITES[profile]
    for study in (*suite.handwriting.values(), suite.photos):
        assert [attack.name for attack in study.attacks] == list(ATTACKS)
    for study in {row.study for table in TABLES for row in getattr(rows, table)(suite)}:
        assert study.evaluator.architecture != study.target.architecture
        assert study.evaluator.seed != study.target.seed


@pytest.mark.parametrize("name", ["mnist-12k", "cifar10-2k", "hangul-fonts"])
def test_the_catalogue_outlines_the_bundled_sets_truly(name):
    images = load(name)
    assert CATALOG[name].outline == (len(images), len(images.class_names), images.input_shape[0])


@pytest.mark.parametrize("name", ATTACKS)
def test_planned_passes_are_those_that_an_attack_spends(name):
    untrained = Target(SMOKE.target._build(None), SMOKE.target.input_shape)
    job = SMOKE.job(name)
    found = job.attack(untrained, job.aux.load(), per_class=job.per_class)
    assert found.passes == planned_passes(job)


def test_standard_gives_every_attack_the_same_passes():
    suite = SUITES["standard"]
    for study in (*suite.handwriting.values(), suite.photos):
        assert len({planned_passes(study.job(attack)) for attack in study.attacks}) == 1


@pytest.mark.parametrize("name", TABLES)
def test_the_committed_tables_have_the_rows_that_standard_defines(name):
    table, planned = standard(name), getattr(rows, name)(SUITES["standard"])
    assert table[NAMES].to_dict("records") == [row.heading for row in planned]
    passes = [planned_passes(r.images) if isinstance(r.images, Invert) else 0 for r in planned]
    assert table.passes.tolist() == passes
    assert (table.n >= 1000).all() and set(table.features) == {features.INCEPTION}
    assert set(table.profile) == {"standard"}


def test_seeds_of_one_row_get_their_spread():
    table = measure(
        [Row(SMOKE.seeded(seed), "bmi") for seed in range(3)] + [Row(SMOKE, "auxiliary")]
    )
    mean, spread = np.mean(table.fid[:3]), np.std(table.fid[:3], ddof=1)
    assert np.allclose(table.fid_sd[:3], spread) and pd.isna(table.fid_sd[3])
    assert over_seeds(table).fid.tolist() == pytest.approx([mean, table.fid[3]])
    assert readable(table).fid.tolist() == [f"{mean:.1f} ± {spread:.1f}", f"{table.fid[3]:.1f}"]


def test_provenance_keeps_other_notebooks_and_names_no_path(tmp_path):
    run = start("smoke", tmp_path / "out")
    for name in ("bmi", "gmi"):
        record(run, name, [SMOKE.target, SMOKE.job(name)])
    text = (run.folder / "provenance.json").read_text()
    jobs = json.loads(text)["notebooks"]["bmi"]["jobs"]
    attack = jobs[SMOKE.job("bmi").path.stem]
    assert jobs[attack["settings"]["target"]]["settings"]["architecture"] == "resnet18"
    assert attack["passes"] == 200 and str(tmp_path) not in text


def test_a_dry_run_lists_jobs_and_missing_data_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mi_lib.experiments.estimate._per_step", lambda work: 32.0)  # 1 s an image
    assert cli.main(["reproduce", "--profile", "paper", "--dry-run"]) == 0
    text = capsys.readouterr().out
    assert "no data     14 days  TrainClassifier    resnet18×1 on mnist\n" in text  # 20 × 60,000 s
    assert "Missing data: seri95" in text and "by hand" in text and "0 of them cached" in text
    assert not list(tmp_path.iterdir())


def test_a_dry_run_sees_what_is_cached(capsys):
    SMOKE.target.result()
    assert cli.main(["reproduce", "--profile", "smoke", "--only", "2", "--dry-run"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line[:6].strip() for line in lines[1:5]] == ["cached", "to do", "to do", "to do"]


def test_an_ascii_console_does_not_fail_the_command(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", console)
    assert cli.main(["reproduce", "--profile", "smoke", "--only", "2", "--dry-run"]) == 0
    assert b"resnet18?0.125" in console.buffer.getvalue()


def test_data_that_only_the_user_can_get_stops_a_run_before_any_download(tmp_path, capsys):
    assert cli.main(["reproduce", "--profile", "paper"]) == 1
    assert "seri95 is missing" in capsys.readouterr().err and not list(tmp_path.iterdir())


def kind(job):
    if isinstance(job, Invert):
        return f"{job.attack.name} from {job.aux.name}"
    return job.architecture if type(job) is TrainClassifier else type(job).__name__


def paper_jobs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Data, "missing", True)  # whatever data this machine has
        return {kind(job): job for job in reversed(plan(SUITES["paper"], JOBS_OF_NOTEBOOK))}


def one_step(config, folder):
    """The paper's networks and losses, on noise, for one step with a batch of 2."""
    if isinstance(config, Data):
        return replace(config, name=str(folder / str(CATALOG[config.name].outline.channels)))
    if not is_dataclass(config):
        return config
    least = {"steps": 1, "epochs": 1, "batch_size": 2}
    values = {f.name: one_step(getattr(config, f.name), folder) for f in fields(config)}
    return replace(config, **values | {name: least[name] for name in least if name in values})


def write_noise(folder, count):
    for channels in (1, 3):
        pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, channels), dtype="u1")
        for split in ("train", "test"):
            images = ImageSet("noise", pixels, np.zeros(count, int), ("attacked", "other"))
            images.save(folder / str(channels) / f"{split}.npz")


@pytest.mark.parametrize("job", paper_jobs().values(), ids=kind)
def test_a_paper_job_of_each_kind_takes_a_step(job, tmp_path, monkeypatch):
    job = one_step(job, tmp_path)
    judges = type(job).__name__ in ("Score", "InceptionFeatures", "MemberTests")
    write_noise(tmp_path, 6 if judges else 2)  # scores need neighbours, and non-members
    if isinstance(job, Invert):
        target = Target(job.target._build(None), job.target.input_shape, fast=False)
        found = job.attack(target, job.aux.load(), per_class=2, classes=[0])
        assert found.images.shape == (2, 32, 32, job.target.input_shape[0])
        assert found.passes >= 2 or job.attack.identity_weight == 0
        return
    if judges:
        monkeypatch.setattr(Invert, "ensure", lambda job: None)
        monkeypatch.setattr(Invert, "load", lambda job: job.aux.load())
        untrained = lambda: timm.create_model("inception_v3", num_classes=0).eval()  # noqa: E731
        monkeypatch.setattr(features, "load_inception", untrained)
    tensors, info = job.result()
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert tensors or info.get("scores") or 0 <= info["acc1"] <= 1
