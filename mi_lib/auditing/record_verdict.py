"""The rule that turns membership scores into the record verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mi_lib.auditing.base_weights import NONE, UNKNOWN
from mi_lib.auditing.probe import Probe
from mi_lib.auditing.setup_checks import TEST_ACCURACY
from mi_lib.auditing.verdict import INCONCLUSIVE, NO_LEAK_FOUND
from mi_lib.metrics.roc import Roc

RECORD_LEAK = "record-leak"
# Chances of a false alarm, over all attacks. Out-of-fold scores lean on each other, which makes
# the true chances a few times larger.
LEAK_LEVEL, HINT_LEVEL, BLIND_LEVEL = 0.003, 0.02, 0.005
MOST_AUC, MOST_TPR = 0.6, 0.05  # that the intervals of a clean result may still allow

UNTESTED = (
    "Not tested. That needs training images, and test images of the same classes, labelled alike, "
    "that the model never saw."
)
RECORD_RULE = (
    "The headline figures are the calibrated attack's, whichever attack did best. It weighs its "
    "evidence out of fold, so no image is scored by a fit that has seen it.",
    "The verdict is record-leak if an attack beats guessing, by its AUC or by the members among "
    f"its highest scores, at a level of {LEAK_LEVEL:.1%} over all attacks and tests.",
    "If the blind control beats guessing too, the two sets differ, and the verdict is "
    "inconclusive, unless an attack clearly gains over twice as much AUC as the control does.",
    "The verdict is no-leak-found if the base is known or stated to be none, the model's set-up "
    f"passes its probes, no attack beats guessing at {HINT_LEVEL:.0%}, and the intervals rule out "
    f"an AUC of {MOST_AUC} and {MOST_TPR:.0%} of members found at 1% false positives. Anything "
    "else is inconclusive.",
)


@dataclass(frozen=True)
class RecordEvidence:
    headline: Roc
    attacks: Sequence[Roc]  # the headline among them
    blind: Roc
    base: str  # its origin
    layers: int  # that the weight attack could read

    @cached_property
    def sets_differ(self) -> bool:
        return self.blind.beats_guessing(BLIND_LEVEL)

    def beats_guessing(self, level: float) -> bool:
        return any(roc.beats_guessing(level / len(self.attacks)) for roc in self.attacks)


def decide_records(evidence: RecordEvidence, probes: Sequence[Probe]) -> tuple[str, str]:
    """The verdict and its reason. A poor set-up hides a leak, but only bad labels can fake one."""
    faults = {probe.name: probe.detail for probe in probes if not probe.passed}
    auc, tpr = evidence.headline.auc, evidence.headline.tpr_at(0.01)
    figures = f"AUC {auc.value:.2f}, where 0.5 is guessing"
    if tpr:
        figures = (
            f"an attacker who wrongly accuses 1% of other images finds {tpr.value:.0%} of the "
            f"training images ({figures})"
        )
    differ = (
        "The training and test images differ: they can be told apart without the model (AUC "
        f"{evidence.blind.auc.value:.2f}). Split one set at random, and audit again."
    )
    if TEST_ACCURACY not in faults and evidence.beats_guessing(LEAK_LEVEL):
        reason = f"Single training images can be shown to be in the model: {figures}."
        if not evidence.sets_differ:
            weak = " With its base the attack would find more." * (evidence.base == UNKNOWN)
            return RECORD_LEAK, reason + weak
        gain = max(roc.auc.low for roc in evidence.attacks) - 0.5
        if gain > 2 * (evidence.blind.auc.high - 0.5):
            return RECORD_LEAK, f"{reason} That overstates it somewhat. {differ}"

    obstacles = {
        **dict.fromkeys(faults.values(), True),
        differ: evidence.sets_differ,
        "The model's base is not known, and without it the attack is much weaker. Give --base, "
        f"or --base {NONE} if the model was trained from scratch.": evidence.base == UNKNOWN,
        "The model has no convolution or linear layer that the attack can read.": (
            not evidence.layers
        ),
        "An attack does a little better than guessing, which could be luck.": (
            not (faults or evidence.sets_differ) and evidence.beats_guessing(HINT_LEVEL)
        ),
    }
    found = [text for text, holds in obstacles.items() if holds]
    if not found and (auc.high > MOST_AUC or not tpr or tpr.high > MOST_TPR):
        found = ["There are too few images to rule a leak out: give some 500 of each kind."]
    if found:
        return INCONCLUSIVE, " ".join([f"No leak is proven or ruled out: {figures}.", *found])
    return NO_LEAK_FOUND, f"No attack tells training images from others: {figures}."
