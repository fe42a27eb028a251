"""DeepInversion (Yin et al., 2020): pixels that match BatchNorm's statistics, with no data."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mi_lib.inversion.attack import Attack, Scene
from mi_lib.inversion.losses import FeatureDistribution, Identity, PixelNorm, Term, TotalVariation
from mi_lib.models.gan import descend
from mi_lib.settings import Count, Natural, Weight


@dataclass(frozen=True, kw_only=True)
class DeepInversion(Attack):
    """Minimise −log p(y | x) + α_f R_feature(x) + α_tv R_TV(x) + α_l2 R_l2(x) over the pixels.

    The defaults were tuned on a ResNet-18 of digits. R_TV and R_l2 are scaled to RMS values.
    """

    name = "deepinversion"
    side_by_side = True
    steps: Count = 300
    batch_size: Count = 50
    learning_rate: Weight = 1.0  # falls to 0 along a cosine
    jitter: Natural = 2  # the largest random shift, in pixels
    statistics_weight: Weight = 0.1
    total_variation_weight: Weight = 2.0
    norm_weight: Weight = 0.0

    def own_terms(self, photographs: bool) -> list[Term]:
        return [
            Identity(),
            FeatureDistribution(self.statistics_weight),
            TotalVariation(self.total_variation_weight),
            PixelNorm(self.norm_weight),
        ]

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        objective, count = self.objective(scene), len(labels)
        labels = objective.with_fillers(labels, rng, self.batch_size)
        start = torch.randn(len(labels), *scene.target.input_shape, generator=rng) / 2
        x = start.to(labels.device).requires_grad_()
        optimiser = torch.optim.Adam([x], betas=(0.5, 0.9), fused=True)
        for step in scene.checkpoint.steps(self.steps, "DeepInversion steps", x, optimiser, rng):
            cosine = (1 + math.cos(math.pi * step / self.steps)) / 2
            optimiser.param_groups[0]["lr"] = self.learning_rate * cosine
            shift = torch.randint(-self.jitter, self.jitter + 1, (2,), generator=rng).tolist()
            loss = objective(x.roll(shift, dims=(2, 3)), labels, rng, count)
            descend(optimiser, loss, "DeepInversion's loss")
            x.detach().clamp_(-1, 1)
        return x.detach()[:count]
