"""An edit is never served an old result, and unedited code always finds its own."""

import importlib
import sys
from dataclasses import dataclass, replace

import pytest
import torch

from mi_lib.code_hash import code_hash
from mi_lib.experiments.profiles import SUITES
from mi_lib.inversion import BMI, Attack, Target, losses, make_attack, patch_diffusion
from mi_lib.models import classifiers, denoiser
from mi_lib.store import released_code
from mi_lib.user_code import load_object

STUDY = SUITES["smoke"].handwriting["digits"]
CELL = """
from dataclasses import dataclass
import functools, torch
from torch.nn.functional import relu as activation
from mi_lib.inversion import Attack

LEVEL, TABLE, MASK, log = 0.25, {"gain": 2}, torch.ones(3), []

class Helper:
    def shade(self, x): return x + 0.125

@functools.cache
def offset(default=0.5): return default

def scaled_by(factor): return lambda x: factor * x
shrink = scaled_by(0.75)

@dataclass(frozen=True, kw_only=True)
class Mine(Attack):
    @property
    def tone(self): return -1

    @torch.no_grad()
    def draw(self, scene, labels, rng):
        log.append(len(labels))
        level = sum(TABLE["gain"] * LEVEL * bit for bit in MASK) + offset() + self.tone
        image = torch.zeros(len(labels), *scene.target.input_shape)
        return shrink(activation(Helper().shade(image + level)))
"""


def run_cell(text):
    scope = {"__name__": "__main__"}
    exec(text, scope)
    return scope


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("image + level", "image - level"),
        ("0.25", "0.26"),
        ('"gain": 2', '"gain": 3'),
        ("ones(3)", "zeros(3)"),
        ("0.125", "0.126"),
        ("default=0.5", "default=0.6"),
        ("0.75", "0.76"),
        ("return -1", "return -2"),
        ("import relu", "import gelu"),
        ("torch.zeros(len", "torch.ones(len"),
    ],
)
def test_any_edit_in_a_notebook_is_another_job(old, new):
    before, after = (run_cell(text)["Mine"]() for text in (CELL, CELL.replace(old, new)))
    assert STUDY.job(before).path != STUDY.job(after).path


def test_a_rerun_cell_finds_its_result_and_an_edited_one_draws_anew():
    texts = CELL, f"# moved down\n{CELL}", CELL.replace("0.75", "0.0")
    cells = [run_cell(text) for text in texts]
    means = [STUDY.invert(cell["Mine"]()).images.mean() for cell in [cells[0], *cells]]
    assert [len(cell["log"]) for cell in cells] == [1, 0, 1]
    assert means == [235, 235, 235, 128]


def test_an_edit_to_a_file_or_to_what_it_imports_is_another_job(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def path(tone, level, late):
        (tmp_path / "my_levels.py").write_text(f"def level(): return {level}")
        (tmp_path / "my_late.py").write_text(f"LATE = {late}")
        (tmp_path / "mine.py").write_text(
            "import my_levels\nfrom mi_lib.inversion import Attack\n"
            "class Mine(Attack):\n"
            "    def draw(self, scene, labels, rng):\n"
            "        from my_late import LATE\n"
            f"        return {tone} + my_levels.level() + LATE\n"
        )
        for name in ("my_levels", "my_late"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return STUDY.job(make_attack(f"{tmp_path}/mine.py:Mine")).path

    paths = [path(0, 0, 0), path(1, 0, 0), path(0, 1, 0), path(0, 0, 1)]
    assert len(set(paths)) == 4 and path(0, 0, 0) == paths[0]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (patch_diffusion.PatchDiffusion, "draw", BMI.draw),
        (patch_diffusion, "DRAWINGS", patch_diffusion.PHOTOGRAPHS),
        (losses.Identity, "_losses", lambda *_: 0),
        (denoiser.Denoiser, "forward", lambda *_: 0),
        (Target, "observe", lambda *_: 0),
        (classifiers.Sum, "forward", lambda *_: 0),
    ],
)
def test_a_change_to_the_librarys_own_code_is_another_job(owner, name, value, monkeypatch):
    job = STUDY.scoring(STUDY.job("patch-diffusion"))
    before = job.path
    monkeypatch.setattr(owner, name, value)
    assert job.path != before


def test_an_edit_to_one_attack_keeps_the_classifiers_and_the_other_attacks(monkeypatch):
    before = STUDY.target.path, STUDY.job("gmi").path
    monkeypatch.setattr(BMI, "draw", lambda *_: 0)
    assert (STUDY.target.path, STUDY.job("gmi").path) == before


def test_a_function_given_as_a_setting_counts_by_its_code():
    @dataclass(frozen=True, kw_only=True)
    class Mine(Attack):
        squash: object = torch.tanh
        draw = BMI.draw

    squashes = torch.tanh, torch.sin, lambda x: x, lambda x: -x
    assert len({STUDY.job(replace(Mine(), squash=squash)).path for squash in squashes}) == 4


def test_the_released_code_is_this_code():
    changed = [k for k, v in released_code().items() if code_hash(load_object(k, "class")) != v]
    assert not changed, "Stored results would be computed again: see scripts/release_code.py."
