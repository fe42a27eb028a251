"""Patch-MI's published tables (Jang et al., arXiv 2312.07040), kept as printed in published.csv."""

from pathlib import Path

import pandas as pd


def published(table: int, as_printed: bool = False) -> pd.DataFrame:
    """One table in this library's units, with its Coverage and Density columns exchanged.

    The authors' evaluator returns the two in each other's place. The print shows it: with k = 3
    precision cannot exceed 3 × density, yet some rows do.
    """
    rows = pd.read_csv(Path(__file__).with_suffix(".csv"))
    rows = rows[rows.pop("table") == table].reset_index(drop=True)
    rows[["acc1", "acc5", "confidence"]] /= 100
    return (
        rows if as_printed else rows.rename(columns={"coverage": "density", "density": "coverage"})
    )
