"""A report's pictures, as data URLs."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mi_lib import plots
from mi_lib.datasets import ImageSet
from mi_lib.membership.plots import roc_figure

LARGEST_SIDE = 128
PAGE_PIXELS = 4_000_000  # pictures shrink so that a page of many classes can still be mailed
GLIMPSE_CLASSES, GLIMPSE_IMAGES = 3, 5
ATTACK_TITLES = {
    "calibrated": "weights, calibrated",
    "weights": "weights",
    "loss": "loss threshold",
    "blind": "blind control",
}


def of_classes(
    shown: ImageSet, order: Sequence[int], noise: ImageSet, nearest: np.ndarray | None
) -> dict[str, Any]:
    """A strip for each class, one of noise, and a short one for the first few in `order`."""
    scale = min(_scale(shown), (PAGE_PIXELS / shown.images[..., 0].size) ** 0.5)
    columns = int(np.bincount(shown.labels).max())

    def strips(images: ImageSet, labels: Sequence[int], count: int) -> dict[int, str]:
        own = {k: images.select(images.labels == k).select(slice(count)) for k in labels}
        return {label: _sheet(each, scale, count) for label, each in own.items()}

    private = None if nearest is None else replace(shown, images=nearest)
    return {
        "pictures": strips(shown, order, columns),
        "glimpses": strips(shown, order[:GLIMPSE_CLASSES], min(columns, GLIMPSE_IMAGES)),
        "nearest": strips(private, order, columns) if private else {},
        "noise": _sheet(noise.first_per_class(1).select(slice(columns)), scale, columns),
    }


def each_of(images: ImageSet) -> list[str]:
    return [_sheet(images.select(slice(k, k + 1)), _scale(images), 1) for k in range(len(images))]


def roc_curves(attacks: Sequence[dict[str, Any]], non_members: int) -> str:
    curves = {ATTACK_TITLES[each["name"]]: (each["fpr"], each["tpr"]) for each in attacks}
    png = io.BytesIO()
    roc_figure(curves, min(0.1, max(1e-3, 1 / non_members))).savefig(png, format="png", dpi=130)
    return _url(png.getvalue())


def _scale(images: ImageSet) -> float:
    return min(1, LARGEST_SIDE / max(images.input_shape[1:]))


def _sheet(images: ImageSet, scale: float, columns: int) -> str:
    height, width = (max(1, round(scale * side)) for side in images.input_shape[1:])
    return _url(plots.png_bytes(plots.tile(images.resized(height, width).images, columns)))


def _url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
