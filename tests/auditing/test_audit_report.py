import base64
import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mi_lib.auditing
from mi_lib.cli import main

NAMES = ["<script>alert(1)", 'a" onerror="x', "café $x$ {{ 7 * 7 }}", *(f"d {k}" for k in range(7))]
NAMES.sort()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def tiles(self):
        """Every picture on the page, as bytes. Anything but an inline PNG fails to decode."""
        found = set()
        for _, attributes in self.tags:
            if "src" in attributes:
                png = base64.b64decode(attributes["src"].removeprefix("data:image/png;base64,"))
                strip = np.asarray(Image.open(io.BytesIO(png)))
                found |= {strip[:, x : x + 14].tobytes() for x in range(0, strip.shape[1], 15)}
        return found


@pytest.fixture
def command(bench, tmp_path, monkeypatch):
    """A user's folder: a model file, a checkpoint, and class folders with awkward names."""
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(
        "from torch import nn\n"
        "def make(classes):\n"
        "    body = nn.Conv2d(1, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()\n"
        "    return nn.Sequential(*body, nn.Linear(288, classes))\n"
    )
    torch.save({"model": bench.model.state_dict()}, "<b>.pt")
    for split, images in [("train", bench.train), ("test", bench.test)]:
        images = images.first_per_class(8)
        for row, (image, label) in enumerate(zip(images.images, images.labels, strict=True)):
            path = Path("secret ward", split, NAMES[label], f"patient {row}.PNG")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(path)
    bench.aux.save("aux.npz")
    words = "audit --model net.py:make --model-arg classes=10 --weights <b>.pt --out out"
    words += " --input-shape 1,14,14 --mean 0.5 --std 0.5 --aux aux.npz --attack bmi"
    words += " --attack-arg steps=3 --per-class 4 --evaluator-steps 4"
    return [*words.split(), "--train", "secret ward", "--test", "secret ward"]


def private_tiles(bench):
    return {image.tobytes() for images in (bench.train, bench.test) for image in images.images}


def test_the_command_writes_a_report_with_nothing_private_in_it(command, bench, tmp_path):
    assert main(command) == 0
    files = sorted(path.name for path in Path("out").iterdir())
    assert files == ["reconstructions.npz", "report.html", "summary.json"]
    html, text = (Path("out", name).read_text("utf-8") for name in files[1:])
    summary, page = json.loads(text, parse_constant=pytest.fail), Page(html)
    assert summary["format"] == 1 and summary["accuracy"]["train"]["value"] > 0.9
    for secret in ("secret ward", "patient ", str(tmp_path)):
        assert secret not in html + text
    with np.load("out/reconstructions.npz") as arrays:
        assert arrays.files == ["images", "labels"] and arrays["images"].shape == (40, 14, 14, 1)
        assert {image.tobytes() for image in arrays["images"]} <= page.tiles()
    assert not page.tiles() & private_tiles(bench) and not (tmp_path / "cache").exists()

    assert all(name in page.text for name in [*NAMES, "<b>.pt", "proves no privacy"])
    assert all(step in page.text for step in summary["rule"])
    assert not any(tag in ("script", "link") or "onerror" in given for tag, given in page.tags)


def test_the_nearest_training_images_appear_only_on_request(bench):
    planted = bench.train.first_per_class(4)
    dimmed = replace(planted, images=(planted.images * 0.9).astype(np.uint8))
    report = bench.audit(dimmed, per_class=4, evaluator_steps=1, show_nearest=True)
    page = Page(report._repr_html_())
    assert page.tiles() & private_tiles(bench) == {image.tobytes() for image in planted.images}
    assert "holds private training images" in page.text


def test_the_inline_page_styles_only_itself(leak):
    html = leak._repr_html_()
    (css,) = re.findall(r"<style>(.*)</style>", html, re.DOTALL)
    selectors = [part for rule in re.findall(r"([^{}]+)\{", css) for part in rule.split(",")]
    assert selectors and all(part.strip().startswith(".mi-audit") for part in selectors)
    assert not {"html", "body"} & {tag for tag, _ in Page(html).tags}


