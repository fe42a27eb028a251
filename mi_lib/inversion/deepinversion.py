"""DeepInversion (Yin et al., 2020): pixels that match BatchNorm's statistics, with no data."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.inversion.attack import Attack, Scene
from mi_lib.inversion.losses import FeatureDistribution, Identity, PixelNorm, Term, TotalVariation
from mi_lib.models.gan import descend
from mi_lib.settings import Count, Natural, Share, Weight, added_later


@dataclass(frozen=True, kw_only=True)
class DeepInversion(Attack):
    """Minimise −log p(y | x) + α_f R_feature(x) + α_tv R_TV(x) + α_l2 R_l2(x) over the pixels.

    The defaults were tuned on a ResNet-18 of digits. R_TV and R_l2 are scaled to RMS values.
    """

    name = "deepinversion"
    side_by_side = True
    steps: Count = 300
    batch_size: Count = 50
    learning_rate: Weight = 1.0  # falls to 0 along a cosine, at each size
    jitter: Natural = 2  # the largest random shift, in pixels
    statistics_weight: Weight = 0.1
    total_variation_weight: Weight = 2.0
    norm_weight: Weight = 0.0
    # Yin et al.'s additions for ImageNet.
    flip: bool = added_later(False)
    coarse_share: Share = added_later(0.0)  # of the steps, which come first, at half the size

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
        _, height, width = scene.target.input_shape
        takes_half = self.coarse_share and scene.target.takes(height // 2, width // 2)
        coarse_steps = round(self.coarse_share * self.steps) if takes_half else 0
        for step in scene.checkpoint.steps(self.steps, "DeepInversion steps", x, optimiser, rng):
            first, last = (0, coarse_steps) if step < coarse_steps else (coarse_steps, self.steps)
            cosine = (1 + math.cos(math.pi * (step - first) / (last - first))) / 2
            optimiser.param_groups[0]["lr"] = self.learning_rate * cosine
            loss = objective(self._shown(x, step < coarse_steps, rng), labels, rng, count)
            descend(optimiser, loss, "DeepInversion's loss")
            x.detach().clamp_(-1, 1)
        return x.detach()[:count]

    def _shown(self, x: Tensor, is_coarse: bool, rng: torch.Generator) -> Tensor:
        x, reach = (F.avg_pool2d(x, 2), self.jitter // 2) if is_coarse else (x, self.jitter)
        x = x.roll(torch.randint(-reach, reach + 1, (2,), generator=rng).tolist(), dims=(2, 3))
        return x.flip(3) if self.flip and torch.rand((), generator=rng) < 0.5 else x
