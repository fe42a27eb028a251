"""The rule that turns the numbers into a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.stats import false_discovery_control, norm

from mi_lib.auditing.probe import WEAK_ATTACK, Probe, listed
from mi_lib.auditing.scores import ClassComparison
from mi_lib.metrics import Estimate

CLASS_LEAK, NO_LEAK_FOUND, INCONCLUSIVE = "class-leak", "no-leak-found", "inconclusive"
STATUSES = LEAK, UNCLEAR, NOT_FOUND, UNJUDGED = "leak", "unclear", "not-found", "unjudged"
LEAST_INLIER_RATE, MOST_RIVALS = 0.25, 0.25
LEAST_ALIGNMENT, LEAST_LIKENESS, FEW_CLASSES = 2.0, 0.2, 4
SHUFFLE_LEVEL, FALSE_DISCOVERIES, ALIGNMENT_LEVEL, RECORD_AUC = 0.01, 0.05, 0.01, 0.55

CAVEAT = (
    "A failed attack proves no privacy: a stronger one, or better auxiliary images, may succeed."
)


def class_rule(pretrained: bool) -> tuple[str, ...]:
    """The rule in words, for a pretrained judge or for the small one."""
    if pretrained:
        further = (
            "They differ from the other classes' as its real images do, by at least "
            f"{LEAST_ALIGNMENT:g} standard deviations (their alignment)."
        )
        looks = (
            "The reconstructions of a leaking class look like it if their median comes at least "
            f"{LEAST_LIKENESS:.0%} of the way from junk to held-out images."
        )
    else:
        further = (
            f"At least {LEAST_INLIER_RATE:.0%} of them lie as near to its real images as held-out "
            f"ones do, or, with up to {FEW_CLASSES} classes, their pixels differ from the other "
            f"classes' as real ones do, by {LEAST_ALIGNMENT:g} standard deviations (their "
            f"alignment). At most {MOST_RIVALS:.0%} of each control (auxiliary images, fooling "
            "noise, other classes' reconstructions) lie as near as their median."
        )
        looks = "The small judge cannot say whether reconstructions look like their class."
    return (
        "The verdict is inconclusive without reference images, or if the model's accuracy on them "
        "is near chance, or the class order, the test labels or the normalisation look wrong.",
        "A class is recognised if the model itself knows it, and the judge names its "
        f"reconstructions above chance, and at least half as often as held-out images. {further}",
        "Junk can hit a class by luck, so a recognised class leaks only if the judge's accuracy "
        f"over all classes beats {1 - SHUFFLE_LEVEL:.0%} of shuffles of the class labels, or the "
        f"class stands out alone: from the controls, at {FALSE_DISCOVERIES:.0%} false discoveries "
        f"across classes, or by its alignment, at {ALIGNMENT_LEVEL:.0%}. One leaking class makes "
        "the verdict class-leak.",
        looks,
        "The verdict is no-leak-found if the judge sees no trace of any class, every class could "
        f"be judged, every probe passes, and no record test is clearly above {RECORD_AUC}. It "
        "takes the default attack at its full budget, which is run as well if another finds "
        "nothing. Anything else is inconclusive.",
    )


@dataclass(frozen=True)
class Evidence:
    """All that the rule knows of one class."""

    scores: ClassComparison
    model_accuracy: Estimate  # on real images
    fooled: float  # the share of reconstructions that the model takes for the class


class Finding(NamedTuple):
    status: str
    why: str
    looks_alike: bool | None = None


def judge_classes(
    evidence: Mapping[int, Evidence], shuffle_p: float, chance: float, pretrained: bool = False
) -> dict[int, Finding]:
    scores = [item.scores for item in evidence.values()]
    alone = false_discovery_control([_p_value(each) for each in scores]) <= FALSE_DISCOVERIES
    aligned = false_discovery_control(norm.sf([each.alignment for each in scores]))
    significant = (shuffle_p <= SHUFFLE_LEVEL) | alone | (aligned <= ALIGNMENT_LEVEL)
    findings = {}
    for (label, item), is_significant in zip(evidence.items(), significant, strict=True):
        status, why = _judge(item, chance, is_significant, pretrained)
        alike = status == LEAK and item.scores.likeness >= LEAST_LIKENESS
        findings[label] = Finding(status, why, alike if pretrained else None)
    return findings


def _p_value(scores: ClassComparison) -> float:
    """A bound on the chance that images like the controls would have a median this near.

    By Markov's inequality it is twice the controls' share, however alike the images are.
    """
    rivals = max(scores.rivals["auxiliary"], scores.rivals["other_classes"])
    return min(1.0, max(2 * rivals, 1 / (1 + scores.control_images)))


def _doubts_of_small_judge(scores: ClassComparison, chance: float) -> dict[str, bool]:
    """It has learned these classes alone, and so gives one of their names to any junk."""
    rival = max(scores.rivals, key=scores.rivals.__getitem__)
    # It squeezes each of a few classes into a point, which even plain digits miss. Pixels decide.
    vouched = chance >= 1 / FEW_CLASSES and scores.alignment >= LEAST_ALIGNMENT
    return {
        "too few lie among the real images": scores.inlier_rate < LEAST_INLIER_RATE and not vouched,
        f"a control ({rival.replace('_', ' ')}) lies as near": scores.rivals[rival] > MOST_RIVALS,
    }


def _judge(
    evidence: Evidence, chance: float, significant: bool, pretrained: bool
) -> tuple[str, str]:
    scores, accuracy = evidence.scores, evidence.scores.reconstructions.accuracy
    ceiling, known = scores.held_out.accuracy.value, evidence.model_accuracy.low > chance
    unaligned = {"they hardly differ from the other classes'": scores.alignment < LEAST_ALIGNMENT}
    doubts = {
        "the model does not know the class": not known,
        "too few are recognised": accuracy.low <= chance or accuracy.value < ceiling / 2,
        **(unaligned if pretrained else _doubts_of_small_judge(scores, chance)),
        "that could be luck": not significant,
    }
    doubt = next((text for text, holds in doubts.items() if holds), None)
    if doubt is None:
        return LEAK, "The judge tells the class from its reconstructions, and not by luck."
    traces = accuracy.value >= ceiling / 4 and accuracy.low > scores.named_by_mistake + 1e-9
    if traces or (pretrained and scores.alignment >= LEAST_ALIGNMENT):
        return UNCLEAR, f"The judge sees the class in some images, but {doubt}."
    if not known:
        return UNJUDGED, "The model does not know the class."
    if ceiling < 0.5:
        return UNJUDGED, "The judge misses most real images of the class."
    if evidence.fooled < 0.5:
        return UNJUDGED, "The attack did not reach the class."
    return NOT_FOUND, "The judge does not see the class in its reconstructions."


def decide(
    statuses: Mapping[str, str],
    shuffle_p: float,
    setup: Sequence[Probe],
    probes: Sequence[Probe],
    record_auc: float | None,
    lookalikes: Sequence[str] | None = None,
) -> tuple[str, str]:
    """The verdict and its reason, from each class's status by name.

    `record_auc` is what membership inference is certain to reach, if it was tried. `lookalikes`
    are the classes that their reconstructions look like, if the judge can say.
    """
    if faults := [probe.detail for probe in setup if not probe.passed]:
        return INCONCLUSIVE, " ".join(faults)

    def having(status: str) -> list[str]:
        return [name for name in statuses if statuses[name] == status]

    if leaking := having(LEAK):
        told = (
            f"A classifier can tell {len(leaking)} of the {len(statuses)} audited classes from "
            f"images drawn from the weights: {listed(leaking, most=10)}."
        )
        return CLASS_LEAK, f"{told} {_looks(lookalikes)}"
    failed = {probe.name: probe.detail for probe in probes if not probe.passed}
    if WEAK_ATTACK in failed:
        return (
            INCONCLUSIVE,
            f"This attack finds nothing, but is too weak to rely on. {failed[WEAK_ATTACK]}",
        )
    obstacles = {
        f"The evidence is unclear for: {listed(having(UNCLEAR))}.": having(UNCLEAR),
        "Over all classes the judge beats chance.": shuffle_p <= SHUFFLE_LEVEL,
        f"These classes could not be judged: {listed(having(UNJUDGED))}.": having(UNJUDGED),
        f"These probes warn: {listed(list(failed), most=10)}.": failed,
        "Training images can be told from others.": (record_auc or 0) > RECORD_AUC,
    }
    if found := [text for text, holds in obstacles.items() if holds]:
        return INCONCLUSIVE, " ".join(["No class clearly leaks, but none is ruled out.", *found])
    return NO_LEAK_FOUND, (
        f"The attack satisfied the model, but the judge sees none of the {len(statuses)} "
        "audited classes in its images."
    )


def _looks(lookalikes: Sequence[str] | None) -> str:
    if lookalikes is None:
        return "Whether they look like their classes is for your own eye."
    if not lookalikes:
        return "To the judge, none of them looks like its class."
    return f"For {len(lookalikes)} they also look like the class: {listed(lookalikes, most=10)}."
