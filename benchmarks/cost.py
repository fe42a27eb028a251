"""Quality against cost: each attack on the `quick` target, with its budget doubled up to the full.

    python benchmarks/cost.py

Finished runs come from the store with the time they took then. Set MI_LIB_CACHE to time afresh.
"""

from common import FOLDER, report

from mi_lib import plots
from mi_lib.experiments import start

GOAL = 0.99
# The paper's Patch-MI pays for each class in full; notebook 06 has its curve.
ATTACKS = ("bmi", "gmi", "vmi", "patch-mi-plus", "patch-diffusion")


def main() -> None:
    study, rows = start("quick").studies["digits"], []
    for attack in ATTACKS:
        for share in (1 / 8, 1 / 4, 1 / 2, 1):
            rows.append(study.row(study.attack(attack, share)))
    keep = ["attack", "n", "passes", "seconds", "acc1", "coverage", "fid"]
    table = report([{key: row[key] for key in keep} for row in rows], "cost")

    figure, axes = plots.figure(2, 2, size=(9, 6))
    reached = []
    for name, runs in table.groupby("attack", sort=False):
        for row, quality in zip(axes, ("acc1", "coverage"), strict=True):
            for panel, cost in zip(row, ("seconds", "passes"), strict=True):
                panel.plot(runs[cost], runs[quality], "o-", label=name)
                panel.set(xlabel=cost, ylabel=quality)
                panel.locator_params(nbins=5)
        good = runs[runs.acc1 >= GOAL]
        best = good.iloc[0] if len(good) else runs.loc[runs.acc1.idxmax()]
        reached.append({**best[keep], "reached": bool(len(good))})
    for panel in axes[0]:
        panel.axhline(GOAL, color="grey", linestyle=":")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(f"{study.target.name} on {study.target.data.name}; profile quick, seed 0")
    figure.savefig(FOLDER / "cost.png", dpi=90)
    report(reached, "cost_to_99_percent")


if __name__ == "__main__":
    main()
