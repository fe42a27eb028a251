import dataclasses
import os
import py_compile

from mi_lib.user_code import load_object


def test_an_edited_file_runs_as_it_now_reads(tmp_path):
    file = tmp_path / "mine.py"
    for value in (1, 2):
        file.write_text(f"value = {value}")
        os.utime(file, (1e9, 1e9))
        assert load_object(f"{file}:value", "attack") == value
        py_compile.compile(file)


def test_a_file_may_define_dataclasses(tmp_path):
    file = tmp_path / "mine.v2.py"
    file.write_text(
        "from __future__ import annotations\nfrom dataclasses import dataclass\n"
        "@dataclass\nclass Mine:\n    steps: int = 3\n"
    )
    assert dataclasses.asdict(load_object(f"{file}:Mine", "attack")()) == {"steps": 3}
