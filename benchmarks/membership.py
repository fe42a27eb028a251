"""The weight attack's time against four shadow models', and our LiRA against SACRO-ML's.

python benchmarks/membership.py

The target is notebook 14's first under `standard`. The store starts empty, so that all is timed.
"""

import os
import tempfile
import time

import numpy as np
from common import report
from scipy.special import softmax
from scipy.stats import spearmanr

from mi_lib.experiments.membership import InferMembership
from mi_lib.experiments.membership_targets import TARGETS
from mi_lib.membership import RMIA, CalibratedWeightAttack, LiRA, Roc
from mi_lib.process_settings import keep_heap

TARGET = TARGETS["standard"].fine_tuned


def timed_attack(attack, references=0):
    """From the trained target to the scores."""
    wall, processor = time.perf_counter(), time.process_time()
    case, is_member = InferMembership(TARGET, (attack,), references=references).case()
    roc = Roc(attack(case, is_member), is_member, case.labels)
    row = {"attack": attack.name, "references": references, "auc": roc.auc.value}
    row |= {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - processor}
    return row, case, is_member


def sacroml_lira(case, online, shared_variance):
    """Its public interface trains its own shadow models, so this calls the step after that."""
    from sacroml.attacks.likelihood_attack import LIRAAttack
    from sacroml.attacks.utils import logit

    references, labels = case.references, case.labels
    confidences = softmax(references.logits.astype(float), axis=2)[:, range(len(labels)), labels]
    outside, inside = (
        {row: [logit(p) for p in confidences[side[:, row], row]] for row in range(len(labels))}
        for side in (~references.trained_on, references.trained_on)
    )
    with tempfile.TemporaryDirectory() as folder:
        mode = "online-carlini" if online else "offline"
        peer = LIRAAttack(folder, write_report=False, mode=mode, fix_variance=shared_variance)
        probabilities = softmax(case.logits.astype(float), axis=1)
        return np.array(peer._compute_scores(labels, probabilities, outside, inside)[0])[:, 1]


def against_sacroml(case, is_member):
    for online in (True, False):
        for shared in (False, True):
            ours = LiRA(online=online, shared_variance=shared)(case)
            theirs = sacroml_lira(case, online, shared)
            row = {"online": online, "shared_variance": shared}
            row["rank_correlation"] = spearmanr(ours, theirs).statistic
            for whose, scores in [("ours", ours), ("sacroml", theirs)]:
                roc = Roc(scores, is_member, case.labels)
                row |= {f"auc_{whose}": roc.auc.value, f"tpr_{whose}": roc.tpr_at(0.01).value}
            yield row


def main():
    keep_heap()
    TARGET.ensure()
    ours, *_ = timed_attack(CalibratedWeightAttack())
    theirs, case, is_member = timed_attack(RMIA(), references=4)
    report([ours, theirs], "membership_time")
    report(list(against_sacroml(case, is_member)), "membership_lira")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        os.environ["MI_LIB_CACHE"] = store
        main()
