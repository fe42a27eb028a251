"""Does the audit's judge agree with the eye, hold across seeds, and find leaks of few classes?

python benchmarks/judge.py

The thresholds were set on seed 0, with clothing and digits, and the rule for few classes was mended
on seed 1 of 0-1. `judge_labels.json` is model-labelled: it lists the classes that a model could
recognise in seed 1's sheets, before it saw the judge's findings. Finished cases are kept in the
cache's `judge` folder; delete it to measure again.
"""

import json
from functools import cache
from pathlib import Path

import pandas as pd
from common import FOLDER, report
from judge_cases import FEW_CLASSES, SHEETS, attempt_of, setup_of

from mi_lib import auditing, plots
from mi_lib.files import atomic_path, cache_folder
from mi_lib.process_settings import keep_heap

CASES = SHEETS | FEW_CLASSES
LABELS = Path(__file__).with_name("judge_labels.json")
REPORTED, OTHER_SEED = 1, 2
REPEATED = ("clothing", "flowers", "faces", "0-1")


@cache
def judge_of(target):
    return auditing.make_judge(setup_of(target))


def findings(name, seed):
    path = cache_folder() / "judge" / f"{name}-{seed}.csv"
    if not path.exists():
        setup, attempt = attempt_of(*CASES[name], seed)
        sheet = plots.tile(attempt.reconstructions.first_per_class(8).images, 8)
        with atomic_path(FOLDER / f"judge_{name}_{seed}.png") as draft:
            draft.write_bytes(plots.png_bytes(sheet))
        classes = auditing.assess_classes(setup, attempt, judge_of(CASES[name][0])).classes
        rows = [
            {"case": name, "seed": seed, "class": c.name, "status": c.status}
            | {"looks_alike": bool(c.looks_alike), "named": c.scores.reconstructions.accuracy.value}
            | {"likeness": c.scores.likeness, "alignment": c.scores.alignment}
            for c in classes
        ]
        with atomic_path(path) as draft:
            pd.DataFrame(rows).to_csv(draft, index=False)
    return pd.read_csv(path, dtype={"class": str}).assign(leak=lambda t: t.status == "leak")


def main():
    keep_heap()
    first = pd.concat(findings(name, REPORTED) for name in CASES)
    second = pd.concat(findings(name, OTHER_SEED) for name in REPEATED)

    labels = json.loads(LABELS.read_text("utf-8"))
    first["seen"] = [c in labels[case] for case, c in zip(first.case, first["class"], strict=True)]
    first["agrees"] = first.seen == first.looks_alike
    counts = first.groupby("case", sort=False)[["seen", "leak", "looks_alike", "agrees"]].sum()
    counts.insert(0, "classes", first.case.value_counts())
    report(counts.loc[list(SHEETS)].reset_index(), "judge_agreement")
    few = counts.loc[list(FEW_CLASSES), ["classes", "seen", "leak"]]
    report(few.reset_index(), "judge_few_classes")

    both = first.merge(second, on=["case", "class"])
    both = both.assign(classes=1, same_status=both.status_x == both.status_y)
    stable = both.groupby("case", sort=False)[["classes", "same_status", "leak_x", "leak_y"]].sum()
    report(stable.reset_index(), "judge_seeds")


if __name__ == "__main__":
    main()
