"""The rule that turns the numbers into a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.stats import false_discovery_control

from mi_lib.auditing.probe import WEAK_ATTACK, Probe, listed
from mi_lib.auditing.scores import ClassComparison
from mi_lib.metrics import Estimate

CLASS_LEAK, NO_LEAK_FOUND, INCONCLUSIVE = "class-leak", "no-leak-found", "inconclusive"
STATUSES = LEAK, UNCLEAR, NOT_FOUND, UNJUDGED = "leak", "unclear", "not-found", "unjudged"
LEAST_INLIER_RATE, MOST_RIVALS = 0.25, 0.25
SHUFFLE_LEVEL, FALSE_DISCOVERIES, RECORD_AUC = 0.01, 0.05, 0.55

CAVEAT = (
    "A failed attack proves no privacy: a stronger one, or better auxiliary images, may succeed."
)
RULE = (
    "The verdict is inconclusive without reference images, or if the model's accuracy on them is "
    "near chance, or the class order, the test labels or the normalisation look wrong.",
    "A class is recognised if the model itself knows it, and its reconstructions pass three tests. "
    "The evaluator names them above chance, and at least half as often as held-out real images. "
    f"At least {LEAST_INLIER_RATE:.0%} of them lie as near to the class's real images as held-out "
    f"ones do. At most {MOST_RIVALS:.0%} of each control (auxiliary images, fooling noise, other "
    "classes' reconstructions) lie as near as their median.",
    "Junk can hit a class by luck, so a recognised class leaks only if the evaluator's accuracy "
    f"over all classes beats {1 - SHUFFLE_LEVEL:.0%} of shuffles of the class labels, or if so few "
    f"controls lie as near that the class stands out alone, at a false discovery rate of "
    f"{FALSE_DISCOVERIES:.0%} across classes. One leaking class makes the verdict class-leak.",
    "The verdict is no-leak-found if the evaluator sees no trace of any class, every class could "
    f"be judged, every probe passes, and neither record test is clearly above {RECORD_AUC}. "
    "It takes the default attack at its full budget, which is run as well if another finds "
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


def judge_classes(
    evidence: Mapping[int, Evidence], shuffle_p: float, chance: float
) -> dict[int, Finding]:
    alone = false_discovery_control([_p_value(item.scores) for item in evidence.values()])
    return {
        label: _judge(
            item, chance, significant=shuffle_p <= SHUFFLE_LEVEL or q <= FALSE_DISCOVERIES
        )
        for (label, item), q in zip(evidence.items(), alone, strict=True)
    }


def _p_value(scores: ClassComparison) -> float:
    """A bound on the chance that images like the controls would have a median this near.

    By Markov's inequality it is twice the controls' share, however alike the images are.
    """
    rivals = max(scores.rivals["auxiliary"], scores.rivals["other_classes"])
    return min(1.0, max(2 * rivals, 1 / (1 + scores.control_images)))


def _judge(evidence: Evidence, chance: float, significant: bool) -> Finding:
    scores, accuracy = evidence.scores, evidence.scores.reconstructions.accuracy
    ceiling, known = scores.held_out.accuracy.value, evidence.model_accuracy.low > chance
    rival = max(scores.rivals, key=scores.rivals.__getitem__)
    doubts = {
        "the model does not know the class": not known,
        "too few are recognised": accuracy.low <= chance or accuracy.value < ceiling / 2,
        "too few lie among the real images": scores.inlier_rate < LEAST_INLIER_RATE,
        f"a control ({rival.replace('_', ' ')}) lies as near": scores.rivals[rival] > MOST_RIVALS,
        "that could be luck": not significant,
    }
    doubt = next((text for text, holds in doubts.items() if holds), None)
    if doubt is None:
        return Finding(LEAK, "Recognised, and nearer to the real images than the controls.")
    if accuracy.value >= ceiling / 4 and accuracy.low > scores.named_by_mistake + 1e-9:
        return Finding(UNCLEAR, f"The evaluator sees the class in some images, but {doubt}.")
    if not known:
        return Finding(UNJUDGED, "The model does not know the class.")
    if ceiling < 0.5:
        return Finding(UNJUDGED, "The evaluator misses most real images of the class.")
    if evidence.fooled < 0.5:
        return Finding(UNJUDGED, "The attack did not reach the class.")
    return Finding(NOT_FOUND, "The evaluator does not see the class in its reconstructions.")


def decide(
    statuses: Mapping[str, str],
    shuffle_p: float,
    setup: Sequence[Probe],
    probes: Sequence[Probe],
    record_auc: float | None,
) -> tuple[str, str]:
    """The verdict and its reason, from each class's status by name.

    `record_auc` is what membership inference is certain to reach, if it was tried.
    """
    if faults := [probe.detail for probe in setup if not probe.passed]:
        return INCONCLUSIVE, " ".join(faults)

    def having(status: str) -> list[str]:
        return [name for name in statuses if statuses[name] == status]

    if leaking := having(LEAK):
        return CLASS_LEAK, (
            f"The weights give away what {len(leaking)} of the {len(statuses)} audited classes "
            f"look like: {listed(leaking, most=10)}."
        )
    failed = {probe.name: probe.detail for probe in probes if not probe.passed}
    if WEAK_ATTACK in failed:
        return (
            INCONCLUSIVE,
            f"This attack finds nothing, but is too weak to rely on. {failed[WEAK_ATTACK]}",
        )
    obstacles = {
        f"The evidence is unclear for: {listed(having(UNCLEAR))}.": having(UNCLEAR),
        "Over all classes the evaluator beats chance.": shuffle_p <= SHUFFLE_LEVEL,
        f"These classes could not be judged: {listed(having(UNJUDGED))}.": having(UNJUDGED),
        f"These probes warn: {listed(list(failed), most=10)}.": failed,
        "Training images can be told from others.": (record_auc or 0) > RECORD_AUC,
    }
    if found := [text for text, holds in obstacles.items() if holds]:
        return INCONCLUSIVE, " ".join(["No class clearly leaks, but none is ruled out.", *found])
    return NO_LEAK_FOUND, (
        f"The attack satisfied the model, but the evaluator sees none of the {len(statuses)} "
        "audited classes in its images."
    )
