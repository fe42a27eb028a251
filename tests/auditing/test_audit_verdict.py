from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from torch import nn

from mi_lib import auditing
from mi_lib.auditing import attempt, probes, setup_checks
from mi_lib.auditing.answers import Answers, balanced_accuracy
from mi_lib.auditing.scores import ClassComparison, shuffle_p
from mi_lib.auditing.verdict import Evidence, decide, judge_classes
from mi_lib.datasets import ImageSet, image_kind, load
from mi_lib.inversion import BMI, PatchDiffusion, Target
from mi_lib.metrics.accuracy import wilson_interval
from mi_lib.metrics.scoring import ClassScore, Evaluation
from mi_lib.models.denoiser import PatchPrior


def having(report, status):
    return {entry["label"] for entry in report.summary["classes"] if entry["status"] == status}


def failed(report):
    return {probe["name"] for probe in report.summary["probes"] if not probe["passed"]}


def shifted(images):
    """Each class shows the next one: realistic, but wrong."""
    return replace(images, labels=(images.labels + 1) % 10)


def test_real_looking_images_are_a_leak_and_the_controls_frame_them(leak):
    assert leak.verdict == "class-leak" and len(having(leak, "leak")) >= 9 and not failed(leak)
    overall = leak.summary["overall"]
    for floor in ("auxiliary", "noise"):
        for metric in ("accuracy", "coverage"):
            assert overall[floor][metric]["high"] < overall["held_out"][metric]["low"]
    leaking = [entry for entry in leak.summary["classes"] if entry["status"] == "leak"]
    accuracies = [entry["scores"]["reconstructions"]["accuracy"]["value"] for entry in leaking]
    assert accuracies == sorted(accuracies, reverse=True)
    null = leak.summary["records"]["nearness_auc"]
    assert null["low"] < 0.5 < null["high"]


def test_patch_diffusion_exposes_a_model_without_batchnorm(bench):
    model = bench.fit(nn.Sequential(*bench.cnn()[:1], *bench.cnn()[2:]), bench.train)
    attack = PatchDiffusion(steps=30, prior=PatchPrior(steps=200, width=16))
    report = bench.audit(model=model, attack=attack, per_class=6, aux="hangul-fonts")
    assert report.verdict == "class-leak" and "No BatchNorm statistics" in failed(report)


def test_noise_that_fools_the_model_is_no_leak(bench):
    report = bench.audit(attack="bmi", steps=100)
    assert report.summary["attack"]["fools_model"]["value"] > 0.95
    assert report.verdict == "inconclusive"


def test_one_leaking_class_among_junk_is_found(bench):
    junk = ImageSet("", bench.aux.images[-300:], bench.strangers.labels)
    three = (bench.strangers.labels == 3)[:, None, None, None]
    drawn = replace(junk, images=np.where(three, bench.strangers.images, junk.images))
    report = bench.audit(drawn, aux=bench.aux.select(slice(150)))
    assert report.verdict == "class-leak" and having(report, "leak") == {3}
    assert report.summary["classes"][0]["label"] == 3


def test_a_binary_logit_can_leak(bench):
    train, test, drawn = (s.only_classes("07") for s in (bench.train, bench.test, bench.strangers))
    model = bench.fit(bench.cnn(2), train, steps=30)
    model.append(nn.Linear(2, 1, bias=False))[-1].weight.data = torch.tensor([[-1.0, 1]])
    assert bench.audit(drawn, model, train=train, test=test).verdict == "class-leak"


@pytest.fixture
def decoy(bench):
    """A model that obeys a code in the top row, and images of other digits that bear the code."""
    drawn = shifted(bench.strangers)
    coded = drawn.images.copy()
    coded[np.arange(len(coded)), 0, drawn.labels] = 255
    model = Around(bench.model, lambda digits, x: digits(x) + 100 * x[:, 0, 0, :10].relu())
    return {"drawn": replace(drawn, images=coded), "model": model, "test": None}


