"""Membership from the weights: training left each member's gradient in ΔW = W − W_base."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm, rankdata

from mi_lib.membership.attack import MembershipAttack, class_centred
from mi_lib.membership.calibration import Evidence
from mi_lib.membership.case import Case
from mi_lib.membership.layer_scores import LayerReader, LayerScores
from mi_lib.metrics.membership import log_odds

WEIGHT_WITHOUT_BASE = 0.6


@dataclass(frozen=True, kw_only=True)
class WeightAttack(MembershipAttack):
    """Σ over layers of ⟨G, F⁻¹ΔW⟩: about how much of ΔW is the image's own gradient G."""

    name = "weights"
    knows = "The weights, their base if it is known, and each image's class."

    reader: LayerReader = LayerReader()

    def evidence(self, case: Case) -> list[Evidence]:
        total = _total(self.reader(case), case.labels)
        if case.base is not None:
            return [Evidence(total)]
        # W says far less than ΔW, so alone it would lose to the loss. It adds to it, though.
        margin = class_centred(log_odds(case.logits, case.labels), case.labels)
        return [Evidence(_normal_scores(margin) + WEIGHT_WITHOUT_BASE * _normal_scores(total))]


@dataclass(frozen=True, kw_only=True)
class CalibratedWeightAttack(WeightAttack):
    """The layers' scores and the loss, weighed as known members and non-members suggest."""

    name = "calibrated"
    knows = f"{WeightAttack.knows} Also some other images that were, and were not, trained on."

    def evidence(self, case: Case) -> list[Evidence]:
        read, labels = self.reader(case), case.labels
        raw_margin = log_odds(case.logits, labels)
        margin, total = class_centred(raw_margin, labels), _total(read, labels)
        if not len(read.sizes):
            return [Evidence(margin[:, None])]
        by_view = class_centred(class_centred(read.scores, labels) @ np.sqrt(read.sizes), labels)
        norms = class_centred(np.log(read.norms + 1e-30).mean(axis=1), labels)
        of_loss = [margin, np.minimum(raw_margin, 0), class_centred(read.margins, labels)]
        # Non-members' totals are noise, so the odds climb ever faster above it.
        of_weights = [total, np.maximum(total - 1, 0), np.maximum(total - 2.5, 0), by_view]
        few = [*of_loss, *of_weights, total * margin, norms.mean(axis=1)]
        many = [*few, class_centred(read.scores.sum(axis=1), labels), norms]
        # With few known images a simpler account does better, so the loss alone is one of them.
        return [
            Evidence(margin[:, None]),
            Evidence(super().evidence(case)[0].columns[:, None]),
            Evidence(np.column_stack(few), 3),
            Evidence(np.column_stack(many), 3),
        ]


def _normal_scores(values: np.ndarray) -> np.ndarray:
    return norm.ppf((rankdata(values) - 0.5) / len(values))


def _total(read: LayerScores, labels: np.ndarray) -> np.ndarray:
    """A layer's signal grows with the root of its number of weights, and so does its say."""
    by_layer = class_centred(read.scores.sum(axis=1), labels)
    return class_centred(by_layer @ np.sqrt(read.sizes), labels)
