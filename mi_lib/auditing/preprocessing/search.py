"""Finding the pipeline that a model fits best, by trying the usual ones on a sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from mi_lib.auditing.labels import output_labels
from mi_lib.auditing.preprocessing.normalisation import Normalisation
from mi_lib.auditing.preprocessing.pipeline import Pipeline
from mi_lib.datasets.pictures import Picture, Pictures
from mi_lib.errors import MiLibError
from mi_lib.inversion import Target
from mi_lib.progress import progress

Change = Mapping[str, Any]  # new values for some of a pipeline's fields
FIRST_LOOK, FINALISTS, ROUNDS, CHUNK = 32, 5, 5, 16
SHARPNESS = 4  # of the loss, for margins of root mean square 1


class Search:
    """Compares pipelines on one sample, image by image.

    Accuracy is too blunt for that: a model may get all its training images right when they are
    cropped otherwise, and yet no longer give them away. So this compares margins.
    """

    def __init__(self, model: Target, sample: Pictures, fixed: Normalisation | None = None) -> None:
        """`model` passes its input on unchanged. For test images, `fixed` is the normalisation."""
        self._model, self._sample, self._fixed = model, sample, fixed
        self._loss = loss_on_non_members if fixed else loss_on_members
        self._leads: dict[Pipeline, np.ndarray] = {}

    def best(self, start: Pipeline, changes: Callable[[Pipeline], Sequence[Change]]) -> Pipeline:
        """Make the most helpful change, for as long as one helps."""
        best = start
        for _ in progress(range(ROUNDS), "trying ways to read the images"):
            rivals = list(dict.fromkeys([best, *(replace(best, **c) for c in changes(best))]))
            losses = self._losses(rivals, FIRST_LOOK).mean(axis=1)
            finalists = [best, *(rivals[k] for k in np.argsort(losses, kind="stable")[:FINALISTS])]
            losses = self._losses(finalists).mean(axis=1)
            if losses.min() > losses[0] - 1e-6:
                break
            best = finalists[int(losses.argmin())]
        return best

    def pruned(self, found: Pipeline, start: Pipeline, least_z: Mapping[str, float]) -> Pipeline:
        """`found`, less each change from `start` that helps by under its `least_z`."""
        for name in changed_options(found, start):
            undone = replace(found, **{name: getattr(start, name)})
            if name in least_z and self.advantage(found, undone) < least_z[name]:
                found = undone
        return found

    def advantage(self, better: Pipeline, worse: Pipeline) -> float:
        """By how many standard errors the model fits `better` better."""
        gains = np.subtract(*self._losses([worse, better]))
        return float(gains.mean() * np.sqrt(len(gains) - 1) / (gains.std() + 1e-6))

    def loss(self, pipeline: Pipeline) -> float:
        return float(self._losses([pipeline]).mean())

    def _losses(self, pipelines: Sequence[Pipeline], count: int | None = None) -> np.ndarray:
        """Pipelines × the first `count` images."""
        count = min(count or len(self._sample), len(self._sample))
        for start in range(0, count, CHUNK):
            self._measure(pipelines, np.arange(start, min(start + CHUNK, len(self._sample))))
        return np.array([self._loss(self._leads[pipeline][:count]) for pipeline in pipelines])

    @torch.no_grad()
    def _measure(self, pipelines: Sequence[Pipeline], rows: np.ndarray) -> None:
        """A few pictures at a time, since they may be large."""
        part, pictures = self._sample.select(rows), list[Picture]()
        for pipeline in pipelines:
            known = self._leads.get(pipeline, np.zeros((0, 2)))
            if len(known) > rows[-1]:
                continue
            pictures = pictures or [part.open(row) for row in range(len(part))]
            labels = output_labels(part, pipeline.class_names)
            try:
                pixels = np.stack([pipeline.pixels(picture, part) for picture in pictures])
            except MiLibError:  # the user's transform may not take, say, a turned picture
                leads = np.full((len(part), 2), -1.0)
            else:
                inputs = (self._fixed or pipeline.overall).apply(pixels).to(self._model.device)
                leads = _leads(self._model(inputs).cpu().double().numpy(), labels)
            self._leads[pipeline] = np.concatenate([known, leads])


def changed_options(pipeline: Pipeline, start: Pipeline) -> list[str]:
    return [f.name for f in fields(start) if getattr(pipeline, f.name) != getattr(start, f.name)]


def loss_on_members(leads: np.ndarray) -> np.ndarray:
    """Training pushed every margin up, so small ones tell. Mere contrast would scale them all."""
    margins = leads[:, 0]
    return np.logaddexp(0, -SHARPNESS * margins / (np.sqrt(np.mean(margins**2)) + 1e-30))


def loss_on_non_members(leads: np.ndarray) -> np.ndarray:
    """Many of their margins are negative anyway, so the class's standing among all says more."""
    return loss_on_members(leads) / SHARPNESS - leads[:, 1]


def _leads(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """N×2: the margin of each image's class over the next, and its standard score among all."""
    own = labels[:, None] == np.arange(logits.shape[1])
    margins = logits[own] - np.where(own, -np.inf, logits).max(axis=1)
    standings = (logits[own] - logits.mean(axis=1)) / (logits.std(axis=1) + 1e-30)
    return np.nan_to_num(np.stack([margins, standings], axis=1), nan=-1, posinf=-1, neginf=-1)