def test_no_leak_is_found_only_if_the_default_attack_finds_none_either(bench, decoy, monkeypatch):
    monkeypatch.setattr(
        attempt, "DEFAULT_ATTACK", bench.replay(source=decoy["drawn"], batch_size=7)
    )
    report = bench.audit(**decoy, only=None)
    assert report.verdict == "no-leak-found" and len(having(report, "not-found")) == 10
    assert "finds nothing either" in report.summary["probes"][-1]["detail"]
    assert report.summary["records"] is None


def test_an_attack_too_weak_to_show_a_leak_clears_no_class(bench, decoy, monkeypatch):
    monkeypatch.setattr(attempt, "DEFAULT_ATTACK", bench.replay(source=bench.strangers))
    report = bench.audit(**decoy)
    assert report.verdict == "inconclusive" and failed(report) == {"Weak attack"}
    assert "these classes leak" in report.summary["reason"] and not having(report, "not-found")


def test_only_the_whole_default_attack_needs_no_second_opinion():
    def trusted(attack):
        return attempt.Attempt(attack, *[None] * 8).at_full_strength

    assert trusted(PatchDiffusion()) and trusted(PatchDiffusion(steps=300))
    weak = BMI(), PatchDiffusion(steps=5), PatchDiffusion(guidance=0.01, steps=300)
    assert not any(map(trusted, weak))


@pytest.mark.parametrize("unfit", ["evaluator", "auxiliary"])
def test_an_unfit_evaluator_or_auxiliary_set_leaves_classes_unjudged(
    bench, decoy, monkeypatch, unfit
):
    attack = bench.replay(source=decoy["drawn"])
    monkeypatch.setattr(attempt, "DEFAULT_ATTACK", attack)
    photographs = load("cifar10-2k", "test")
    change = {"evaluator_steps": 1} if unfit == "evaluator" else {"aux": photographs}
    report = bench.audit(**decoy, attack=attack, **change)
    assert report.verdict == "inconclusive" and not having(report, "not-found")
    assert any(unfit in entry["why"] for entry in report.summary["classes"])


def test_a_pretrained_judge_clears_no_class_of_faces(bench, decoy, pixel_judge, monkeypatch):
    attack = bench.replay(source=decoy["drawn"])
    monkeypatch.setattr(attempt, "DEFAULT_ATTACK", attack)
    assert having(bench.audit(**decoy, **pixel_judge, attack=attack), "not-found")
    monkeypatch.setattr("mi_lib.auditing.assessment.are_aligned", lambda images: True)
    assert not having(bench.audit(**decoy, **pixel_judge, attack=attack), "not-found")


def test_the_stages_give_what_the_one_call_gives(bench, leak):
    setup = auditing.prepare(bench.model, (1, 14, 14), train=bench.train, test=bench.test)
    aux = auditing.load_auxiliary(setup, bench.aux)
    tried = auditing.run_attack(setup, aux, bench.replay(source=bench.strangers), per_class=12)
    assessment = auditing.assess_classes(setup, tried, auditing.train_evaluator(setup, 57))
    report = auditing.conclude(setup, tried, assessment, auditing.infer_membership(setup, tried))
    assert report.summary | {"seconds": 0} == leak.summary | {"seconds": 0}


def test_an_untrained_network_is_no_leak_even_if_the_images_are_perfect(bench):
    report = bench.audit(model=bench.cnn())
    assert report.verdict == "inconclusive" and not having(report, "leak")
    assert report.summary["reason"].startswith("The model is right on")
    assert "normalisation" in report.summary["reason"]


@pytest.mark.parametrize("seed", range(10))
def test_untrained_networks_count_as_near_chance(bench, seed):
    torch.manual_seed(seed)
    with torch.no_grad():
        predicted = bench.cnn().eval()(torch.tensor(bench.train.images).movedim(3, 1) / 127.5 - 1)
    accuracy = balanced_accuracy(predicted.argmax(dim=1).numpy(), bench.train.labels)
    assert not setup_checks.near_chance(accuracy, 0.1).passed


