"""BMI, the baseline attack (Fredrikson et al., 2015): gradient descent on the pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mi_lib.datasets.augment import Warp
from mi_lib.inversion.attack import Attack, Scene
from mi_lib.inversion.losses import Identity, Term
from mi_lib.models.gan import descend
from mi_lib.settings import Count, Weight


@dataclass(frozen=True, kw_only=True)
class BMI(Attack):
    """Eq. 2: minimise −log p(y | x), with x the tanh of a Gaussian start."""

    name = "bmi"
    side_by_side = True
    steps: Count = 200
    learning_rate: Weight = 0.03
    view: Warp | None = None

    def own_terms(self, photographs: bool) -> list[Term]:
        return [Identity(view=self.view)]

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        objective, count = self.objective(scene), len(labels)
        labels = objective.with_fillers(labels, rng, self.batch_size)
        start = torch.randn(len(labels), *scene.target.input_shape, generator=rng)
        raw = start.to(labels.device).requires_grad_()
        optimiser = torch.optim.Adam([raw], self.learning_rate, fused=True)
        for _ in scene.checkpoint.steps(self.steps, "BMI steps", raw, optimiser, rng):
            descend(optimiser, count * objective(raw.tanh(), labels, rng, count), "BMI's loss")
        return raw.detach()[:count].tanh()
