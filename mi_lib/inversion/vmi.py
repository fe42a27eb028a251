"""VMI, the variational attack (Wang et al., 2021): fit a distribution over a GAN's latents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mi_lib.hardware import send
from mi_lib.inversion.attack import Scene, one_group_per_class
from mi_lib.inversion.gmi import LatentAttack
from mi_lib.models.gan import TrainDCGAN, descend
from mi_lib.settings import Count, Weight, added_later


class GaussianMixture(nn.Module):
    """q(z): equally likely diagonal Gaussians."""

    def __init__(self, means: Tensor) -> None:
        super().__init__()
        self.means = nn.Parameter(means)
        self.log_scales = nn.Parameter(torch.full_like(means, -0.5))

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        components, latent = self.means.shape
        which = send(torch.randint(components, (count,), generator=rng), self.means.device)
        noise = send(torch.randn(count, latent, generator=rng), self.means.device)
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
    steps: Count = 150  # for each class
    batch_size: Count = 20
    learning_rate: Weight = 0.2
    components: Count = 7
    kl_weight: Weight = 1e-3  # Table IV's w
    # The classes share each batch, and so their steps. Only then can statistics be matched.
    together: bool = added_later(False)

    def groups(self, labels: Tensor) -> Sequence[Tensor]:
        return [torch.arange(len(labels))] if self.together else one_group_per_class(labels)

    def images_a_step(self, classes: int, per_class: int) -> int:
        return classes * (
            math.ceil(self.batch_size / classes) if self.together else self.batch_size
        )

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        gan = TrainDCGAN(scene.aux, scene.target.input_shape, self.gan)
        generator, _ = gan.networks(labels.device)
        objective, classes = self.objective(scene), labels.unique()
        if self.together:
            classes = torch.cat([classes, objective.filler_classes(classes, rng)])
        mixtures = [GaussianMixture(0.8 * generator.noise(self.components, rng)) for _ in classes]
        optimiser = torch.optim.Adam(nn.ModuleList(mixtures).parameters(), self.learning_rate)
        count = math.ceil(self.batch_size / len(classes))
        wanted = classes.repeat_interleave(count)
        for _ in scene.checkpoint.steps(self.steps, "VMI steps", *mixtures, optimiser, rng):
            samples = {q: q.sample(count, rng) for q in mixtures}
            loss = objective(generator(torch.cat(list(samples.values()))), wanted, rng)
            divergence = torch.stack([q.divergence(z) for q, z in samples.items()]).mean()
            descend(optimiser, loss + self.kl_weight * divergence, "VMI's loss")
        latents = torch.zeros(len(labels), generator.latent, device=labels.device)
        for label, q in zip(classes, mixtures, strict=True):
            latents[labels == label] = q.sample(int((labels == label).sum()), rng).detach()
        return torch.cat([generator(z) for z in latents.split(self.batch_size)])