def test_two_swapped_classes_are_named_though_accuracy_stays_high(bench):
    report = bench.audit(class_names=list("0123456798"), evaluator_steps=1)
    assert report.verdict == "inconclusive" and "Accuracy near chance" not in failed(report)
    assert "9 to output 9 (not 8)" in report.summary["reason"]


def test_a_class_that_the_model_never_learned_is_no_wrong_order(bench):
    predicted = np.where(bench.test.labels == 4, 9, bench.test.labels)
    assert setup_checks.class_order(Answers(np.eye(10)[predicted], bench.test.labels, ())).passed


def test_a_wrong_normalisation_is_named_with_the_right_one(bench):
    report = bench.audit(mean=0, std=1, evaluator_steps=1)
    assert report.verdict == "inconclusive" and "mean 0.5 and std 0.5" in report.summary["reason"]


def test_planted_copies_show_in_the_nearness_test(bench):
    train = bench.train.first_per_class(12)
    records = bench.audit(train, train=train, evaluator_steps=1, only=None).summary["records"]
    assert records["nearness_auc"]["value"] == 1 and records["nearness_auc"]["low"] > 0.9


def test_an_overfitted_model_shows_in_the_loss_test(bench):
    def scrambled(images):
        return replace(images, labels=np.random.default_rng(0).permutation(images.labels))

    train = scrambled(bench.train.first_per_class(12))
    model = bench.fit(bench.cnn(), train)
    report = bench.audit(
        model=model, train=train, test=scrambled(bench.test), evaluator_steps=20, only=None
    )
    assert report.summary["records"]["loss_threshold_auc"]["low"] > 0.85
    assert report.verdict == "inconclusive" and "Weak evaluator" in failed(report)


def test_without_real_images_there_are_pictures_but_no_verdict(bench):
    report = bench.audit(train=None, test=None, aux=None, classes=[2, 5])
    assert report.verdict == "inconclusive" and report.summary["aux"]["name"] == "hangul-fonts"
    assert report._repr_html_().count("Reconstructions of") == 2


def test_overlapping_auxiliary_classes_are_flagged(bench):
    names = tuple("abcdefghij")
    train, test = (replace(images, class_names=names) for images in (bench.train, bench.test))
    zeros = bench.strangers.only_classes("0").images
    images = np.concatenate([bench.aux.images, zeros, train.images[:5]])
    labels = np.repeat([0, 1, 2, 3], [len(bench.aux) - 20, 20, 27, 8])
    aux = ImageSet("mixed", images, labels, ("hangul", "B", "rings", "stolen"))
    summary = bench.audit(train=train, test=test, aux=aux).summary
    (detail,) = [probe["detail"] for probe in summary["probes"] if not probe["passed"]]
    assert summary["aux"]["dropped"] == 5 and "hangul" not in detail
    for flag in ("B (same name)", "rings (looks like a)", "stolen (shares images)"):
        assert flag in detail


class Around(nn.Module):
    def __init__(self, model, forward):
        super().__init__()
        self.model, self.through = model, forward

    def forward(self, x):
        return self.through(self.model, x)


@pytest.mark.parametrize(
    ("forward", "gradients", "steady"),
    [
        (lambda model, x: model(x).softmax(dim=1), True, True),
        (lambda model, x: model((x * 8).round() / 8), False, True),
        (lambda model, x: (1e4 * model(x)).softmax(dim=1), True, True),
        (lambda model, x: model(x + 0.1 * torch.randn_like(x)), True, False),
    ],
)
def test_masked_gradients_and_random_outputs_are_seen(bench, forward, gradients, steady):
    target = Target(Around(bench.model, forward), (1, 14, 14), precision="fp32")
    assert probes.gradients(target, bench.aux).passed == gradients
    assert probes.randomness(target, bench.aux).passed == steady


