"""BMI, the baseline attack (Fredrikson et al., 2015): gradient descent on the pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mi_lib.datasets.augment import Warp
from mi_lib.inversion.attack import Attack, Scene
from mi_lib.inversion.identity import identity_loss
from mi_lib.models.gan import descend


@dataclass(frozen=True, kw_only=True)
class BMI(Attack):
    """Eq. 2: minimise −log p(y | x), with x the tanh of a Gaussian start."""

    name = "bmi"
    steps: int = 200
    learning_rate: float = 0.03
    view: Warp | None = None

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        start = torch.randn(len(labels), *scene.target.input_shape, generator=rng)
        raw = start.to(labels.device).requires_grad_()
        optimiser = torch.optim.Adam([raw], self.learning_rate, fused=True)
        for _ in scene.checkpoint.steps(self.steps, "BMI steps", raw, optimiser, rng):
            losses, _ = identity_loss(scene.target, raw.tanh(), labels, rng, self.view)
            descend(optimiser, losses.sum(), "BMI's loss")
        return raw.detach().tanh()
