"""The paper's tables and our own ablation, as data frames."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from mi_lib.experiments.study import Study
from mi_lib.inversion import Attack, PatchDiffusion, PatchMI

PERCENT = ["acc1", "acc5", "confidence", "evaluator_acc"]
FORMATS = dict.fromkeys(PERCENT, "{:.1%}") | {"fid": "{:.1f}", "seconds": "{:.0f}"}
FORMATS |= dict.fromkeys(["precision", "recall", "density", "coverage"], "{:.3f}")
FORMATS |= dict.fromkeys(["n", "passes"], "{:,.0f}")
METRICS = ["acc1", "acc5", "confidence", "precision", "recall", "density", "coverage", "fid"]


def compare(study: Study, attacks: Iterable[str] | Mapping[str, Attack]) -> pd.DataFrame:
    """A row for each named attack, or for each setting → attack, then the two control rows."""
    if isinstance(attacks, Mapping):
        rows = [study.row(attack, setting) for setting, attack in attacks.items()]
    else:
        rows = [study.row(name) for name in attacks]
    return pd.DataFrame(rows + study.control_rows())


def table1(studies: Iterable[Study]) -> pd.DataFrame:
    """Every attack on every handwriting target."""
    parts = [compare(study, [attack.name for attack in study.attacks]) for study in studies]
    return pd.concat(parts, ignore_index=True)


def table2_settings(study: Study) -> dict[str, Attack]:
    """Patch-MI with and without its two ideas, all on the same budget."""
    full = study.attack("patch-mi")
    assert isinstance(full, PatchMI)
    whole = replace(full, patch=study.target.size, padding=0)
    return {
        "whole image": replace(whole, view=None),
        "whole image + transform": whole,
        "patches": replace(full, view=None),
        "patches + transform": full,
    }


def diffusion_ablation_settings(study: Study) -> dict[str, Attack]:
    """Patch diffusion with one part changed at a time, all on the study's ablation budget."""
    full = study.attack("patch-diffusion")
    assert isinstance(full, PatchDiffusion)
    full = replace(full, steps=max(2, round(full.steps * study.ablation_scale)))
    short = replace(full.prior, steps=max(2, round(full.prior.steps * study.ablation_scale**2)))
    priors = [replace(short, dilations=d) for d in [(0, 0, 0), short.dilations, (1, 2, 4)]]
    return {
        "all parts": full,
        "no statistics": replace(full, statistics_weight=0.0),
        "no logit term": replace(full, logit_weight=0.0),
        "no momentum": replace(full, momentum=0.0),
        "no transform": replace(full, view=None),
        "gradient skips denoiser": replace(full, through_denoiser=False),
        "no margin": replace(full, margin=0.0),
        "no consensus": replace(full, consensus=0.0),
    } | {f"field {prior.receptive_field} px": replace(full, prior=prior) for prior in priors}


def readable(table: pd.DataFrame, published: pd.DataFrame | None = None) -> pd.DataFrame:
    """A table formatted for the eye, with any `published` rows below ours and marked as such."""
    labels = ["dataset", "attack", "setting"]
    if published is not None:
        marked = [table.assign(source="this run"), published.assign(source="published")]
        table, labels = pd.concat(marked, ignore_index=True), ["source", *labels]

    def text(value: Any, column: str) -> str:
        return "" if pd.isna(value) else FORMATS.get(column, "{}").format(value)

    wanted = [*METRICS, "n", "features", "evaluator_acc", "passes"]
    table = table.set_index(labels)
    return pd.DataFrame({c: table[c].apply(text, column=c) for c in wanted if c in table})
