import io
from dataclasses import replace

import pytest

from mi_lib import cli
from mi_lib.experiments import estimate, start
from mi_lib.experiments.plan import data_in, plan
from mi_lib.experiments.profiles import SUITES
from mi_lib.experiments.reproduce import find_notebooks
from mi_lib.inversion import Target, timing
from mi_lib.models.denoiser import TrainDenoiser
from mi_lib.models.gan import TrainDCGAN
from mi_lib.stopwatch import Stopwatch

SMOKE = SUITES["smoke"].handwriting["digits"]


def test_a_dry_run_lists_jobs_and_missing_data_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(estimate, "_image", lambda job, whole=False: 1.0)
    monkeypatch.setattr(estimate, "_attack", lambda *what: 1.0)
    for prior in (TrainDCGAN, TrainDenoiser):
        monkeypatch.setattr(prior, "compute", lambda job, checkpoint: None)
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


def test_the_stopwatch_projects_nested_loops_whose_steps_grow():
    spent = []
    stopwatch = Stopwatch(clock=lambda: sum(spent))
    for _ in stopwatch.strides(10, 2, "groups"):
        spent.append(0.1)
        for step in stopwatch.steps(600, "steps"):
            spent.append(step * 1e-5)
    assert len(spent) == 5
    assert stopwatch.projected_seconds == pytest.approx(5 * (0.1 + 599 * 300e-5), rel=0.01)


@pytest.mark.parametrize("name", ["gmi", "vmi", "patch-mi", "patch-diffusion"])
def test_an_attack_is_priced_by_its_own_steps(name, monkeypatch, tmp_path):
    """On a clock that counts the target's passes, the estimate is the passes of the whole run."""
    passes, observe = [], Target.observe_parts

    def counted(self, images, *rest):
        passes.append(len(images) * 1e-6)
        return observe(self, images, *rest)

    monkeypatch.setattr(Target, "observe_parts", counted)
    monkeypatch.setattr(timing, "Stopwatch", lambda: Stopwatch(clock=lambda: sum(passes)))
    job = replace(SMOKE.job(name), attack=SMOKE.attack(name, steps=500))
    assert estimate.estimate_seconds(job) * 1e6 == pytest.approx(estimate.planned_passes(job))
    assert sum(passes) * 1e6 < estimate.planned_passes(job) / 100 and not list(tmp_path.iterdir())


def test_a_stand_in_for_seri95_is_asked_for_by_name_and_named_in_the_results():
    run, usual = start("paper+hangul-fonts"), start("paper")
    names = {data.name for data in data_in(*plan(find_notebooks(["06"])[0], run))}
    assert "hangul-fonts" in names and "seri95" not in names
    assert run.studies["digits"].attacks == usual.studies["digits"].attacks
    assert run.folder.name == run.parameters["profile"] == "paper+hangul-fonts"
    assert repr(run) == "profile paper+hangul-fonts, seed 0"
