"""What a model's running statistics remember of its normalisation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize

from mi_lib.auditing.preprocessing.normalisation import Normalisation
from mi_lib.auditing.preprocessing.pipeline import Pipeline
from mi_lib.datasets.pictures import Pictures
from mi_lib.inversion import Target

BATCH, TRIALS = 48, 50
BATCH_PIXELS, SMALLEST_BATCH = 2**20, 20  # large pictures give each channel many more values


class StatisticsFit:
    """Compares pipelines that read the same pixels as `like`, and normalise them otherwise.

    Margins barely change with a model's contrast or brightness, where its statistics do.
    """

    def __init__(self, model: Target, sample: Pictures, like: Pipeline) -> None:
        count = np.clip(BATCH_PIXELS // np.prod(like.shape[1:]), SMALLEST_BATCH, BATCH)
        pictures = map(sample.open, range(min(count, len(sample))))
        self._model, self._pixels = model, np.stack([like.pixels(p, sample) for p in pictures])

    @torch.no_grad()
    def divergence(self, pipeline: Pipeline) -> float:
        _, moments = self._model.observe(
            pipeline.overall.apply(self._pixels).to(self._model.device)
        )
        assert moments
        return float(moments.divergence().nan_to_num(nan=torch.inf))

    def closest(self, pipelines: Sequence[Pipeline]) -> Pipeline:
        return min(pipelines, key=self.divergence)

    def fitted(self, start: Pipeline) -> Pipeline:
        """`start`, with its input shifted and scaled to suit the statistics best."""
        mean, std = np.array(start.normalisation.mean), np.array(start.normalisation.std)
        inputs = start.overall.apply(self._pixels)
        centre, spread = float(inputs.mean()), float(inputs.std())

        def moved(step: np.ndarray) -> Pipeline:
            new_std = std * np.exp(step[1])
            new_mean = mean + centre * std - (centre + step[0] * spread) * new_std
            return replace(start, normalisation=Normalisation.of(new_mean, new_std))

        options = {"maxfev": TRIALS, "initial_simplex": [[0, 0], [0.5, 0], [0, 0.5]]}
        best = minimize(
            lambda s: self.divergence(moved(s)), [0, 0], method="Nelder-Mead", options=options
        )
        return moved(best.x)
