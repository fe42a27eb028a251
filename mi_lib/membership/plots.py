"""ROC curves on log-log axes, where the rare false positives that matter can be seen."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mi_lib import plots

Curve = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]  # FPR, TPR


def draw_roc(axes: Axes, curves: Mapping[str, Curve], lowest: float = 1e-3) -> None:
    axes.plot([lowest, 1], [lowest, 1], color="grey", linestyle=":", label="guessing")
    for name, (fpr, tpr) in curves.items():
        axes.plot(np.maximum(fpr, lowest / 2), np.maximum(tpr, lowest / 2), label=name)
    axes.set(xscale="log", yscale="log", xlim=(lowest, 1), ylim=(lowest, 1.05))
    axes.set(xlabel="Non-members wrongly accused (FPR)", ylabel="Members found (TPR)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    for text in axes.legend(loc="lower right", fontsize=8).get_texts():
        text.set_parse_math(False)


def roc_figure(curves: Mapping[str, Curve], lowest: float = 1e-3) -> Figure:
    canvas, axes = plots.figure(size=(4.6, 3.6))
    draw_roc(axes, curves, lowest)
    return canvas
