import os
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from mi_lib import cli
from mi_lib.experiments import reproduce, start
from mi_lib.experiments.published import published
from mi_lib.files import NOTEBOOKS


def test_the_default_profile_comes_from_the_environment(monkeypatch):
    assert start().profile.name == "quick"
    monkeypatch.setenv("MI_LIB_PROFILE", "smoke")
    assert (start().folder.name, start("paper").folder.name) == ("smoke", "paper")


def test_a_saved_table_names_its_profile_and_seed(tmp_path):
    start("smoke", tmp_path, 3).table(pd.DataFrame({"n": [5], "x": [0.5]}).set_index("n"), "t")
    assert (tmp_path / "t.csv").read_text() == "n,x,profile,seed\n5,0.5,smoke,3\n"


def test_the_published_tables_are_possible_only_with_two_columns_exchanged():
    def impossible(as_printed):
        rows = pd.concat([published(table, as_printed) for table in (1, 3)])
        return int((rows.precision > 3 * rows.density + 2e-4).sum())

    assert (impossible(as_printed=True), impossible(as_printed=False)) == (3, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "sede", "1"], "Unknown parameter 'sede'"),
        (["-p", "seed", "one"], "seed must be a whole number"),
        (["--profile", "fast"], "Unknown profile 'fast'"),
        (["--profile", "smoke", "-p", "profile", "quick"], "given twice"),
        (["--workers", "0"], "workers must be a whole number"),
        (["--only", "01", "77"], "Unknown notebook '77'"),
        (["--out", str(NOTEBOOKS.parent)], "overwrite the source notebooks"),
        (["--out", __file__], "is a file"),
    ],
)
def test_reproduce_refuses_before_it_starts(arguments, message, capsys, tmp_path):
    assert cli.main(["reproduce", *arguments]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_reproduce_leaves_copies_and_reports_a_failure_in_one_line(tmp_path, monkeypatch, capsys):
    sources = tmp_path / "sources"
    sources.mkdir()
    good = Path(shutil.copy(NOTEBOOKS / "01_datasets.ipynb", sources))
    bad = nbformat.read(good, 4)
    parameters = [cell for cell in bad.cells if "parameters" in cell.metadata.get("tags", [])]
    failing = nbformat.v4.new_code_cell("from mi_lib.datasets import load\nload('seri95')")
    bad.cells = [*parameters, failing]
    nbformat.write(bad, sources / "02_bad.ipynb")
    before = good.read_bytes()
    monkeypatch.setattr(reproduce, "NOTEBOOKS", sources)
    monkeypatch.chdir(tmp_path)

    assert cli.main(["reproduce", "--profile", "smoke", "-p", "seed", "4", "--out", "my out"]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("mi-lib: 02_bad stopped: seri95 is")
    assert good.read_bytes() == before and (tmp_path / "my out/figure4.png").exists()
    assert "profile smoke, seed 4" in (tmp_path / "my out/notebooks" / good.name).read_text()


@pytest.mark.parametrize("path", reproduce.find_notebooks(), ids=lambda path: path.stem)
def test_committed_notebooks_are_executed_small_and_clean(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert code[0].metadata.tags == ["parameters"]
    assert code[0].source.splitlines() == ['profile = ""', 'out = ""', "seed = 0"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    text = path.read_text()
    assert path.stat().st_size < 1_000_000 and "profile quick" in text
    for debris in (f"{NOTEBOOKS.parent}{os.sep}", '"stderr"', "start_time", "it/s]"):
        assert debris not in text
