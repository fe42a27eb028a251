"""Is the model run as it was trained? If not, nothing that the audit measures can be trusted."""

import numpy as np
import torch

from mi_lib.auditing.judges import balanced_accuracy, model_batches
from mi_lib.auditing.probes import Probe, listed
from mi_lib.datasets import ImageSet
from mi_lib.datasets.tensors import to_tensor
from mi_lib.inversion import Target
from mi_lib.inversion.target import PerChannel
from mi_lib.metrics import Estimate
from mi_lib.metrics.accuracy import share

USUAL_NORMALISATIONS: list[tuple[PerChannel, PerChannel]] = [
    (0, 1),
    (0.5, 0.5),
    (0, 1 / 255),
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]


def near_chance(accuracy: Estimate, chance: float) -> Probe:
    """The bar is well above chance, since an untrained network often beats that by luck."""
    needed = max(0.1, min(3 * chance, (1 + chance) / 2))
    passed = accuracy.low > needed
    detail = f"The model is right on {accuracy.value:.1%} of your images; chance is {chance:.1%}."
    advice = (
        f" That is near chance (not clearly above {needed:.0%}), so the normalisation (mean and "
        "std) or the class order is probably wrong. If not, check the input size and the weights."
    )
    return Probe("Accuracy near chance", passed, detail + ("" if passed else advice))


def class_order(predicted: np.ndarray, images: ImageSet) -> Probe:
    """A class is misplaced if it has a better claim to another output than that output's own."""
    names, misplaced = images.class_names, []
    answers = {label: predicted[images.labels == label] for label in np.unique(images.labels)}

    def rate(label: int, output: int) -> Estimate:
        if label not in answers:
            return Estimate(0, 0, 0)
        return share(float(np.mean(answers[label] == output)), len(answers[label]))

    for label, given in answers.items():
        usual = int(np.bincount(given).argmax())
        if rate(label, usual).low > max(0.5, rate(label, label).high, rate(usual, usual).high):
            misplaced.append(f"{names[label]} to output {usual} (not {label})")
    detail = "No class is taken for another output throughout."
    if misplaced:
        detail = (
            f"The class order is probably wrong: the model sends class {listed(misplaced)}. "
            "Give the order that it was trained with in --class-names."
        )
    return Probe("Wrong class order", not misplaced, detail)


@torch.no_grad()
def normalisation(target: Target, images: ImageSet, mean: PerChannel, std: PerChannel) -> Probe:
    """Does the model do clearly better with one of the usual normalisations, or the data's own?"""
    images = images.select(np.random.default_rng(0).permutation(len(images))[:300])
    batches = [batch.images for batch in model_batches(images, target.input_shape)]
    pixels = np.concatenate([batch[:, ::2, ::2] for batch in batches]) / np.float32(255)
    own = pixels.mean(axis=(0, 1, 2), dtype=float), pixels.std(axis=(0, 1, 2), dtype=float) + 1e-6
    usual = [pair for pair in USUAL_NORMALISATIONS if np.size(pair[0]) <= target.input_shape[0]]

    def accuracy(pair: tuple[PerChannel, PerChannel]) -> Estimate:
        given_mean, given_std, other_mean, other_std = (
            torch.tensor(np.reshape(values, (-1, 1, 1)), dtype=torch.float32, device=target.device)
            for values in (mean, std, *pair)
        )
        predicted = []
        for batch in batches:
            wanted = ((to_tensor(batch, target.device) + 1) / 2 - other_mean) / other_std
            predicted.append(target(2 * (wanted * given_std + given_mean) - 1).argmax(dim=1).cpu())
        return balanced_accuracy(torch.cat(predicted).numpy(), images.labels)

    given = accuracy((mean, std))
    tried = [(accuracy(pair), pair) for pair in [(own[0].tolist(), own[1].tolist()), *usual]]
    best, pair = max(tried, key=lambda trial: trial[0].value)
    passed = best.low <= given.high or best.value < given.value + 0.03
    detail = "None of the usual normalisations suits the model clearly better."
    if not passed:
        better_mean, better_std = (",".join(f"{v:.3g}" for v in np.ravel(part)) for part in pair)
        detail = (
            f"The normalisation is probably wrong: with mean {better_mean} and std {better_std} "
            f"the model's accuracy rises from {given.value:.0%} to {best.value:.0%}."
        )
    return Probe("Wrong normalisation", passed, detail)