def test_a_failed_save_leaves_the_old_report_whole(leak, tmp_path):
    leak.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    broken = replace(leak, summary=leak.summary | {"reason": "new", "seconds": float("nan")})
    with pytest.raises(ValueError, match="JSON"):
        broken.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("classes", "records", "status"),
    [
        ("no-leak-found", "no-leak-found", 0),
        ("class-leak", "inconclusive", 3),
        ("inconclusive", "record-leak", 3),
        ("no-leak-found", "record-leak", 3),
        ("inconclusive", "no-leak-found", 4),
        ("no-leak-found", None, 4),  # records that could not be tested are no pass
    ],
)
def test_fail_on_leak_sets_the_exit_status(command, leak, monkeypatch, classes, records, status):
    records = records and leak.summary["records"] | {"verdict": records}
    report = replace(leak, summary=leak.summary | {"verdict": classes, "records": records})
    monkeypatch.setattr(mi_lib.auditing, "audit", lambda *_, **__: report)
    assert main([*command, "--fail-on-leak"]) == status
    assert main(command) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--weights cut.pt", "cut.pt is cut off"),
        ("--model-arg classes=9", "4.weight has shape (10, 288)"),
        ("--input-shape 3,14,14", "input_shape (3, 14, 14)"),
        ("--input-shape 14,14", "C, H, W"),
        ("--mean 0.1,0.2", "mean must be"),
        ("--train empty", "holds no pictures"),
        ("--aux broken", "cut.png"),
        ("--class-names names.txt", "10 different class names"),
        ("--classes 3", "at least two classes"),
        ("--classes 3,12", "from 0 to 9"),
        ("--std 0", "std must be one positive"),
        ("--kind scans", "photographs, drawings"),
        ("--transform net.py:missing", "net.py:missing"),
        ("--per-class 3", "per_class"),
        ("--attack-arg step=3", "Unknown patch-diffusion setting 'step'"),
        ("--out net.py/report", "no writable folder"),
        ("--out . --aux reconstructions.npz", "would replace"),
    ],
)
def test_bad_input_gives_one_line_before_any_training(command, capsys, tmp_path, options, message):
    Path("cut.pt").write_bytes(Path("<b>.pt").read_bytes()[:2000])
    Path("names.txt").write_text("a\nb\n")
    Path("reconstructions.npz").touch()
    Path("empty").mkdir()
    Path("broken").mkdir()
    Path("broken/cut.png").write_bytes(b"\x89PNG")
    assert main([*command, "--attack", "patch-diffusion", *options.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("out").exists() and not (tmp_path / "cache").exists()


def without(command, *options):
    drop = {command.index(option) + offset for option in options for offset in (0, 1)}
    return [word for index, word in enumerate(command) if index not in drop]


def test_a_users_own_loading_transform_and_attack_need_no_other_option(command, capsys):
    Path("mine.py").write_text(
        "import torch, net\n"
        "from torchvision import transforms as T\n"
        "from mi_lib.inversion import BMI\n"
        "class Mine(BMI): name = 'mine'\n"
        "def steps(): return T.Compose([T.Grayscale(), T.ToTensor(), T.Normalize(0.5, 0.5)])\n"
        "def loaded(classes):\n"
        "    model = net.make(classes)\n"
        "    model.load_state_dict(torch.load('<b>.pt')['model'])\n"
        "    return model\n"
    )
    bare = without(command, "--weights", "--mean", "--std")
    assert main(bare) == 1 and "random weights" in capsys.readouterr().err
    own = "--model mine.py:loaded --transform mine.py:steps --attack mine.py:Mine"
    assert main([*bare, *own.split()]) == 0
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["attack"]["name"] == "mine" and summary["accuracy"]["train"]["value"] > 0.9
    said = "your transform; mean 0.5 and std 0.5 (from your own code)"
    assert said in capsys.readouterr().out and said in Path("out/report.html").read_text("utf-8")
    assert "others" in summary["records"] and "lifelike" in summary["classes"][0]["scores"]


def test_a_dry_run_gives_the_device_and_the_time_and_writes_nothing(command, capsys, tmp_path):
    assert main([*command, "--attack", "patch-diffusion", "--dry-run"]) == 0
    said = "".join(capsys.readouterr())
    assert all(words in said for words in ("Running on cpu", "It will take about", "the prior"))
    assert not Path("out").exists() and not (tmp_path / "cache").exists()


def test_a_killed_audit_resumes_from_its_own_folder(command, monkeypatch, tmp_path):
    def killed(*_, **__):
        raise KeyboardInterrupt

    assert main([*command, "--out", "whole"]) == 0
    with monkeypatch.context() as patch:
        patch.setattr("mi_lib.auditing.api.conclude", killed)
        assert main(command) == 130
    assert not Path("out/report.html").exists() and not (tmp_path / "cache").exists()
    monkeypatch.setattr("mi_lib.auditing.records.Case", killed)
    monkeypatch.setattr("mi_lib.auditing.attempt.Result", killed)
    assert main(command) == 0 and len(list(Path("out").iterdir())) == 3
    whole, resumed = (json.loads(Path(f, "summary.json").read_text()) for f in ("whole", "out"))
    assert whole | {"seconds": 0} == resumed | {"seconds": 0}


def test_exposed_records_are_named_in_their_private_file_alone(command, bench):
    only = [*command, "--only", "records"]
    assert main([*only, "--show-records"]) == 0
    private = Path("out/PRIVATE_records.html")
    page = Page(private.read_text("utf-8"))
    assert "patient 0.PNG" in page.text and "PRIVATE" in page.text.upper()
    assert not any(tag == "script" or "onerror" in given for tag, given in page.tags)
    assert page.tiles() <= private_tiles(bench) and private.stat().st_mode & 0o077 == 0
    assert all(
        "patient " not in Path("out", f).read_text() for f in ("report.html", "summary.json")
    )
    assert main(only) == 0 and not private.exists()  # none is left beside a newer report


def test_help_does_without_torch():
    code = (
        "import sys, mi_lib.cli\n"
        "try: mi_lib.cli.main(['audit', '--help'])\n"
        "finally: assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--fail-on-leak" in done.stdout
