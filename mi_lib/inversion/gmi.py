"""GMI, the generative attack (Zhang et al., 2020): search the latent space of a GAN."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.augment import Warp
from mi_lib.inversion.attack import Attack, Scene
from mi_lib.inversion.losses import Identity, Term
from mi_lib.models.gan import DCGAN, TrainDCGAN, descend
from mi_lib.settings import Count, Weight
from mi_lib.store import Job


@dataclass(frozen=True, kw_only=True)
class LatentAttack(Attack):
    """An attack on the latent space of a DCGAN that was trained on the auxiliary images."""

    gan: DCGAN = DCGAN()
    view: Warp | None = None

    def own_terms(self, photographs: bool) -> list[Term]:
        return [Identity(view=self.view)]

    def priors(self, aux: Data | ImageSet, shape: tuple[int, int, int]) -> list[Job]:
        return [TrainDCGAN(aux, shape, self.gan)]


@dataclass(frozen=True, kw_only=True)
class GMI(LatentAttack):
    """Eq. 3: minimise −log p(y | G(z)) − realism · log σ(D(G(z))) over z, for each image."""

    name = "gmi"
    side_by_side = True
    steps: Count = 300
    learning_rate: Weight = 0.1
    realism: Weight = 0.15

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        gan = TrainDCGAN(scene.aux, scene.target.input_shape, self.gan)
        generator, critic = gan.networks(labels.device)
        objective, count = self.objective(scene), len(labels)
        labels = objective.with_fillers(labels, rng, self.batch_size)
        z = generator.noise(len(labels), rng).requires_grad_()
        optimiser = torch.optim.SGD([z], self.learning_rate, momentum=0.9)
        for _ in scene.checkpoint.steps(self.steps, "GMI steps", z, optimiser, rng):
            images = generator(z)
            loss = count * objective(images, labels, rng, count)
            loss = loss - self.realism * F.logsigmoid(critic(images)).sum()
            descend(optimiser, loss, "GMI's loss")
        return generator(z.detach()[:count])
