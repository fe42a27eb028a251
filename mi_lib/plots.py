"""Pictures of image sets."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

GAP_GREY = 96


def figure(rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 3.5)) -> Any:
    """A figure and its axes, outside pyplot, so that it shows only when asked."""
    canvas = Figure(figsize=size, layout="constrained")
    return canvas, canvas.subplots(rows, columns)


def tile(images: np.ndarray, columns: int) -> np.ndarray:
    """A contact sheet, H'×W'×C, of uint8 N×H×W×C images."""
    spare = -len(images) % columns
    cells = np.pad(images, [(0, spare), (1, 0), (1, 0), (0, 0)], constant_values=GAP_GREY)
    _, height, width, channels = cells.shape
    rows = cells.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return rows.reshape(-1, columns * width, channels)[1:, 1:]


def png_bytes(sheet: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(sheet[..., 0] if sheet.shape[-1] == 1 else sheet).save(file, "png")
    return file.getvalue()


def show(axes: Axes, sheet: np.ndarray) -> None:
    axes.imshow(sheet, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    axes.set(xticks=[], yticks=[])


def image_rows(rows: Mapping[str, np.ndarray], title: str | None = None) -> Figure:
    """One labelled strip for each array of uint8 N×H×W×C images."""
    longest = max(len(images) for images in rows.values())
    cell = min(0.8, 8 / longest)
    canvas, axes = figure(len(rows), size=(2 + cell * longest, 0.6 + (cell + 0.08) * len(rows)))
    for strip, (label, images) in zip(np.atleast_1d(axes), rows.items(), strict=True):
        show(strip, tile(images, longest))
        strip.set_ylabel(label, rotation=0, ha="right", va="center", parse_math=False)
    if title:
        canvas.suptitle(title)
    return canvas


def class_sheet(
    images: np.ndarray, labels: np.ndarray, classes: Sequence[int], columns: int
) -> np.ndarray:
    """A row for each class, holding its first `columns` images: nothing is picked by eye."""
    cells = np.full((len(classes), columns, *images.shape[1:]), GAP_GREY, np.uint8)
    for row, label in zip(cells, classes, strict=True):
        first = images[np.flatnonzero(labels == label)[:columns]]
        row[: len(first)] = first
    return tile(cells.reshape(-1, *images.shape[1:]), columns)


def class_panels(
    panels: Mapping[str, Any],
    columns: int = 6,
    title: str | None = None,
    across: int = 6,
    cell: float = 0.36,
) -> Figure:
    """Side by side, a class sheet of each value that has `images` and `labels`.

    `cell` is the most inches that an image gets.
    """
    classes = [np.unique(found.labels)[:26].tolist() for found in panels.values()]
    across = min(across, len(panels))
    down = -(-len(panels) // across)
    cell = min(cell, 11.5 / (columns * across))
    size = (across * (cell * columns + 0.15), down * (cell * max(map(len, classes)) + 0.5) + 0.3)
    canvas, grid = figure(down, across, size)
    for axes in np.ravel(grid):
        axes.set_axis_off()
    for axes, (name, found), rows in zip(np.ravel(grid), panels.items(), classes, strict=False):
        show(axes, class_sheet(found.images, found.labels, rows, columns))
        axes.set_title(name, fontsize=10, parse_math=False)
    if title:
        canvas.suptitle(title)
    return canvas


def captioned(images: np.ndarray, captions: Sequence[str], columns: int = 8) -> Figure:
    """A grid of uint8 N×H×W×C images, each under its own caption."""
    down = -(-len(images) // columns)
    canvas, grid = figure(down, columns, size=(1.3 * columns, 1.48 * down))
    canvas.get_layout_engine().set(w_pad=0.01, h_pad=0.01, wspace=0, hspace=0)
    for axes in np.ravel(grid):
        axes.set_axis_off()
    for axes, image, caption in zip(np.ravel(grid), images, captions, strict=False):
        axes.imshow(image, cmap="gray", vmin=0, vmax=255)
        axes.set_title(caption, fontsize=8, pad=2, parse_math=False)
    return canvas
