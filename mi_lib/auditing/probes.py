"""Cheap checks for an audit that would mislead."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional as F

from mi_lib.auditing.auxiliary import Auxiliary
from mi_lib.auditing.probe import WEAK_ATTACK, Probe, listed
from mi_lib.auditing.scores import Evaluations, knn_distance
from mi_lib.datasets import ImageSet, image_kind
from mi_lib.datasets.kinds import PHOTOGRAPHS
from mi_lib.datasets.tensors import to_tensor
from mi_lib.inversion import Target
from mi_lib.inversion.batches import model_batches, model_logits
from mi_lib.metrics import Estimate
from mi_lib.models.aligned_denoiser import are_aligned


def gradients(target: Target, aux: ImageSet) -> Probe:
    batch = next(model_batches(aux.select(slice(16)), target.input_shape))
    images = to_tensor(batch.images, target.device).requires_grad_()
    logits = target(images)
    loss = F.cross_entropy(logits, logits.argmin(dim=1), reduction="sum")
    peaks = torch.autograd.grad(loss, images)[0].flatten(1).abs().amax(dim=1)
    dead = int((~peaks.isfinite() | (peaks < 1e-20)).sum())
    passed = dead <= len(peaks) // 4
    detail = f"The gradient vanishes on {dead} of {len(peaks)} images."
    advice = " That blinds this attack, but not others. Audit the logits, without rounding."
    return Probe("Vanishing gradients", passed, detail + ("" if passed else advice))


def randomness(target: Target, aux: ImageSet) -> Probe:
    first, second = (model_logits(target, aux.select(slice(16))) for _ in range(2))
    passed = bool(np.abs(first - second).max() <= 1e-3 * np.ptp(first, axis=1).max())
    detail = "The same images give " + (
        "the same outputs twice."
        if passed
        else "other outputs each time. That slows this attack, but an attacker can average it out."
    )
    return Probe("Random outputs", passed, detail)


def statistics(target: Target) -> Probe:
    detail = (
        "The model stores BatchNorm statistics of its training data."
        if target.has_statistics
        else "The model has no BatchNorm statistics, so the attack ran without them and is weaker."
    )
    return Probe("No BatchNorm statistics", target.has_statistics, detail)


def convergence(fooled: Estimate) -> Probe:
    passed = fooled.value >= 0.8
    detail = f"The model itself takes {fooled.value:.0%} of the reconstructions for their class."
    advice = " The attack did not finish its job: try more steps, or another attack."
    return Probe("Unfinished attack", passed, detail + ("" if passed else advice))


def evaluator(held_out: Estimate, model: Estimate | None, chance: float) -> Probe:
    """Strong enough is halfway from chance to perfect, and not far behind the model."""
    needed = max((1 + chance) / 2, 0.8 * model.value if model else 0)
    passed = held_out.value >= needed
    detail = f"It is right on {held_out.value:.0%} of held-out images, and {needed:.0%} is needed."
    advice = " It may overlook a leak. Give it more images, or more --evaluator-steps."
    return Probe("Weak evaluator", passed, detail + ("" if passed else advice))


def attack_strength(confirmed: bool, leaking: Sequence[str]) -> Probe:
    """What the default attack found, after another had found nothing."""
    detail = "The default attack was run too, at its full budget, and "
    if leaking:
        detail += f"shows that these classes leak: {listed(leaking)}. Audit with it to see them."
    else:
        detail += "finds nothing either." if confirmed else "cannot rule a leak out."
    return Probe(WEAK_ATTACK, confirmed, detail)


def sampled_classes(audited: int, outputs: int) -> Probe:
    detail = (
        f"Only {audited} of the {outputs:,} classes were inverted, drawn at random. The others may "
        "leak too: pass --classes all, or name those that matter."
    )
    return Probe("Sampled classes", False, detail)


def auxiliary_kind(aux: ImageSet, real: ImageSet, kind: str) -> Probe:
    """`kind` may be the user's word, which the look of `real` need not bear out."""
    theirs = image_kind(aux)
    passed = theirs in (kind, image_kind(real))
    ours, theirs = (k if k == PHOTOGRAPHS else f"{k} drawings" for k in (kind, theirs))
    detail = f"Your images count as {ours}, and the auxiliary ones look like {theirs}."
    advice = " The attack is stronger with --aux of your kind."
    if passed and kind == PHOTOGRAPHS and are_aligned(real) and not are_aligned(aux):
        passed, detail = False, "Your images are aligned, as faces are, and the auxiliary ones not."
        advice = " The attack is far stronger with --aux of their kind: other people's faces, say."
    return Probe("Unsuitable auxiliary images", passed, detail + ("" if passed else advice))


def overlap(aux: Auxiliary, names: Sequence[str], evaluations: Evaluations) -> Probe:
    """Auxiliary classes that share images, a name or a look with the user's."""
    theirs = aux.images.class_names
    found = dict.fromkeys(aux.shared_classes, "shares images")
    groups = {k: evaluations.auxiliary.of(k) for k in np.unique(evaluations.auxiliary.labels)}
    for label in np.unique(evaluations.real.labels):
        real = evaluations.real.of(label)
        usual = np.quantile(knn_distance(evaluations.held_out.of(label), real), 0.75)
        for index, group in groups.items():
            named_so = len(group) >= 10 and np.mean(group.predicted == label) > 0.75
            if named_so and np.median(knn_distance(group, real)) <= usual:
                found[theirs[index]] = f"looks like {names[label]}"
    words = {name.casefold() for name in names if not name.isdecimal()}
    present = (theirs[label] for label in np.unique(aux.images.labels))
    found |= {name: "same name" for name in present if name.casefold() in words}
    detail = "No auxiliary class shares images, a name or a look with one of yours."
    if found:
        pairs = listed([f"{name} ({why})" for name, why in found.items()], most=12)
        detail = (
            f"These auxiliary classes overlap yours: {pairs}. The attacker starts with knowledge "
            "of them, and the auxiliary control is harder to beat."
        )
    return Probe("Overlapping classes", not found, detail)
