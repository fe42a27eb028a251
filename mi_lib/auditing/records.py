"""Membership inference: can single training images be told from held-out ones?"""

from dataclasses import dataclass

import numpy as np
import torch

from mi_lib.auditing.answers import loss_auc
from mi_lib.auditing.attempt import Attempt
from mi_lib.auditing.base_weights import Base, BaseSource, find_base
from mi_lib.auditing.hashes import weights_hash
from mi_lib.auditing.judges import shrunk
from mi_lib.auditing.record_verdict import RecordEvidence, decide_records
from mi_lib.auditing.setup import Setup
from mi_lib.auditing.setup_checks import TEST_LABELS
from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import ImageSet
from mi_lib.membership import (
    BlindControl,
    CalibratedWeightAttack,
    Case,
    LossThreshold,
    MembershipAttack,
    Roc,
    WeightAttack,
    pooled,
)
from mi_lib.metrics import Estimate, nearness_auc
from mi_lib.metrics.roc import MembershipScores
from mi_lib.store import Result

# The headline is fixed beforehand, so no choice among attacks can inflate it.
HEADLINE, CONTROL = CalibratedWeightAttack(), BlindControl()
ATTACKS = (HEADLINE, WeightAttack(), LossThreshold(), CONTROL)
MOST_A_SIDE = 2500


@dataclass(frozen=True)
class AttackRecords(MembershipScores):
    name: str
    knows: str
    fpr: np.ndarray
    tpr: np.ndarray


@dataclass(frozen=True)
class ClassRecords:
    label: int
    name: str
    members: int
    non_members: int
    auc: Estimate
    tpr_at_1pct_fpr: Estimate | None  # at the threshold that all classes share


@dataclass(frozen=True)
class Records(MembershipScores):
    verdict: str
    reason: str
    members: int
    non_members: int
    nearness_auc: Estimate | None  # it needs reconstructions
    loss_threshold_auc: Estimate
    sets_differ: bool
    base: dict[str, str | None]
    notes: tuple[str, ...]
    attacks: list[AttackRecords]
    classes: list[ClassRecords]  # most exposed first

    @property
    def certain_auc(self) -> float:
        """What the strongest test reaches even at the low end of its interval."""
        return max(auc.low for auc in (self.auc, self.nearness_auc, self.loss_threshold_auc) if auc)


def infer_membership(
    setup: Setup, attempt: Attempt | None = None, base: Base | BaseSource | None = None
) -> Records | None:
    """None without training and test images of the same classes, labelled alike."""
    reference = setup.reference
    mislabelled = any(check.name == TEST_LABELS and not check.passed for check in setup.checks)
    if mislabelled or not (reference and reference.members and reference.non_members):
        return None
    by_loss = loss_auc(setup.answers["train"], setup.answers["test"])
    if by_loss is None:
        return None
    base = find_base(setup.model, base)
    rows = _comparable(reference.members.labels, reference.non_members.labels, setup.seed)
    members, non_members = reference.members.select(rows[0]), reference.non_members.select(rows[1])
    logits = np.concatenate(
        [a.logits[r] for a, r in zip(setup.answers.values(), rows, strict=True)]
    )
    rocs, layers = attacked(setup, base, members, non_members, ATTACKS, logits)
    headline = rocs[HEADLINE.name]
    evidence = RecordEvidence(
        headline, [roc for name, roc in rocs.items() if name != CONTROL.name], rocs[CONTROL.name],
        base.origin, layers,
    )  # fmt: skip
    verdict, reason = decide_records(evidence, [*setup.checks, *setup.warnings])
    return Records(
        **vars(MembershipScores.of(headline)), verdict=verdict, reason=reason,
        members=len(members), non_members=len(non_members),
        nearness_auc=_nearness(setup, attempt, members, non_members) if attempt else None,
        loss_threshold_auc=by_loss, sets_differ=evidence.sets_differ,
        base={"origin": base.origin, "name": base.name}, notes=base.notes,
        attacks=[_attack_records(attack, rocs[attack.name]) for attack in ATTACKS],
        classes=_by_class(headline, setup.class_names),
    )  # fmt: skip


def attacked(
    setup: Setup,
    base: Base,
    members: ImageSet,
    non_members: ImageSet,
    attacks: tuple[MembershipAttack, ...],
    logits: np.ndarray | None = None,
) -> tuple[dict[str, Roc], int]:
    """Each attack's scores, members first, and the number of layers that could be read."""
    channels, height, width = shape = setup.target.input_shape
    sides = (side.resized(height, width, channels) for side in (members, non_members))
    candidates, is_member = pooled(*sides)

    def compute(checkpoint: Checkpoint) -> Result:
        model, mean, std = setup.normalisation.in_true_colours(setup.model)
        case = Case(model, shape, candidates, mean, std, base.weights, given_logits=logits)
        scores = {attack.name: torch.tensor(attack(case, is_member)) for attack in attacks}
        return Result(scores, {"layers": len(HEADLINE.reader(case).sizes)})

    inputs = setup.identity, weights_hash(base.weights or {}), candidates, len(members), attacks
    scores, info = setup.unfinished.stage("records", inputs, compute)
    rocs = {name: Roc(each.numpy(), is_member, candidates.labels) for name, each in scores.items()}
    return rocs, info["layers"]


def _comparable(members: np.ndarray, others: np.ndarray, seed: int) -> list[np.ndarray]:
    """Each side's rows of the classes that both have; of a random few, if they are hundreds."""
    shared = np.random.default_rng(seed).permutation(np.intersect1d(members, others))
    sizes = np.maximum(*(np.bincount(side)[shared] for side in (members, others)))
    kept = shared[sizes.cumsum() - sizes < MOST_A_SIDE]
    return [np.flatnonzero(np.isin(side, kept)) for side in (members, others)]


def _nearness(setup: Setup, attempt: Attempt, members: ImageSet, others: ImageSet) -> Estimate:
    """In pixels: a judge that has seen the members would give them away itself."""
    drawn, inside, outside = (
        shrunk(images, setup.target.input_shape).images
        for images in (attempt.reconstructions, members, others)
    )
    return nearness_auc(drawn, inside, outside, members.labels, others.labels)


def _attack_records(attack: MembershipAttack, roc: Roc) -> AttackRecords:
    fpr, tpr = roc.outline()
    scores = vars(MembershipScores.of(roc))
    return AttackRecords(**scores, name=attack.name, knows=attack.knows, fpr=fpr, tpr=tpr)


def _by_class(roc: Roc, names: tuple[str, ...]) -> list[ClassRecords]:
    classes, found = [], roc.found_by_class(0.01)
    for label in np.unique(roc.labels).tolist():
        own = roc.of(label)
        counts = int(own.is_member.sum()), int((~own.is_member).sum())
        classes.append(ClassRecords(label, names[label], *counts, own.auc, found.get(label)))
    return sorted(classes, key=lambda each: -each.auc.low)
