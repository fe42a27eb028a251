"""Where and how the benchmarks report."""

import pandas as pd

from mi_lib.files import atomic_path, results_folder
from mi_lib.hardware import describe_hardware

FOLDER = results_folder("benchmarks")


def report(rows: list[dict], name: str) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    print(f"\n{name} ({describe_hardware()})\n{table.round(4).to_string(index=False)}", flush=True)
    with atomic_path(FOLDER / f"{name}.csv") as draft:
        table.assign(run_on=describe_hardware()).to_csv(draft, index=False)
    return table
