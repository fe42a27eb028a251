"""VMI, the variational attack (Wang et al., 2021): fit a distribution over a GAN's latents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mi_lib.inversion.attack import Scene, one_group_per_class
from mi_lib.inversion.gmi import LatentAttack
from mi_lib.inversion.identity import identity_loss
from mi_lib.models.gan import TrainDCGAN, descend


class GaussianMixture(nn.Module):
    """q(z): equally likely diagonal Gaussians."""

    def __init__(self, means: Tensor) -> None:
        super().__init__()
        self.means = nn.Parameter(means)
        self.log_scales = nn.Parameter(torch.full_like(means, -0.5))

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        components, latent = self.means.shape
        which = torch.randint(components, (count,), generator=rng).to(self.means.device)
        noise = torch.randn(count, latent, generator=rng).to(self.means.device)
        return self.means[which] + self.log_scales[which].exp() * noise

    def divergence(self, z: Tensor) -> Tensor:
        """KL(q ‖ N(0, I)), estimated from the samples `z` of q."""
        standard = (z[:, None] - self.means) / self.log_scales.exp()
        log_q = (-standard.square() / 2 - self.log_scales).sum(dim=2).logsumexp(dim=1)
        return (log_q - math.log(len(self.means)) + z.square().sum(dim=1) / 2).mean()


@dataclass(frozen=True, kw_only=True)
class VMI(LatentAttack):
    """Eq. 4, corrected: minimise E_q[−log p(y | G(z))] + w · KL(q ‖ N(0, I)) for each class."""

    name = "vmi"
    steps: int = 150  # for each class
    batch_size: int = 20
    learning_rate: float = 0.2
    components: int = 7
    kl_weight: float = 1e-3  # Table IV's w

    def groups(self, labels: Tensor) -> Sequence[Tensor]:
        return one_group_per_class(labels)

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        gan = TrainDCGAN(scene.aux, scene.target.input_shape, self.gan)
        generator, _ = gan.networks(labels.device)
        q = GaussianMixture(0.8 * generator.noise(self.components, rng))
        optimiser = torch.optim.Adam(q.parameters(), self.learning_rate)
        wanted = labels[0].repeat(self.batch_size)
        for _ in scene.checkpoint.steps(self.steps, "VMI steps", q, optimiser, rng):
            z = q.sample(self.batch_size, rng)
            losses, _ = identity_loss(scene.target, generator(z), wanted, rng, self.view)
            descend(optimiser, losses.mean() + self.kl_weight * q.divergence(z), "VMI's loss")
        latents = q.sample(len(labels), rng).detach()
        return torch.cat([generator(z) for z in latents.split(self.batch_size)])
