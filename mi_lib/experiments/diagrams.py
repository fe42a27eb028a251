"""Patch-MI's two explanatory figures, drawn from live images."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

from mi_lib import plots


def jigsaw(image: np.ndarray, aux: np.ndarray, patch: int = 8) -> Figure:
    """Figure 1: rebuild a grey H×W×1 `image` from the nearest patches of the `aux` images."""
    pieces = sliding_window_view(aux[..., 0], (patch, patch), axis=(1, 2))[:, ::2, ::2]
    across = image.shape[1] // patch
    wanted = sliding_window_view(image[..., 0], (patch, patch))[::patch, ::patch]
    wanted = wanted.reshape(-1, patch**2)
    nearest = cdist(wanted, pieces.reshape(-1, patch**2)).argmin(axis=1)
    source, top, left = np.unravel_index(nearest, pieces.shape[:3])
    inked = np.argsort(-wanted.sum(axis=1, dtype=int))[:5]

    canvas, axes = plots.figure(1, len(inked) + 2, size=(10, 1.9))
    plots.show(axes[-2], plots.tile(pieces[source, top, left][..., None], across))
    plots.show(axes[-1], image)
    for rank, index in enumerate(inked):
        plots.show(axes[rank], aux[source[index]])
        row, column = divmod(index, across)
        _outline(axes[rank], 2 * left[index], 2 * top[index], patch, f"C{rank}")
        _outline(axes[-2], column * (patch + 1), row * (patch + 1), patch, f"C{rank}")
    for index, title in [(2, "auxiliary images"), (-2, "their patches"), (-1, "a private image")]:
        axes[index].set_title(title, fontsize=10)
    return canvas


def _outline(axes: Axes, left: int, top: int, side: int, colour: str) -> None:
    axes.add_patch(Rectangle((left - 0.5, top - 0.5), side, side, fill=False, ec=colour, lw=2))


def patch_mi_scheme(
    generated: np.ndarray, transformed: np.ndarray, auxiliary: np.ndarray
) -> Figure:
    """Figure 2: the attack's data flow, round three H×W×C images."""
    canvas, axes = plots.figure(size=(10, 3.6))
    axes.set(xlim=(0, 10), ylim=(0, 3.6))
    axes.set_axis_off()
    boxes = [
        (0.5, 1.9, "noise z,\nclass y", "white"),
        (1.95, 1.9, "generator G\n(trained)", "lightblue"),
        (7.3, 2.8, "patch discriminator\n8×8 conv, 1×1 convs\n(trained)", "lightblue"),
        (7.3, 0.8, "target classifier\n(frozen)", "lightgrey"),
        (9.3, 2.8, "is each\npatch real?", "white"),
        (9.3, 0.8, "−log p(y | x),\nstatistics", "white"),
    ]
    for x, y, text, colour in boxes:
        axes.text(x, y, text, ha="center", va="center", bbox={"boxstyle": "round", "fc": colour})
    pictures = [(3.5, 1.9, generated, "G(z)"), (5.1, 0.6, transformed, "T(G(z))")]
    for x, y, image, name in [*pictures, (5.1, 3.1, auxiliary, "auxiliary")]:
        inset = axes.inset_axes((x - 0.4, y - 0.4, 0.8, 0.8), transform=axes.transData)
        plots.show(inset, image)
        inset.set_xlabel(name, labelpad=2)
    arrows = [
        (0.9, 1.9, 1.4, 1.9),
        (2.5, 1.9, 3.1, 1.9),
        (3.95, 2.0, 6.45, 2.55),
        (5.55, 3.1, 6.45, 2.95),
        (3.95, 1.6, 4.7, 0.8),
        (3.95, 1.8, 6.6, 1.0),
        (5.55, 0.6, 6.6, 0.7),
        (8.15, 2.8, 8.8, 2.8),
        (8.0, 0.8, 8.7, 0.8),
    ]
    for x0, y0, x1, y1 in arrows:
        axes.annotate("", (x1, y1), (x0, y0), arrowprops={"arrowstyle": "->"})
    return canvas
