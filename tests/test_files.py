import pytest

from mi_lib import MiLibError
from mi_lib.files import checked_folder


@pytest.mark.parametrize(
    ("folder", "name", "message"),
    [
        ("data.npy/out", "a", "no writable folder"),
        ("dangling", "a", "no writable folder"),
        (".", "data.npy", "data.npy, an input"),
        ("alias", "data.npy", "data.npy, an input"),
        (".", "sub", "sub, a folder"),
    ],
)
def test_a_folder_that_cannot_take_the_results_is_refused(tmp_path, folder, name, message):
    (tmp_path / "data.npy").touch()
    (tmp_path / "sub").mkdir()
    (tmp_path / "alias").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to(tmp_path / "gone")
    with pytest.raises(MiLibError, match=message):
        checked_folder(tmp_path / folder, [name], [None, "absent", tmp_path / "data.npy"])


def test_checking_a_new_folder_creates_nothing(tmp_path):
    assert checked_folder(str(tmp_path / "a" / "b"), ["c"]) == tmp_path / "a" / "b"
    assert not (tmp_path / "a").exists()