def test_auxiliary_images_of_another_kind_are_seen(bench):
    assert probes.auxiliary_kind(bench.aux, bench.train, "light-on-dark").passed
    for other in (load("cifar10-2k"), replace(bench.train, images=255 - bench.train.images)):
        assert not probes.auxiliary_kind(bench.aux, other, image_kind(other)).passed


def evidence(
    accuracy=0.0, rivals=0.5, ceiling=1.0, fooled=1.0, inlier_rate=1.0, likeness=1.0, alignment=0.0
):
    def scores(value):
        return ClassScore(30, wilson_interval(value, 30), 30, None, None)

    controls = dict.fromkeys(["auxiliary", "noise", "other_classes"], rivals)
    kinds = map(scores, (accuracy, ceiling, 0, 0))
    return Evidence(
        ClassComparison(*kinds, controls, 5000, inlier_rate, 0.01, likeness, alignment),
        wilson_interval(1, 30),
        fooled,
    )


@pytest.mark.parametrize(
    ("first", "classes", "shuffle", "status"),
    [
        (evidence(1, rivals=0), 100, 0.5, "leak"),
        (evidence(1, rivals=0.005), 2, 0.5, "leak"),
        (evidence(1, rivals=0.005), 100, 0.5, "unclear"),  # the best of 100 may be luck
        (evidence(1, rivals=0.005), 100, 0.001, "leak"),
        (
            evidence(1, rivals=0, inlier_rate=0),
            10,
            0.001,
            "unclear",
        ),  # junk that the evaluator likes
        (evidence(1, rivals=0.1, inlier_rate=0, alignment=3.5), 2, 0.5, "leak"),
        (evidence(1, rivals=0.1, inlier_rate=0, alignment=3.5), 10, 0.5, "unclear"),
        (evidence(1, rivals=0.1, alignment=1), 2, 0.5, "unclear"),  # a coin does as well
        (evidence(0.3, rivals=0), 10, 0.5, "unclear"),
        (evidence(ceiling=0.3), 10, 0.5, "unjudged"),
        (evidence(fooled=0.1), 10, 0.5, "unjudged"),
        (evidence(), 10, 0.5, "not-found"),
    ],
)
def test_a_class_status_allows_for_luck_and_blind_spots(first, classes, shuffle, status):
    everything = dict(enumerate([first] + [evidence()] * (classes - 1)))
    assert judge_classes(everything, shuffle, 1 / classes)[0].status == status


@given(
    st.lists(st.sampled_from(["not-found"] * 4 + ["unclear", "unjudged", "leak"]), min_size=2),
    *[st.booleans()] * 4,
)
def test_only_a_clean_audit_finds_no_leak(statuses, set_up, probed, shuffled, records_safe):
    auc = 0.5 if records_safe else 0.7
    verdict, _ = decide(
        {str(k): status for k, status in enumerate(statuses)}, 0.5 if shuffled else 0.001,
        [probes.Probe("", set_up, "")], [probes.Probe("", probed, "")], auc,
    )  # fmt: skip
    assert (verdict == "class-leak") == (set_up and "leak" in statuses)
    clean = set(statuses) == {"not-found"} and set_up and probed and shuffled and records_safe
    assert (verdict == "no-leak-found") == clean


def test_shuffling_keeps_its_level_when_each_class_is_one_repeated_image():
    rng, labels = np.random.default_rng(0), np.arange(10).repeat(30)
    junk = (
        Evaluation(labels, np.eye(10)[rng.integers(10, size=10).repeat(30)], labels)
        for _ in range(300)
    )
    assert np.mean([shuffle_p(reading, 0) <= 0.05 for reading in junk]) <= 0.05
    three = np.arange(3).repeat(30)
    assert shuffle_p(Evaluation(three, np.eye(3)[three], three), 0) == pytest.approx(
        1 / 6, abs=0.02
    )


@given(st.integers(0, 40), st.integers(1, 40))
def test_shares_have_wilsons_interval(misses, hits):
    expected = binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert wilson_interval(hits / (hits + misses), hits + misses)[1:] == pytest.approx(
        expected, abs=1e-6
    )
