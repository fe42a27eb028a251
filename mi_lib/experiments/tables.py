"""Tables as data frames: measuring their rows, and formatting them for the eye."""

from collections.abc import Iterable, Mapping

import pandas as pd

from mi_lib.errors import MiLibError
from mi_lib.experiments.rows import Row, with_controls
from mi_lib.experiments.study import Study
from mi_lib.files import STANDARD_RESULTS
from mi_lib.inversion import Attack

NAMES = ["dataset", "aux", "target", "attack", "setting"]
SPREAD = ["acc1", "precision", "recall", "coverage", "fid"]
PERCENT = ["acc1", "acc5", "confidence", "target_acc", "evaluator_acc"]
PERCENT += ["named_pixels", "named_dinov2"]
FORMATS = dict.fromkeys(PERCENT, "{:.1%}") | {"fid": "{:.1f}", "n": "{:,.0f}", "passes": "{:,.0f}"}
IN_FEATURES = ["precision", "recall", "density", "coverage", "fid"]
METRICS = ["acc1", "acc5", "confidence", *IN_FEATURES]
CONTEXT = ["n", "features", "target_acc", "evaluator_acc", "passes"]
NAMING_COLUMNS = ["acc1", "named_pixels", "named_dinov2", "likeness_dinov2", "n", "target_acc"]
DEFENCE_COLUMNS = [
    "target_acc",
    "acc1",
    "recall",
    "coverage",
    "fid",
    "loss_auc",
    "nearness_auc",
    "n",
]


def measure(rows: Iterable[Row]) -> pd.DataFrame:
    """Run or fetch each row. Rows that differ only in their seed get their standard deviation."""
    table = pd.DataFrame([row.measure() for row in rows])
    if table.duplicated([*NAMES, "seed"]).any():
        twin = table[table.duplicated([*NAMES, "seed"])].iloc[0]
        raise MiLibError(
            f"Two rows are both {twin.attack}, {twin.setting!r} on {twin.dataset}, and would pass "
            "for seeds of one. Give one of them another `setting`."
        )
    if table.duplicated(NAMES).any():
        table = table.join(table.groupby(NAMES)[SPREAD].transform("std").add_suffix("_sd"))
    return table


def compare(
    study: Study, attacks: Iterable[str | Attack] | Mapping[str, str | Attack]
) -> pd.DataFrame:
    """A table of these attacks and the two controls."""
    return measure(with_controls(study, attacks))


def standard(name: str) -> pd.DataFrame:
    """One of the `standard` profile's tables that come with the library, such as "table1"."""
    return pd.read_csv(STANDARD_RESULTS / f"{name}.csv")


def over_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """Rows that differ only in their seed, averaged into one."""
    how = {name: "mean" if table[name].dtype.kind == "f" else "first" for name in table}
    return table.groupby([*NAMES, "features"], sort=False, as_index=False).agg(how)


def readable(
    table: pd.DataFrame,
    published: pd.DataFrame | None = None,
    columns: list[str] = METRICS + CONTEXT,
) -> pd.DataFrame:
    """Means ± the deviation over seeds, with any `published` rows below ours and marked as such.

    Figures in different feature spaces get columns of their own.
    """
    table = over_seeds(table)
    varying = [name for name in ("aux", "target") if table[name].nunique() > 1]
    labels = ["dataset", *varying, "attack", "setting"]
    if published is not None:
        marked = [
            table.assign(source="measured"),
            published.assign(source="published", features="published"),
        ]
        table, labels = pd.concat(marked, ignore_index=True), ["source", *labels]
    table = table.set_index(labels)
    shown: dict[str, pd.Series] = {}
    spaces = table.features.unique()
    for column in (column for column in columns if column in table):
        cells = table.apply(_cell, axis=1, column=column)
        if column in IN_FEATURES and len(spaces) > 1:
            filled = [space for space in spaces if cells[table.features == space].any()]
            shown |= {f"{column} ({s})": cells.where(table.features == s, "") for s in filled}
        else:
            shown[column] = cells
    return pd.DataFrame(shown)


def _cell(row: pd.Series, column: str) -> str:
    value, number = row[column], FORMATS.get(column, "{:.3f}").format
    if pd.isna(value) or isinstance(value, str):
        return "" if pd.isna(value) else value
    if pd.notna(row.get(f"{column}_sd")):
        return f"{number(value)} ± {number(row[f'{column}_sd'])}"
    if f"{column}_low" in row:
        return f"{number(value)} [{number(row[f'{column}_low'])}, {number(row[f'{column}_high'])}]"
    return number(value)
