"""Our variant of Patch-MI for small budgets: one generator for all classes, and more loss terms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from mi_lib.datasets.augment import ROUGH_VIEW, SPARSE_CROPS, Warp
from mi_lib.inversion.attack import Scene, balanced_labels
from mi_lib.inversion.losses import Border, Diversity, Identity, Statistics, Term
from mi_lib.inversion.patch_mi import PatchMI
from mi_lib.models.gan import Generator
from mi_lib.settings import Count, Share, Weight


@dataclass(frozen=True, kw_only=True)
class PatchMIPlus(PatchMI):
    """Each field here is a departure from the paper."""

    name = "patch-mi-plus"
    stored_as = "PatchMI"
    steps: Count = 550
    batch_size: Count = 20
    learning_rate: Weight = 5e-3
    decay: bool = True  # the learning rate falls to 0 over the second half
    conditional: bool = True  # one generator, so that a batch can hold every class
    smooth: bool = True  # see `Generator`

    jitter: bool = True  # shift the patch grid at random
    instance_norm: bool = False
    pooling: Literal["none", "sum", "mean"] = "none"
    real_label: Share = 0.9
    drawing_crops: Warp = SPARSE_CROPS

    identity_weight: Weight = 2.0
    view: Warp | None = ROUGH_VIEW
    view_share: Share = 1.0
    average_probabilities: bool = False
    logit_weight: Weight = 0.1
    statistics_weight: Weight = 200.0
    diversity_weight: Weight = 0.5
    margin: Weight = 15.0

    def own_terms(self, photographs: bool) -> list[Term]:
        identity = Identity(
            self.identity_weight, view=self.view, view_share=self.view_share,
            average_probabilities=self.average_probabilities, logit_weight=self.logit_weight,
        )  # fmt: skip
        return [
            identity,
            Statistics(self.statistics_weight),
            Diversity(self.diversity_weight),
            Border(self.margin),
        ]

    def groups(self, labels: Tensor) -> Sequence[Tensor]:
        return [torch.arange(len(labels))] if self.conditional else super().groups(labels)

    def images_a_step(self, classes: int, per_class: int) -> int:
        return self.batch_size * (1 if self.conditional else classes)

    def judge(self, discriminator: nn.Module, images: Tensor, rng: torch.Generator) -> Tensor:
        if self.jitter and self.has_several_patches(images.shape[2:]):
            top, left = torch.randint(self.stride, (2,), generator=rng).tolist()
            images = images[..., top:, left:]
        return super().judge(discriminator, images, rng)

    def generator(self, scene: Scene) -> Generator:
        shape, classes = scene.target.input_shape, scene.target.classes if self.conditional else 1
        return Generator(shape, self.latent, self.generator_width, classes, self.smooth)

    def classes_to_learn(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        classes = super().classes_to_learn(scene, labels, rng)
        if not self.conditional:
            return classes
        return torch.cat([classes, self.objective(scene).filler_classes(classes, rng)])

    def batch_labels(self, classes: Tensor, rng: torch.Generator) -> Tensor:
        """Balanced, and in pairs, so that every image has a classmate to differ from."""
        half = math.ceil(self.batch_size / 2)
        return balanced_labels(classes, math.ceil(half / len(classes)), rng)[:half].repeat(2)

    def rate(self, step: int) -> float:
        return self.learning_rate * (min(1, 2 * (1 - step / self.steps)) if self.decay else 1)
