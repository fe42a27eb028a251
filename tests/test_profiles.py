import json
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pandas as pd
import pytest
import timm

from mi_lib import cli
from mi_lib.datasets import CATALOG, Data, ImageSet, load
from mi_lib.experiments import PROFILE_NAMES, start
from mi_lib.experiments.estimate import planned_passes
from mi_lib.experiments.jobs import Invert
from mi_lib.experiments.membership import Half
from mi_lib.experiments.plan import definitions, plan
from mi_lib.experiments.profiles import SUITES
from mi_lib.experiments.provenance import record
from mi_lib.experiments.published import published
from mi_lib.experiments.reproduce import find_notebooks
from mi_lib.experiments.rows import Row
from mi_lib.experiments.tables import measure, over_seeds, readable, standard
from mi_lib.inversion import Target
from mi_lib.metrics import features
from mi_lib.models import TrainClassifier

# Each committed table's notebook, and the variable there that holds its rows.
TABLES = {
    "receptive_field": ("05", "fields"),
    "table1": ("06", "rows1"),
    "steps": ("06", "curve"),
    "table2": ("06", "rows2"),
    "table3": ("07", "rows3"),
    "table4": ("07", "rows4"),
    "table5": ("07", "rows5"),
    "defences": ("08", "rows"),
}
SMOKE = SUITES["smoke"].handwriting["digits"]


def rows_of(table, profile="standard"):
    number, variable = TABLES[table]
    return definitions(find_notebooks([number])[0], start(profile))[variable]


@pytest.mark.parametrize("profile", PROFILE_NAMES)
def test_every_row_has_an_independent_evaluator(profile):
    for study in {row.study for table in TABLES for row in rows_of(table, profile)}:
        assert study.evaluator.architecture != study.target.architecture
        assert study.evaluator.seed != study.target.seed


@pytest.mark.parametrize("name", ["mnist-12k", "cifar10-2k", "hangul-fonts"])
def test_the_catalogue_outlines_the_bundled_sets_truly(name):
    images = load(name)
    assert CATALOG[name].outline == (len(images), len(images.class_names), images.input_shape[0])


@pytest.mark.parametrize("name", [attack.name for attack in SMOKE.attacks])
def test_planned_passes_are_those_that_an_attack_spends(name):
    untrained = Target(SMOKE.target._build(None), SMOKE.target.input_shape)
    job = SMOKE.job(name)
    found = job.attack(untrained, job.aux.load(), per_class=job.per_class)
    assert found.passes == planned_passes(job)


def test_standard_gives_every_attack_but_the_papers_the_same_passes(monkeypatch):
    monkeypatch.setattr(Data, "missing", True)  # whatever data this machine has
    equal = ("bmi", "gmi", "vmi", "deepinversion", "patch-mi-plus", "patch-diffusion")
    for row in rows_of("table1") + rows_of("table3"):
        job = row.images
        if row.setting in ("default", "same help") and job.attack.name in equal:
            assert planned_passes(job) == 150 * job.per_class * len(job.attacked)


@pytest.mark.parametrize("name", TABLES)
def test_the_committed_rows_are_those_that_the_notebooks_define(name, monkeypatch):
    monkeypatch.setattr(Data, "missing", True)
    table = standard(name)
    attacked = [row for row in rows_of(name) if isinstance(row.images, Invert)]
    defined = {
        (row.study.target.name, row.images.attack.name, row.setting, planned_passes(row.images))
        for row in attacked
    }
    measured = table.query("setting != 'control'")[["target", "attack", "setting", "passes"]]
    assert set(measured.itertuples(index=False, name=None)) <= defined
    assert (table.n >= 250).all() and set(table.features) == {features.INCEPTION}
    assert set(table.profile) == {"standard"}


def test_the_committed_membership_rows_are_those_that_notebook_14_defines(monkeypatch):
    monkeypatch.setattr(Data, "missing", True)
    cells = definitions(find_notebooks(["14"])[0], start("standard"))
    tables = {"membership": {"fine-tuned": cells["by_weights"]}}
    for name, settings in (tables | {"membership_models": cells["settings"]}).items():
        rows = standard(name).query("attack.str.startswith('calibrated')")
        measured = zip(rows.setting, rows.target, rows.seed, strict=True)
        assert list(measured) == [
            (setting, job.target.name, job.target.seed)
            for setting, jobs in settings.items()
            for job in jobs
        ]


def test_seeds_of_one_row_get_their_spread():
    table = measure(
        [Row(SMOKE.seeded(seed), "bmi") for seed in range(3)] + [Row(SMOKE, "auxiliary")]
    )
    mean, spread = np.mean(table.fid[:3]), np.std(table.fid[:3], ddof=1)
    assert np.allclose(table.fid_sd[:3], spread) and pd.isna(table.fid_sd[3])
    assert over_seeds(table).fid.tolist() == pytest.approx([mean, table.fid[3]])
    assert readable(table).fid.tolist() == [f"{mean:.1f} ± {spread:.1f}", f"{table.fid[3]:.1f}"]


def test_figures_in_different_feature_spaces_never_share_a_column():
    ours = standard("table3").head(1)
    mixed = pd.concat([ours, ours.assign(features="evaluator", fid=1.0)], ignore_index=True)
    shown = readable(mixed, published(3).head(1)).filter(regex="^fid")
    assert (shown != "").to_numpy().tolist() == np.eye(3, dtype=bool).tolist()


@pytest.mark.parametrize("content", ["{}", "[1]", '{"format": 1, "note', '{"format": 2}'])
def test_a_foreign_provenance_stops_the_run_and_is_kept(content, tmp_path, capsys):
    (tmp_path / "provenance.json").write_text(content)
    assert cli.main(["reproduce", "--profile", "smoke", "--only", "2", "--out", str(tmp_path)]) == 1
    assert "provenance.json is damaged, or is not mi-lib's" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_provenance_keeps_other_notebooks_and_names_no_path(tmp_path):
    run = start("smoke", tmp_path / "out")
    for name in ("bmi", "gmi"):
        record(run, name, [SMOKE.target, SMOKE.job(name)])
    text = (run.folder / "provenance.json").read_text()
    jobs = json.loads(text)["notebooks"]["bmi"]["jobs"]
    attack = jobs[SMOKE.job("bmi").path.stem]
    assert jobs[attack["settings"]["target"]]["settings"]["architecture"] == "resnet18"
    assert attack["passes"] == 200 and str(tmp_path) not in text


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
        offline = [path for path in find_notebooks() if path.name[:2] not in ("15", "16")]
        jobs = [job for notebook in offline for job in plan(notebook, start("paper"))]
        return {kind(job): job for job in reversed(jobs)}


def one_step(config, folder):
    """The paper's networks and losses, on noise, for one step with a batch of 2."""
    if isinstance(config, Data):
        config = replace(config, count=2) if isinstance(config, Half) else config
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
    judges = type(job).__name__ in ("Score", "PretrainedFeatures") or "Membership" in kind(job)
    create, offline = timm.create_model, {"pretrained": False}
    monkeypatch.setattr(timm, "create_model", lambda *a, **k: create(*a, **k | offline))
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
