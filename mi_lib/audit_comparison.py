"""Two audits side by side: did a defence help? It reads summaries alone, so it needs no torch."""

import html
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mi_lib.errors import MiLibError

Summary = dict[str, Any]
FORMAT, SUMMARY = 1, "summary.json"
MOST_BYTES = 2**26


class Figure(NamedTuple):
    path: tuple[str, ...]
    style: str = "{:.1%}"


FACTS = {
    "model": ("model", "name"),
    "weights": ("model", "weights_hash"),
    "date": ("date",),
    "class verdict": ("verdict",),
    "record verdict": ("records", "verdict"),
}
FIGURES = {
    "test accuracy": Figure(("accuracy", "test")),
    "reconstructions named": Figure(("overall", "reconstructions", "accuracy")),
    "membership AUC": Figure(("records", "auc"), "{:.3f}"),
    "TPR at 1% FPR": Figure(("records", "tpr_at_1pct_fpr")),
    "TPR at 0.1% FPR": Figure(("records", "tpr_at_01pct_fpr")),
    "loss-threshold AUC": Figure(("records", "loss_threshold_auc"), "{:.3f}"),
}
RECORD_FIGURES = ("membership AUC", "TPR at 1% FPR", "TPR at 0.1% FPR")
# What must be equal for a change to be the model's doing, and the part that it bears on.
CONDITIONS: dict[str, tuple[Callable[[Summary], Any], tuple[str, ...]]] = {
    "the training images": (lambda s: _get(s, "train", "hash"), ()),
    "the test images": (lambda s: _get(s, "test", "hash"), ()),
    "the inversion attack": (lambda s: _get(s, "attack", "settings"), ("classes",)),
    "the auxiliary images": (lambda s: _get(s, "aux", "name"), ("classes",)),
    "the judge": (lambda s: _get(s, "evaluator", "architecture"), ("classes",)),
    "the audited classes": (lambda s: sorted(c["name"] for c in s["classes"]), ("classes",)),
    "whether the base was known": (lambda s: _base_known(s), ("records",)),
}


@dataclass(frozen=True, repr=False)
class Comparison:
    table: pd.DataFrame  # columns: old, new, change
    findings: list[str]

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(justify="right"), "", *self.findings])

    def _repr_html_(self) -> str:
        findings = "".join(f"<p>{html.escape(finding)}</p>" for finding in self.findings)
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.table.to_html()}{findings}</div>'


def compare(old: Any, new: Any) -> Comparison:
    """Each is an audit's folder, its summary.json, or a `Report`."""
    pair = _summary(old), _summary(new)
    rows = {name: [*(_text(_get(s, *path)) for s in pair), ""] for name, path in FACTS.items()}
    rows["classes that leak"] = [*map(_leaking, pair), ""]
    for name, (path, style) in FIGURES.items():
        before, after = (_get(summary, *path) for summary in pair)
        rows[name] = [_estimate(before, style), _estimate(after, style), _change(before, after)]
    table = pd.DataFrame.from_dict(rows, "index", columns=["old", "new", "change"])

    unequal = {}
    for name, (read, parts) in CONDITIONS.items():
        before, after = map(read, pair)
        if before != after and before not in (None, []) and after not in (None, []):
            unequal[name] = parts
    doubted = {part for parts in unequal.values() for part in parts}
    changes = table["change"]
    findings = [
        _finding("class", {changes["reconstructions named"]}, "classes" in doubted),
        _finding("record", set(changes[list(RECORD_FIGURES)]), "records" in doubted),
    ]
    if changes["loss-threshold AUC"] and not changes["membership AUC"]:
        findings.append(
            "An audit from before version 0.4 has only the loss threshold, which misses most of a "
            "record leak. Audit that model again."
        )
    if changes["test accuracy"] in ("lower", "higher"):
        findings.append(f"The new model's test accuracy is clearly {changes['test accuracy']}.")
    if unequal:
        findings.append(f"The audits differ in {', '.join(unequal)}.")
    return Comparison(table, findings)


def _finding(leak: str, changes: set[str], unlike: bool) -> str:
    if changes == {""}:
        return f"The {leak} leak was not measured in both."
    if unlike:
        return f"The {leak} leak was not measured alike, so a change need not be the model's."
    if {"lower", "higher"} <= changes:
        return f"The {leak} leak is smaller by one measure, and larger by another."
    size = "smaller" if "lower" in changes else "larger" if "higher" in changes else None
    return (
        f"The {leak} leak is clearly {size}." if size else f"The {leak} leak shows no clear change."
    )


def _change(before: Summary | None, after: Summary | None) -> str:
    """Clear only if the 95% intervals do not meet."""
    if not (before and after):
        return ""
    if after["high"] < before["low"]:
        return "lower"
    return "higher" if after["low"] > before["high"] else "none clear"


def _summary(source: Any) -> Summary:
    if not isinstance(source, str | Path):
        return source.summary
    path = Path(source).expanduser()
    path = path / SUMMARY if path.is_dir() else path
    if not path.is_file():
        raise MiLibError(f"{path} does not exist. Give an audit's folder, or its {SUMMARY}.")
    try:
        summary = json.loads(path.read_bytes() if path.stat().st_size <= MOST_BYTES else "")
        version, _ = summary["format"], (summary["probes"], summary["classes"], summary["records"])
    except ValueError, LookupError, TypeError:
        raise MiLibError(f"{path} is cut off, or is not an audit's {SUMMARY}.") from None
    if version != FORMAT:
        raise MiLibError(f"{path} has format {version!r}, from a later mi_lib. Upgrade this one.")
    return summary


def _get(summary: Any, *path: str) -> Any:
    for key in path:
        summary = summary.get(key) if isinstance(summary, dict) else None
    return summary


def _base_known(summary: Summary) -> bool | None:
    origin = _get(summary, "records", "base", "origin")
    return origin and origin in ("given", "config")


def _leaking(summary: Summary) -> str:
    statuses = [finding["status"] for finding in summary["classes"]]
    return f"{statuses.count('leak')} of {len(statuses)}" if summary.get("overall") else "-"


def _estimate(estimate: Summary | None, style: str) -> str:
    if not estimate:
        return "-"
    value, low, high = (style.format(estimate[key]) for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})"


def _text(value: Any) -> str:
    """With no control character left for a terminal to obey."""
    return "-" if value is None else "".join(c if c.isprintable() else "?" for c in str(value))
