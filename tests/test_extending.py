"""docs/extending.md's examples, run as a researcher would."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.models import resnet18

from mi_lib import MiLibError
from mi_lib.datasets import load
from mi_lib.experiments import start
from mi_lib.experiments.jobs import Invert
from mi_lib.experiments.plan import definitions, plan
from mi_lib.experiments.tables import compare
from mi_lib.files import CHECKOUT, NOTEBOOKS

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (CHECKOUT / "docs/extending.md").read_text("utf-8"), re.DOTALL
)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Three classes of 40×32 photographs, with three test images each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MI_LIB_PROFILE", "smoke")
    photos = load("cifar10-2k", "test").only_classes(["cat", "frog", "ship"]).resized(40, 32)
    splits = {"train": photos.first_per_class(6), "test": photos.first_per_class(3, skip=6)}
    for split, images in splits.items():
        for row, (image, label) in enumerate(zip(images.images, images.labels, strict=True)):
            path = Path("my-images", split, images.class_names[label], f"{row}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    return start().studies["digits"]


def test_the_examples_run(folders):
    torch.save(resnet18(num_classes=3).state_dict(), "weights.pt")
    scope = {"__name__": "__main__"}
    for example in EXAMPLES:
        exec(example, scope)
    assert scope["table"].attack[0] == "sign-ascent" and scope["table"].passes[0] == 20 * 40
    own = scope["own_table"]
    assert scope["mine"].invert("deepinversion").images.shape == (12, 40, 32, 3)
    assert set(own.aux) == {"dead-leaves"} and own.n.tolist() == [12, 12, 9, 9]
    assert own.coverage.notna().tolist() == [True, True, False, False]
    assert set(scope["model_table"].target) == {"my ResNet"}


def test_a_folder_without_splits_is_never_its_own_test_set(folders):
    mine = folders.on_images("my-images/train")
    trained_on, held_out = (
        {image.tobytes() for image in data.load().images} for data in (mine.target.data, mine.test)
    )
    assert (len(trained_on), len(held_out)) == (15, 3) and not trained_on & held_out


def test_a_folder_with_a_sets_name_is_never_swapped_for_that_set(folders):
    Path("my-images").rename("cifar10-2k")
    assert len(folders.on_images(Path("cifar10-2k")).target.data.load()) == 18
    with pytest.raises(MiLibError, match="both a named set and a folder"):
        folders.on_images("cifar10-2k")


class Colours(nn.Module):
    """Outputs 1, 3 and 4 are for blue, green and red."""

    def __init__(self, gain=8.0):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(gain))

    def forward(self, x):
        red, green, blue = self.gain * x.mean(dim=(2, 3)).T
        return torch.stack([0 * red, blue, 0 * red, green, red], dim=1)


def test_chosen_outputs_stand_for_the_classes_in_order(folders):
    mine = folders.on_images("my-images", size=16)
    given = mine.on_model(Colours(), (3, 16, 16), outputs=[4, 3, 1])
    found = given.invert(given.attack("bmi", steps=30, learning_rate=0.3))
    assert np.array_equal(found.images.mean(axis=(1, 2)).argmax(axis=1), found.labels)
    photos = mine.test.load()
    reddest = photos.images.mean(axis=(1, 2)).argmax(axis=1)
    assert given.accuracy(given.target) == np.mean(reddest == photos.labels)
    assert replace(given, classes=(2,)).invert("bmi").labels.tolist() == [2] * 4
    with pytest.raises(MiLibError, match="3 classes, and the model 5 outputs"):
        mine.on_model(Colours(), (3, 16, 16))


def test_other_weights_are_another_job(folders):
    mine = folders.on_images("my-images", size=16)
    studies = [
        mine.on_model(Colours(gain), (3, 16, 16), outputs=[0, 1, 2]) for gain in (8.0, 8.0, 9.0)
    ]
    first, same, other = (study.job("bmi").path for study in studies)
    assert first == same != other


def test_two_variants_never_pass_for_seeds_of_one(folders):
    with pytest.raises(MiLibError, match="another `setting`"):
        compare(folders, ["bmi", folders.attack("bmi", steps=1)])


def test_an_attack_pasted_into_notebook_06_is_planned_and_joins_table_1(tmp_path):
    notebook = nbformat.read(NOTEBOOKS / "06_handwriting_tables.ipynb", 4)
    (cell,) = [cell for cell in notebook.cells if "attacks = [*ATTACKS]" in cell.source]
    cell.source = EXAMPLES[0] + cell.source.replace("[*ATTACKS]", "[*ATTACKS, SignAscent()]")
    nbformat.write(notebook, path := tmp_path / "06_mine.ipynb")
    run = start("smoke")
    assert "SignAscent" in [type(j.attack).__name__ for j in plan(path, run) if type(j) is Invert]
    assert "sign-ascent" in [row.heading["attack"] for row in definitions(path, run)["rows1"]]


def test_the_attack_can_be_saved_into_the_library_and_registered(tmp_path):
    package = shutil.copytree(CHECKOUT / "mi_lib", tmp_path / "mi_lib") / "inversion"
    (package / "sign_ascent.py").write_text(EXAMPLES[0], "utf-8")
    api = (package / "api.py").read_text("utf-8")
    listed = (
        "from mi_lib.inversion.sign_ascent import SignAscent\nATTACKS = {'sign-ascent': SignAscent,"
    )
    (package / "api.py").write_text(re.sub(r"(?m)^ATTACKS.*", listed, api), "utf-8")
    tests = [CHECKOUT / "tests" / name for name in ("test_attacks.py", "test_code_hash.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(
        [*command, "-k", "sign-ascent or released"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "8 passed" in done.stdout, done.stdout
