"""Is the model run as it was trained? If not, nothing that the audit measures can be trusted."""

from collections.abc import Mapping

import numpy as np

from mi_lib.auditing.answers import Answers, loss_auc
from mi_lib.auditing.preprocessing.calibration import Calibration
from mi_lib.auditing.probe import Probe, listed
from mi_lib.metrics import Estimate

TEST_LABELS, TEST_ACCURACY = "Wrong test labels", "Test accuracy near chance"
SWAPPED_AUC = 0.45


def run(
    answers: Mapping[str, Answers], calibration: Calibration
) -> tuple[list[Probe], list[Probe]]:
    """The checks that void an audit, and those that only warn."""
    if not answers:
        return [], []
    first = next(iter(answers.values()))
    checks = [
        near_chance(first.accuracy, first.chance),
        class_order(first),
        normalisation(calibration),
    ]
    if len(answers) == 1:
        return checks, []
    train, test = answers["train"], answers["test"]
    if checks[0].passed and checks[1].passed:  # else the test images would only repeat that fault
        checks += [labels_of_test(test), accuracy_on_test(train, test)]
    return checks, [swapped(train, test)]


def near_chance(accuracy: Estimate, chance: float) -> Probe:
    """The bar is well above chance, since an untrained network often beats that by luck."""
    needed = max(0.1, min(3 * chance, (1 + chance) / 2))
    passed = accuracy.low > needed
    detail = f"The model is right on {accuracy.value:.1%} of your images; chance is {chance:.1%}."
    advice = (
        f" That is near chance (not clearly above {needed:.0%}). Check that it has its trained "
        "weights, and then the class order, the input size and the normalisation or --transform."
    )
    return Probe("Accuracy near chance", passed, detail + ("" if passed else advice))


def class_order(answers: Answers) -> Probe:
    detail = "No class is taken for another output throughout."
    if misplaced := _misplaced(answers):
        detail = (
            f"The class order is probably wrong: the model sends class {listed(misplaced)}. "
            "Give the order that it was trained with in --class-names."
        )
    return Probe("Wrong class order", not misplaced, detail)


def labels_of_test(test: Answers) -> Probe:
    detail = "No class of the test images is taken for another output throughout."
    if misplaced := _misplaced(test):
        detail = (
            "The test images' labels are probably in another order than the training images': "
            f"the model sends class {listed(misplaced)}. Label both sets alike."
        )
    return Probe(TEST_LABELS, not misplaced, detail)


def _misplaced(answers: Answers) -> list[str]:
    """A class is misplaced if it has a better claim to another output than that output's own."""
    misplaced, rate = [], answers.rate
    for label in np.unique(answers.labels).tolist():
        usual = int(np.bincount(answers.predicted[answers.labels == label]).argmax())
        if rate(label, usual).low > max(0.5, rate(label, label).high, rate(usual, usual).high):
            misplaced.append(f"{answers.class_names[label]} to output {usual} (not {label})")
    return misplaced


def accuracy_on_test(train: Answers, test: Answers) -> Probe:
    accuracy = test.accuracy
    passed = accuracy.low > train.chance or accuracy.high >= train.accuracy.low
    detail = f"The model is right on {accuracy.value:.1%} of the test images."
    advice = (
        " That is no better than chance. Either it has only memorised its training images, or the "
        "test labels are wrong or in another order, and then so is the membership AUC."
    )
    return Probe(TEST_ACCURACY, passed, detail + ("" if passed else advice))


def swapped(train: Answers, test: Answers) -> Probe:
    auc = loss_auc(train, test)
    passed = auc is None or auc.high >= 0.5 or auc.value >= SWAPPED_AUC
    detail = "The model is not clearly surer of the test images than of the training images."
    if auc and not passed:
        detail = (
            "The model is surer of the test images than of the training images, so the two sets "
            f"are probably swapped. The other way round, the membership AUC is {1 - auc.value:.2f}."
        )
    return Probe("Swapped sets", passed, detail)


def normalisation(calibration: Calibration) -> Probe:
    better = calibration.better_normalisation
    detail = {
        "stated": "No other normalisation that was tried suits the model clearly better.",
        "transform": "The normalisation is that of your own code.",
        "found": f"Of those tried, {calibration.pipeline.normalisation} suit the model best.",
    }[calibration.normalisation_from]
    if better:
        detail = f"The normalisation is probably wrong, since {better}. Correct it or leave it out."
    return Probe("Wrong normalisation", not better, detail)
