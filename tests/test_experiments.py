import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from mi_lib import cli
from mi_lib.experiments import reproduce, start
from mi_lib.experiments.published import published
from mi_lib.files import NOTEBOOKS, STANDARD_RESULTS


def test_the_default_profile_comes_from_the_environment(monkeypatch):
    assert start().profile.name == "quick"
    monkeypatch.setenv("MI_LIB_PROFILE", "smoke")
    assert (start().folder.name, start("paper").folder.name) == ("smoke", "paper")


def test_the_committed_results_are_replaced_only_by_name(monkeypatch):
    monkeypatch.delenv("MI_LIB_RESULTS")
    assert start("standard").folder == STANDARD_RESULTS.with_name("standard-rerun")
    assert start("standard", STANDARD_RESULTS).folder == STANDARD_RESULTS


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_a_bad_device_is_named(name, monkeypatch, capsys):
    monkeypatch.setenv("MI_LIB_DEVICE", name)
    assert cli.main(["reproduce", "--profile", "smoke", "--only", "2"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"MI_LIB_DEVICE is {name!r}" in line


def test_ctrl_c_ends_a_run_in_one_line(tmp_path):
    begun, wait = tmp_path / "begun", "import time; open(out + '/begun', 'w'); time.sleep(200)"
    cells = [nbformat.v4.new_code_cell(text) for text in ("out = ''; profile = ''; seed = 0", wait)]
    cells[0].metadata.tags = ["parameters"]
    metadata = nbformat.read(NOTEBOOKS / "01_datasets.ipynb", 4).metadata
    for name in ("01_slow.ipynb", "02_next.ipynb"):
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / name)
    code = (
        "import sys, pathlib, signal\n"
        "from mi_lib import cli; from mi_lib.experiments import reproduce\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "reproduce.NOTEBOOKS = pathlib.Path(sys.argv[1])\n"
        "sys.exit(cli.main(['reproduce', '--out', sys.argv[1]]))"
    )
    command = [sys.executable, "-c", code, tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not begun.exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=100)[1]
    assert process.returncode == 130 and "Traceback" not in said and "02_next" not in said
    assert said.splitlines()[-1] == "mi-lib: interrupted"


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
        (["--out", __file__], "no writable folder"),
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
