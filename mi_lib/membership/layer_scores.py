"""The weight attack's two passes over the candidates: one for the curvature, one for the scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.hardware import autocast, has_native_bf16
from mi_lib.inversion import Target
from mi_lib.membership.base import unchanged
from mi_lib.membership.case import Case
from mi_lib.membership.curvature import Curvature
from mi_lib.membership.layers import Layer, Signals, Trace, trace
from mi_lib.progress import progress
from mi_lib.settings import Count, Positive, Settings, Share
from mi_lib.stopwatch import Stopwatch

CURVATURE_IMAGES = 2000  # a random sample of the candidates, if they are more
KEPT_BYTES = 2**30  # of signals from the first pass, which the second need not compute again
SMALLEST_LAYER = 0.005  # of the chosen weights


class View(NamedTuple):
    """One guess at how training met an image."""

    progress: float  # of the weights, from the base (0) to the end (1)
    side: float = 1.0  # of a central crop
    mirrored: bool = False

    def of(self, images: Tensor) -> Tensor:
        height, width = size = images.shape[2:]
        top, left = (round(length * (1 - self.side) / 2) for length in size)
        crop = images[..., top : height - top, left : width - left]
        images = F.interpolate(crop, size, mode="bilinear") if self.side < 1 else images
        return images.flip(3) if self.mirrored else images


@dataclass(frozen=True)
class LayerScores:
    scores: np.ndarray  # candidates × views × layers: ⟨G, V⟩
    norms: np.ndarray  # the same shape: ‖a‖ ‖δ‖
    margins: np.ndarray  # candidates × views
    sizes: np.ndarray  # each layer's number of weights


@dataclass(frozen=True, kw_only=True)
class LayerReader(Settings):
    views: tuple[View, ...] = (View(0.8), View(0.65, 0.83, mirrored=True))
    depth: Share = 0.75  # of the changed weights, counted from the output, where most is stored
    most_weights: Count = 24_000_000
    damping: Positive = 0.03  # of a factor's mean diagonal
    # Where W has to stand in for ΔW, most of it is not the members' doing.
    depth_without_base: Share = 0.93
    damping_without_base: Positive = 0.5

    @torch.inference_mode(False)
    def __call__(self, case: Case) -> LayerScores:
        if self not in case.memo:
            case.memo[self] = self._read(case)
        return case.memo[self]

    def curvatures(self, case: Case) -> dict[Layer, Curvature]:
        """The layers worth reading, each with its ΔW and its factors, as yet empty."""
        changes = {}
        for layer, start in zip(case.layers(), case.layers(0), strict=True):
            if not unchanged(layer.weight, start.weight):
                changes[layer] = layer.matrix - start.matrix, self.damping
            elif not case.is_public(start):
                changes[layer] = layer.matrix, self.damping_without_base
        depth = self.depth_without_base if case.base is None else self.depth
        return {layer: Curvature(*changes[layer]) for layer in self._chosen(list(changes), depth)}

    @torch.inference_mode(False)
    def seconds(self, case: Case) -> Callable[[int], float]:
        """Roughly what a number of candidates would take, from one batch of the case's."""
        curvatures, rows = self.curvatures(case), case.batches()[0]
        if not curvatures:
            return lambda _: 0.0
        tracer = _Tracer(case, list(curvatures), self.views)
        list(tracer(rows))  # the first batch also builds each view's model
        clock = Stopwatch()
        traces = list(tracer(rows))
        tracing = clock.projected_seconds / len(rows)
        _add(curvatures, traces)
        adding = clock.projected_seconds / len(rows) - tracing
        first, second = tracing + adding, tracing + adding / 4
        return lambda count: min(count, CURVATURE_IMAGES) * first + count * second

    def _chosen(self, layers: list[Layer], depth: float) -> list[Layer]:
        sizes = np.array([layer.weight.numel() for layer in layers], int)
        later = sizes.sum() - sizes.cumsum()
        deep = later < depth * sizes.sum()
        rows = np.flatnonzero(deep & (sizes >= SMALLEST_LAYER * min(sizes[deep].sum(), 10**7)))
        # Past the budget, a fixed random choice keeps every depth and kind of layer.
        rows = np.random.default_rng(0).permutation(rows)
        within = sizes[rows].cumsum() - sizes[rows] < self.most_weights
        return [layers[row] for row in sorted(rows[within])]

    def _read(self, case: Case) -> LayerScores:
        curvatures = self.curvatures(case)
        layers, shape = list(curvatures), (len(case.labels), len(self.views))
        sizes = np.array([layer.weight.numel() for layer in layers])
        if not layers:
            return LayerScores(np.zeros((*shape, 0)), np.zeros((*shape, 0)), np.zeros(shape), sizes)
        tracer, batches = _Tracer(case, layers, self.views), case.batches()
        kept: dict[int, list[Trace]] = {}
        sampled = batches[: -(-CURVATURE_IMAGES // len(batches[0]))]
        for index, rows in enumerate(progress(sampled, "membership: curvature")):
            traces = list(tracer(rows))
            _add(curvatures, traces)
            size = sum(a.nbytes + delta.nbytes for _, signals in traces for a, delta in signals)
            if size * len(sampled) < KEPT_BYTES:  # a part would save little time for its memory
                kept[index] = traces
        directions = [curvature.solve() for curvature in curvatures.values()]

        found = []
        for index, rows in enumerate(progress(batches, "membership: scores")):
            traces = kept.pop(index, []) or list(tracer(rows))
            found.append(torch.stack([_read_off(layers, directions, *t) for t in traces], dim=1))
        table = torch.cat(found).cpu().double().nan_to_num(0, 0, 0).numpy()
        table = table[np.argsort(np.concatenate(batches))]
        return LayerScores(table[..., 1::2], table[..., 2::2], table[..., 0], sizes)


def _add(curvatures: dict[Layer, Curvature], traces: list[Trace]) -> None:
    for margins, signals in traces:
        for (layer, curvature), pair in zip(curvatures.items(), signals, strict=True):
            curvature.add(*layer.rows(pair, len(margins)))


def _read_off(
    layers: list[Layer], directions: list[Tensor], margins: Tensor, signals: list[Signals]
) -> Tensor:
    """A row an image: its margin, then each layer's score and norm."""
    columns, count = [margins], len(margins)
    for layer, direction, pair in zip(layers, directions, signals, strict=True):
        a, delta = layer.rows(pair, count)
        response = (a.flatten(1, 2) @ direction.mT.to(a.dtype)).view(delta.shape)
        columns.append((response.float() * delta).sum(dim=(0, 2, 3)))
        norms = (
            x.movedim(layer.batch_axis, 0).reshape(count, -1).float().norm(dim=1) for x in pair
        )
        columns.append(next(norms) * next(norms))
    return torch.stack(columns, dim=1)


class _Tracer:
    """Runs each view of some candidates, in bf16 if the model's margins bear it."""

    def __init__(self, case: Case, layers: list[Layer], views: Sequence[View]) -> None:
        self._case, self._layers = case, layers
        drawings = case.candidates.background is not None  # training does not mirror those
        self._views = [v._replace(mirrored=v.mirrored and not drawings) for v in views]
        self._bf16 = _bears_bf16(case.target(), case.batch(case.batches()[0][:8])[0])

    def __call__(self, rows: np.ndarray) -> Iterator[Trace]:
        images, labels = self._case.batch(rows)
        for view in self._views:
            target, shown = self._case.target(view.progress), view.of(images)
            with torch.autocast(images.device.type, torch.bfloat16, enabled=self._bf16):
                traced = trace(target, self._layers, shown, labels)
            yield traced


@torch.no_grad()
def _bears_bf16(target: Target, images: Tensor) -> bool:
    if not has_native_bf16(target.device):
        return False
    exact = target(images)
    with autocast(target.device):
        error = target(images) - exact
    return bool(error.norm() < 0.05 * (exact - exact.mean(dim=1, keepdim=True)).norm())
