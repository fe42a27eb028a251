"""Patch-MI (Jang et al., arXiv 2312.07040): a GAN that is judged a patch at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.datasets.augment import (
    DRAWING_CROPS,
    HANDWRITING_VIEW,
    ROUGH_VIEW,
    SPARSE_CROPS,
    Crops,
    Warp,
    border,
)
from mi_lib.errors import MiLibError
from mi_lib.hardware import drawing_from
from mi_lib.inversion.attack import Attack, Scene, balanced_labels, one_group_per_class
from mi_lib.inversion.identity import identity_loss
from mi_lib.inversion.statistics import other_classes
from mi_lib.models.gan import Critic, Generator, adam, descend, gan_loss, patch_discriminator


@dataclass(frozen=True, kw_only=True)
class PatchMI(Attack):
    """Eq. 15. The defaults suit a small budget; `PatchMI.as_published()` follows the paper."""

    name = "patch-mi"
    uses_statistics = True
    steps: int = 550  # for each generator
    batch_size: int = 20
    learning_rate: float = 5e-3
    decay: bool = True  # the learning rate falls to 0 over the second half
    conditional: bool = True  # one generator for all classes, or one for each
    latent: int = 100
    generator_width: int = 16
    smooth: bool = True  # see `Generator`

    patch: int = 8
    stride: int = 4
    padding: int = 0
    jitter: bool = True  # shift the patch grid at random
    discriminator_width: int = 64
    instance_norm: bool = False
    pooling: Literal["none", "sum", "mean"] = "none"  # of the patch logits; eq. 14 has the sum
    least_squares: bool = False
    real_label: float = 0.9
    drawing_crops: Warp = SPARSE_CROPS  # how auxiliary drawings are varied

    identity_weight: float = 2.0  # λ
    view: Warp | None = ROUGH_VIEW
    view_share: float = 1.0
    average_probabilities: bool = False
    logit_weight: float = 0.1
    statistics_weight: float = 200.0
    margin: float = 15.0  # the cost of ink near the border of a drawing
    diversity_weight: float = 0.5

    @classmethod
    def as_published(cls) -> "PatchMI":
        """The paper's handwriting recipe, with its authors' settings where the text is silent."""
        return cls(
            steps=24_000,
            batch_size=64,
            learning_rate=1e-3,
            decay=False,
            conditional=False,
            generator_width=128,
            smooth=False,
            jitter=False,
            discriminator_width=256,
            instance_norm=True,
            pooling="sum",
            real_label=0.6,
            identity_weight=30.0,
            average_probabilities=True,
            diversity_weight=0.0,
            logit_weight=0.0,
            margin=0.0,
            drawing_crops=DRAWING_CROPS,
            view=HANDWRITING_VIEW,
        )

    def groups(self, labels: Tensor) -> Sequence[Tensor]:
        return [torch.arange(len(labels))] if self.conditional else one_group_per_class(labels)

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        target, device, classes = scene.target, labels.device, labels.unique().cpu()
        measure = self.statistics_weight > 0 and target.has_statistics
        if self.conditional and measure:  # the statistics describe all classes together
            classes = torch.cat([classes, other_classes(classes, target.classes, rng)])
        generator, critic = self._networks(scene, rng)
        optimisers = [adam(network, self.learning_rate) for network in (generator, critic)]
        crops = Crops(scene.aux, target.input_shape, self.drawing_crops)
        half = math.ceil(self.batch_size / 2)
        state = generator, critic, rng, *optimisers
        for step in scene.checkpoint.steps(self.steps, "Patch-MI steps", *state):
            ramp = min(1, 2 * (1 - step / self.steps)) if self.decay else 1
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = self.learning_rate * ramp
            # The two halves share their labels, which gives the diversity term its pairs.
            wanted = balanced_labels(classes, math.ceil(half / len(classes)), rng)[:half]
            wanted = wanted.repeat(2).to(device)
            fake = generator(generator.noise(len(wanted), rng), wanted)

            both = torch.cat([crops(len(fake), rng, device), fake.detach()])
            on_real, on_fake = self._judge(critic, both, rng).chunk(2)
            loss = self._gan_loss(on_real, self.real_label) + self._gan_loss(on_fake, 0)
            descend(optimisers[1], loss, "Patch-MI's discriminator")

            loss = self._gan_loss(self._judge(critic, fake, rng), 1)
            loss = loss + self._target_loss(scene, fake, wanted, rng, measure)
            descend(optimisers[0], loss + self._shape_loss(scene, fake), "Patch-MI")
        generator.eval().requires_grad_(False)
        batches = labels.split(self.batch_size)
        return torch.cat([generator(generator.noise(len(part), rng), part) for part in batches])

    def _networks(self, scene: Scene, rng: torch.Generator) -> tuple[Generator, Critic]:
        shape, classes = scene.target.input_shape, scene.target.classes if self.conditional else 1
        if self.patch > min(shape[1:]) + 2 * self.padding:
            raise MiLibError(f"patch={self.patch} does not fit in a {shape[1]}×{shape[2]} image.")
        norm = self.instance_norm and self._has_several_patches(shape[1:])
        with drawing_from(rng):
            generator = Generator(shape, self.latent, self.generator_width, classes, self.smooth)
            critic = patch_discriminator(
                shape[0], self.discriminator_width, self.patch, self.stride, self.padding, norm
            )
        for network in (generator, critic):
            network.to(scene.target.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return generator, critic

    def _has_several_patches(self, size: Sequence[int]) -> bool:
        return min(size) >= self.patch + 2 * self.stride

    def _judge(self, critic: Critic, images: Tensor, rng: torch.Generator) -> Tensor:
        if self.jitter and self._has_several_patches(images.shape[2:]):
            top, left = torch.randint(self.stride, (2,), generator=rng).tolist()
            images = images[..., top:, left:]
        logits = critic(images)
        if self.pooling == "none":
            return logits
        return logits.sum(dim=1) if self.pooling == "sum" else logits.mean(dim=1)

    def _gan_loss(self, logits: Tensor, label: float) -> Tensor:
        return gan_loss(logits, label, self.least_squares)

    def _shape_loss(self, scene: Scene, images: Tensor) -> Tensor:
        loss = -self.diversity_weight * diversity(images)
        if (paper := scene.aux.paper) is not None:
            ink = (images - paper).abs()
            loss = loss + self.margin * (border(images) * ink).mean()
        return loss

    def _target_loss(
        self, scene: Scene, images: Tensor, labels: Tensor, rng: torch.Generator, measure: bool
    ) -> Tensor | float:
        if not self.identity_weight and not measure:  # Figure 3: a plain GAN on patches
            return 0.0
        losses, moments = identity_loss(
            scene.target, images, labels, rng, self.view, view_share=self.view_share,
            average_probabilities=self.average_probabilities, logit_weight=self.logit_weight,
            measure=measure,
        )  # fmt: skip
        loss = self.identity_weight * losses.mean()
        return loss + self.statistics_weight * moments.divergence() if moments else loss


def diversity(images: Tensor) -> Tensor:
    """The mean log distance between the coarse shapes of each image and its twin in the batch."""
    first, second = F.avg_pool2d(images, 4).chunk(2)
    return ((first - second).abs().mean(dim=(1, 2, 3)) + 1e-4).log().mean()
