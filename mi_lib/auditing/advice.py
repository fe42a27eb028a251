"""What to do about a leak, as far as our own defence table supports it."""

from typing import Any

import pandas as pd

from mi_lib.auditing.record_verdict import RECORD_LEAK
from mi_lib.auditing.verdict import CLASS_LEAK, INCONCLUSIVE
from mi_lib.files import STANDARD_RESULTS

DEFENCE_TABLE = STANDARD_RESULTS / "fine_tuned_defences.csv"
AGAINST_RECORDS = (
    "Freeze the backbone, and train the head alone. In our table that removes most of the leak, "
    "but it guarantees nothing.",
    "For a guarantee, train with DP-SGD. It is the only defence here that bounds every attack.",
    "Do not count on fewer epochs, on label smoothing, or on a low loss-threshold AUC.",
)
AGAINST_CLASSES = (
    "If a class is a person or a secret, do not release the weights: leave that class out, or "
    "serve predictions only. DP-SGD protects single images, and in our runs the classes still "
    "leaked under it."
)


def next_steps(summary: dict[str, Any]) -> list[str]:
    records = summary["records"] or {}
    steps = list(AGAINST_RECORDS) if records.get("verdict") == RECORD_LEAK else []
    steps += [AGAINST_CLASSES] if summary["verdict"] == CLASS_LEAK else []
    if steps:
        steps.append("After a change, audit again, and run mi-lib compare on the two folders.")
    untested = "records" in summary["parts"] and not records
    if untested or INCONCLUSIVE in (summary["verdict"], records.get("verdict")):
        steps.append("An inconclusive verdict is no pass. Mend what its reason names, and rerun.")
    return steps


def defence_rows() -> list[dict[str, Any]]:
    """The headline attack against each defence of our fine-tuned ResNet-18."""
    table = pd.read_csv(DEFENCE_TABLE).query("attack == 'calibrated'")
    means = table.groupby("setting", sort=False)[["target_acc", "auc", "tpr_at_1pct_fpr"]].mean()
    return means.reset_index().to_dict("records")
