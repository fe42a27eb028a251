import copy
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save, save_file
from torch import nn

import mi_lib
from mi_lib import MiLibError, auditing
from mi_lib.auditing.advice import defence_rows
from mi_lib.auditing.base_weights import find_base
from mi_lib.auditing.record_verdict import RecordEvidence, decide_records
from mi_lib.cli import main
from mi_lib.datasets.tensors import to_tensor
from mi_lib.membership import Roc, pooled

SHAPE = (1, 14, 14)
FORMAT_1 = Path(__file__).with_name("summary_of_0.3.json")


def network():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(196, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 10)
    )


class FineTuned:
    """A base that learned other digits, and a model that went on from it to 200 members."""

    def __init__(self, bench):
        torch.manual_seed(1)  # so that no other `network()` begins where the base did
        self.members, self.others = bench.train.first_per_class(20), bench.test
        self.unseen = pooled(bench.train.first_per_class(100, skip=20), bench.test)[0]
        self.base = bench.fit(network(), bench.strangers, steps=5)
        self.model = self.descend(copy.deepcopy(self.base))

    def descend(self, model):
        images, labels = to_tensor(self.members.images), torch.tensor(self.members.labels)
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(150):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
        return model

    def audit(self, model=None, **options):
        defaults = {"train": self.members, "test": self.others, "base": self.base}
        return mi_lib.audit(
            model or self.model, SHAPE, 0.5, 0.5, only="records", **defaults | options
        )


@pytest.fixture(scope="module")
def tuned(bench):
    return FineTuned(bench)


@pytest.fixture(scope="module")
def exposed(tuned):
    return tuned.audit(show_records=True, arguments={"width": 96, "hub_token": "abc"})


def test_a_fine_tuned_model_leaks_its_records(exposed):
    records = exposed.summary["records"]
    assert (exposed.verdict, exposed.record_verdict) == (None, "record-leak")
    assert records["auc"]["low"] > records["loss_threshold_auc"]["high"]
    assert records["tpr_at_1pct_fpr"] and records["tpr_at_01pct_fpr"] is None  # under 1,000 others
    assert len(records["classes"]) == 10 and not records["sets_differ"]
    assert sorted(exposed.exposed.rows) == list(range(200))
    assert (np.diff(exposed.exposed.scores) <= 0).all()


def test_the_page_says_what_attackers_know_and_what_to_do(exposed):
    page = exposed._repr_html_()
    assert all(attack["knows"][:11] in page for attack in exposed.summary["records"]["attacks"])
    assert "DP-SGD" in page and "width=96" in page and "abc" not in json.dumps(exposed.summary)


def test_halves_of_unseen_images_seldom_leak(tuned):
    verdicts = []
    for seed in range(20):
        images = tuned.unseen.select(np.random.default_rng(seed).permutation(len(tuned.unseen)))
        train, test = images.first_per_class(10), images.first_per_class(10, skip=10)
        setup = auditing.prepare(tuned.model, SHAPE, 0.5, 0.5, train=train, test=test, seed=seed)
        verdicts.append(auditing.infer_membership(setup, base=tuned.base).verdict)
    assert verdicts.count("record-leak") <= 1


