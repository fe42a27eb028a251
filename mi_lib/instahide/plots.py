"""Pictures of each step, for the notebooks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mi_lib.instahide.arrays import Flags, Floats, Integers
from mi_lib.instahide.complexity import predicted_success
from mi_lib.plots import figure

PALETTE = colormaps["Set2"]


def heatmaps(matrices: Mapping[str, Any]) -> Figure:
    """Matrices side by side."""
    canvas, grid = figure(1, len(matrices), (3.4 * len(matrices), 2.9))
    for axes, (title, matrix) in zip(np.ravel(grid), matrices.items(), strict=True):
        canvas.colorbar(axes.imshow(matrix, interpolation="nearest", aspect="auto"))
        axes.set(title=title, xticks=[], yticks=[])
    return canvas


def overlap_histograms(panels: Mapping[str, tuple[Floats, Integers]]) -> Figure:
    """For each (m×m statistic, m×m true overlap): the statistic's values, coloured by overlap."""
    canvas, grid = figure(1, len(panels), (4.8 * len(panels), 3))
    for axes, (title, (values, overlaps)) in zip(np.ravel(grid), panels.items(), strict=True):
        upper = np.triu_indices(len(values), 1)
        bins = np.histogram_bin_edges(values[upper], 100)
        for count in np.unique(overlaps[upper]):
            axes.hist(
                values[upper][overlaps[upper] == count], bins, alpha=0.6, log=True, label=str(count)
            )
        axes.set(title=title, xlabel="correlation", ylabel="pairs of encodings")
        axes.legend(title="images shared")
    return canvas


def graphs(panels: Mapping[str, Integers], groups: Sequence[str] | None = None) -> Figure:
    """Each m×2 array of pairs as a graph. `groups` colours the vertices, and adds a legend."""
    canvas, grid = figure(1, len(panels), (3.6 * len(panels), 3) if groups is None else (9, 3.2))
    for axes, (title, pairs) in zip(np.ravel(grid), panels.items(), strict=True):
        _draw_graph(axes, pairs, groups or [""] * (int(np.max(pairs)) + 1))
        axes.set_title(title)
    return canvas


def curves(table: pd.DataFrame, x: str, y: str, by: str, **scales: str) -> Figure:
    """One line of `y` against `x` for each value of `by`."""
    canvas, axes = figure(size=(7.5, 3.4))
    for label, rows in table.groupby(by, sort=False):
        axes.plot(rows[x], rows[y], "o-", label=label)
    axes.set(xlabel=x, ylabel=y, **scales)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return canvas


def success_curves(table: pd.DataFrame) -> Figure:
    """Measured rates (columns n, m and measured) as dots, on the predicted curves."""
    canvas, axes = figure()
    ratios = np.linspace(0.4, 1.6, 100)
    for n, rows in table.groupby("n"):
        (line,) = axes.plot(ratios, predicted_success(n, ratios * n * np.log(n)), label=f"n = {n}")
        axes.plot(rows["m"] / (n * np.log(n)), rows["measured"], "o", color=line.get_color())
    axes.set(
        xlabel="m / (n ln n)",
        ylabel="all images recovered",
        title="Measured (dots) and predicted (lines)",
    )
    axes.legend()
    return canvas


def clustering_diagram(sets: Flags, groups: Integers, true_pairs: Integers) -> Figure:
    """Encodings, the set grown from each, and the groups of sets."""
    members = [",".join(map(str, np.flatnonzero(row))) for row in sets]
    layers = [
        _encoding_names(true_pairs),
        [f"S{i}\n{{{inside}}}" for i, inside in enumerate(members)],
        [f"C{group}" for group in range(groups.max() + 1)],
    ]
    links = [np.argwhere(sets.T), np.column_stack([np.arange(len(groups)), groups])]
    return _layers(layers, links, ["grow sets", "k-means"], "Clustering")


def network_diagram(weights: Floats, true_pairs: Integers) -> Figure:
    """The flow network, with thicker edges for more similar encodings and groups."""
    m, n = weights.shape
    layers = [["source"], _encoding_names(true_pairs), [f"C{j}" for j in range(n)], ["terminal"]]
    links = [np.argwhere(np.ones(shape)) for shape in ((1, m), (m, n), (n, 1))]
    widths = 0.2 + 2.5 * ((weights - weights.min()) / np.ptp(weights)).ravel() ** 2
    notes = [
        "capacity 2\nweight 0",
        "capacity 1\nweight: similarity",
        f"capacity {2 * m // n}\nweight 0",
    ]
    return _layers(layers, links, notes, "The flow network", [1, widths, 1])


def assignment_diagram(pairs: Integers, true_pairs: Integers) -> Figure:
    """The two groups that the flow gives each encoding."""
    layers = [_encoding_names(true_pairs), [f"C{j}" for j in range(pairs.max() + 1)]]
    links = [np.column_stack([np.arange(len(pairs)).repeat(2), pairs.ravel()])]
    return _layers(layers, links, ["flow 1"], "The min-cost flow")


def _draw_graph(axes: Axes, pairs: Integers, groups: Sequence[str]) -> None:
    edges = Counter(map(tuple, np.sort(pairs).tolist()))
    graph = nx.empty_graph(len(groups))
    graph.add_edges_from(edges)
    places: dict[int, Floats] = {}
    for column, component in enumerate(nx.connected_components(graph)):
        places |= nx.circular_layout(sorted(component), center=(2.7 * column, 0))
    colours = {group: PALETTE(i % PALETTE.N) for i, group in enumerate(sorted(set(groups)))}
    nx.draw(
        graph, places, axes, with_labels=True, node_color=[colours[g] for g in groups], font_size=9
    )
    axes.set_aspect("equal")
    parallel = {edge: f"×{count}" for edge, count in edges.items() if count > 1}
    nx.draw_networkx_edge_labels(
        graph, places, parallel, ax=axes, rotate=False, label_pos=0.25, font_size=8
    )
    if len(colours) > 1:
        handles = [Patch(color=colour, label=group) for group, colour in colours.items()]
        axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _encoding_names(true_pairs: Integers) -> list[str]:
    return [f"y{i}\n{chr(65 + a)}+{chr(65 + b)}" for i, (a, b) in enumerate(np.sort(true_pairs))]


def _layers(
    layers: list[list[str]],
    links: Sequence[Integers],
    notes: list[str],
    title: str,
    widths: Sequence[Any] = (1, 1),
) -> Figure:
    """Rows of named nodes from top to bottom; links[r] joins row r to the next."""
    canvas, axes = figure(size=(8, 0.4 + 1.1 * len(layers)))
    graph, places, names = nx.Graph(), {}, {}
    for row, layer in enumerate(layers):
        for i, name in enumerate(layer):
            places[row, i], names[row, i] = ((i + 0.5) / len(layer), -row), name
    for row, (joined, note, width) in enumerate(zip(links, notes, widths, strict=False)):
        edges = [((row, a), (row + 1, b)) for a, b in joined.tolist()]
        nx.draw_networkx_edges(graph, places, edges, width, edge_color="grey", ax=axes)
        axes.text(1.02, -row - 0.5, note, va="center", fontsize=9)
    box = {"boxstyle": "round", "facecolor": PALETTE(0), "linewidth": 0}
    nx.draw_networkx_labels(graph, places, names, font_size=9, bbox=box, ax=axes, clip_on=False)
    axes.set(title=title, xlim=(0, 1.2), ylim=(0.7 - len(layers), 0.4))
    axes.set_axis_off()
    return canvas
