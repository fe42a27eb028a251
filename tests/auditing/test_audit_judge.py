from dataclasses import replace

import numpy as np
import pytest
from torch import nn

from mi_lib import MiLibError
from mi_lib.auditing import judges
from mi_lib.auditing.request import Request
from mi_lib.auditing.scores import Evaluations, alignment
from mi_lib.datasets import ImageSet
from mi_lib.metrics.scoring import Evaluation


def test_telling_a_class_and_looking_like_it_are_two_findings(bench, pixel_judge):
    good = bench.audit(**pixel_judge)
    assert good.verdict == "class-leak" and "they also look like the class" in repr(good)
    assert sum(each["looks_alike"] for each in good.summary["classes"]) >= 8

    # A faint trace of each digit, under a pattern that all the images share.
    pattern = np.random.default_rng(0).integers(0, 2, (14, 14, 1)) * 230
    faint = replace(bench.strangers, images=(bench.strangers.images // 12 + pattern).astype("u1"))
    smears = bench.audit(faint, **pixel_judge)
    assert smears.verdict == "class-leak" and "none of them looks like" in repr(smears)
    assert "looks like the class<" not in smears._repr_html_()


def test_images_of_the_wrong_classes_are_no_leak_to_a_pretrained_judge(bench, pixel_judge):
    wrong = replace(bench.strangers, labels=(bench.strangers.labels + 1) % 10)
    assert bench.audit(wrong, **pixel_judge).verdict == "inconclusive"


def test_offline_the_small_judge_stands_in_and_claims_no_likeness(bench):
    report = bench.audit(kind="photographs")
    assert report.verdict == "class-leak" and judges.OFFLINE in report.summary["notes"]
    assert report.summary["evaluator"]["architecture"].startswith("vgg11")
    assert {each["looks_alike"] for each in report.summary["classes"]} == {None}
    with pytest.raises(MiLibError, match="--judge takes"):
        bench.audit(judge="dinov2")


def test_alignment_is_a_z_score_when_reconstructions_are_unrelated():
    rng, labels = np.random.default_rng(0), np.arange(2).repeat(100)
    scales, sets = np.geomspace(1, 0.05, 60), [Evaluation(labels, np.eye(2)[labels], labels)] * 5

    def images(means):
        return (means[labels] + rng.normal(size=(200, 60))) * scales

    def z(related):
        means, others = rng.normal(size=(2, 2, 60))
        return alignment(Evaluations(*sets, images(means), images(means if related else others)), 0)

    null = [z(related=False) for _ in range(300)]
    assert abs(np.mean(null)) < 0.2 and 0.8 < np.std(null) < 1.2 and z(related=True) > 3


def test_hundreds_of_classes_are_sampled_unless_all_are_asked_for():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 300))
    images = ImageSet("", np.zeros((300, 8, 8, 1), np.uint8), np.arange(300))
    sampled, whole = (Request(model, (1, 8, 8), train=images, classes=c) for c in (None, "all"))
    assert sampled.sampled and len(sampled.classes) == 40 and max(sampled.classes) > 100
    assert not whole.sampled and whole.classes == list(range(300))