def test_another_camera_is_not_called_a_leak(tuned):
    train, test = (tuned.unseen.first_per_class(20, skip) for skip in (0, 20))
    report = tuned.audit(train=train, test=replace(test, images=test.images // 2))
    assert report.record_verdict == "inconclusive" and report.summary["records"]["sets_differ"]
    assert "training and test images differ" in repr(report)


@pytest.mark.parametrize(
    ("base", "count", "verdict", "words"),
    [
        ("given", 4000, "no-leak-found", "No attack"),
        ("none", 4000, "no-leak-found", "No attack"),
        ("unknown", 4000, "inconclusive", "--base none"),
        ("given", 100, "inconclusive", "too few images"),
    ],
)
def test_only_a_known_base_and_enough_images_clear_a_model(base, count, verdict, words):
    rng, is_member = np.random.default_rng(0), np.arange(count) % 2 == 0
    attack, blind = (Roc(rng.normal(size=count), is_member, np.zeros(count)) for _ in range(2))
    found, reason = decide_records(RecordEvidence(attack, [attack], blind, base, layers=1), [])
    assert found == verdict and words in reason


def test_a_base_file_is_checked_against_the_weights(tuned, tmp_path):
    save_file(tuned.base.state_dict(), tmp_path / "base.safetensors")
    torch.save(network().state_dict(), tmp_path / "other.pt")
    assert find_base(tuned.model, tmp_path / "base.safetensors").name == "base.safetensors"
    assert [find_base(tuned.model, s).origin for s in (None, "none")] == ["unknown", "none"]
    for source, message in [("other.pt", "not fine-tuned from"), ("lost.pt", "do not exist")]:
        with pytest.raises(MiLibError, match=message):
            find_base(tuned.model, str(tmp_path / source))


@pytest.fixture
def hub(tuned, tmp_path, monkeypatch):
    """A hub on loopback, with the true base and with another."""
    files = {"lab/base": save(tuned.base.state_dict()), "lab/other": save(network().state_dict())}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = files.get(self.path[1:].removesuffix("/resolve/main/model.safetensors"), b"")
            self.send_response(200 if body else 404)
            for name, value in [("Content-Length", len(body)), ("X-Repo-Commit", "0" * 40)]:
                self.send_header(name, str(value))
            self.send_header("ETag", str(hash(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield
        server.shutdown()


def test_a_base_comes_from_the_hub_by_name_or_by_the_models_config(tuned, hub, tmp_path):
    assert find_base(tuned.model, "lab/base").origin == "given"
    with pytest.raises(MiLibError, match="lab/lost is no file"):
        find_base(tuned.model, "lab/lost")

    model = copy.deepcopy(tuned.model)
    model.pretrained_cfg = {"hf_hub_id": "lab/other"}
    wrong = find_base(model)
    assert wrong.origin == "unknown" and "lab/other" in wrong.notes[0]
    (tmp_path / "README.md").write_text("---\nbase_model: lab/base\n---\n")
    assert find_base(model, saved=tmp_path / "model.safetensors").name == "lab/base"


def test_compare_shows_that_a_defence_helped(tuned, exposed, tmp_path, capsys):
    head_only = copy.deepcopy(tuned.base)
    head_only[:-1].requires_grad_(False)
    exposed.save(tmp_path / "old")
    tuned.audit(tuned.descend(head_only), out=tmp_path / "new")
    assert main(["compare", str(tmp_path / "old"), str(tmp_path / "new/summary.json")]) == 0
    said = capsys.readouterr().out
    assert "The record leak is clearly smaller." in said and "differ in" not in said


def test_compare_opens_an_audit_by_version_0_3(leak):
    comparison = auditing.compare(FORMAT_1, leak)
    old = json.loads(FORMAT_1.read_text("utf-8"))
    assert comparison.table.old["class verdict"] == old["verdict"] == "class-leak"
    loss_auc = old["records"]["loss_threshold_auc"]["value"]
    assert comparison.table.old["loss-threshold AUC"].startswith(f"{loss_auc:.3f}")
    assert "Audit that model again" in repr(comparison)


def test_a_summary_keeps_every_key_of_version_0_3(leak):
    def keys(value):
        return set(pd.json_normalize(value, max_level=2).columns)

    old = json.loads(FORMAT_1.read_text("utf-8"))
    assert keys(old | {"attack": 0}) <= keys(leak.summary | {"attack": 0})
    assert keys(old["classes"]) <= keys(leak.summary["classes"])


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "does not exist"), ('{"format": 1', "cut off"), ("[]", "not an audit's")],
)
def test_compare_names_a_bad_summary(tmp_path, content, message):
    if content:
        (tmp_path / "summary.json").write_text(content)
    with pytest.raises(MiLibError, match=message):
        auditing.compare(tmp_path, FORMAT_1)


def test_the_committed_table_supports_the_advice():
    found = {row["setting"]: row["tpr_at_1pct_fpr"] for row in defence_rows()}
    assert found["frozen backbone"] < found["none"] / 4
    assert min(found["1 epoch"], found["label smoothing 0.1"]) > found["none"] / 2
    assert all(rate < 0.03 for setting, rate in found.items() if setting.startswith("DP-SGD"))
