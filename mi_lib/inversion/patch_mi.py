"""Patch-MI (Jang et al., arXiv 2312.07040): a GAN that is judged a patch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from mi_lib.datasets.augment import CIFAR_VIEW, DRAWING_CROPS, HANDWRITING_VIEW, Crops, Warp
from mi_lib.errors import MiLibError
from mi_lib.hardware import drawing_from, send
from mi_lib.inversion.attack import Attack, Scene, batches_that_fit, one_group_per_class
from mi_lib.inversion.losses import Identity, Statistics, Term
from mi_lib.inversion.target import Target
from mi_lib.models.gan import GANLoop, Generator, patch_discriminator
from mi_lib.models.stacked import Stacked
from mi_lib.settings import Count, Natural, Share, Weight


@dataclass(frozen=True, kw_only=True)
class PatchMI(Attack):
    """The paper's method: eq. 15, with a generator for each class.

    The first four settings are the budget, narrowed here to suit a CPU. The others are the
    paper's, or its authors' code's where the text is silent. "paper" picks the value for
    handwriting or for photographs, by the auxiliary images.
    """

    name = "patch-mi"
    steps: Count = 700  # for each generator
    batch_size: Count = 16
    generator_width: Count = 16
    discriminator_width: Count = 64

    latent: Count = 100
    learning_rate: Weight = 1e-3
    patch: Count = 8
    stride: Count = 4
    padding: Natural = 0
    instance_norm: bool = True
    pooling: Literal["none", "sum", "mean"] = "sum"  # of the patch logits; eq. 14 has the sum
    least_squares: bool = False
    real_label: Share = 0.6
    drawing_crops: Warp = DRAWING_CROPS  # how auxiliary drawings are varied

    identity_weight: Weight | Literal["paper"] = "paper"  # λ
    view: Warp | Literal["paper"] | None = "paper"
    statistics_weight: Weight | Literal["paper"] = "paper"

    @staticmethod
    def as_published(photographs: bool = False) -> PatchMI:
        """The same method on its authors' budget, which needs a GPU."""
        steps, width = (34_400, 512) if photographs else (24_000, 256)
        return PatchMI(steps=steps, batch_size=64, generator_width=128, discriminator_width=width)

    def own_terms(self, photographs: bool) -> list[Term]:
        # The paper names a statistics loss for handwriting, but neither its form nor its weight.
        paper = (50.0, CIFAR_VIEW, 0.0) if photographs else (30.0, HANDWRITING_VIEW, 200.0)
        weight = paper[0] if self.identity_weight == "paper" else self.identity_weight
        view = paper[1] if self.view == "paper" else self.view
        statistics = paper[2] if self.statistics_weight == "paper" else self.statistics_weight
        return [Identity(weight, view=view, average_probabilities=True), Statistics(statistics)]

    def groups(self, labels: Tensor) -> Sequence[Tensor]:
        return one_group_per_class(labels)

    def images_a_step(self, classes: int, per_class: int) -> int:
        return classes * self.batch_size

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        objective, classes = self.objective(scene), self.classes_to_learn(scene, labels, rng)
        generator, discriminator = self.networks(scene, rng)
        crops = Crops(scene.aux, scene.target.input_shape, self.drawing_crops)
        judge = partial(self.judge, discriminator, rng=rng)
        loop = GANLoop(generator, discriminator, judge, self.real_label, self.least_squares)
        state = generator, discriminator, rng, *loop.optimisers
        for step in scene.checkpoint.steps(self.steps, f"{self.name} steps", *state):
            wanted = send(self.batch_labels(classes, rng), labels.device)
            fake = generator(generator.noise(len(wanted), rng), wanted)
            real = crops(len(fake), rng, labels.device)
            loop.step(real, fake, self.rate(step), partial(objective, labels=wanted, rng=rng))
        return self._sample(generator, labels, rng)

    def groups_at_once(self, target: Target) -> int:
        """A variant may draw its batches or judge them in ways that cannot be stacked."""
        fitting = batches_that_fit(target, self.batch_size) if type(self) is PatchMI else 1
        return fitting if fitting > 1 and target.keeps_parts_apart else 1

    def draw_together(
        self, scene: Scene, groups: Sequence[Tensor], rngs: Sequence[torch.Generator]
    ) -> Tensor:
        """`draw` for several classes at once. Each keeps its own networks, draws and statistics."""
        if len(groups) == 1:
            return self.draw(scene, groups[0], rngs[0])
        objective, device, count = self.objective(scene), scene.target.device, self.batch_size
        generators, discriminators = zip(*(self.networks(scene, rng) for rng in rngs), strict=True)
        generator, discriminator = Stacked(generators), Stacked(discriminators)
        crops = Crops(scene.aux, scene.target.input_shape, self.drawing_crops)
        wanted = torch.stack([labels[:1].repeat(count) for labels in groups])
        judge = partial(self.judge, discriminator, rng=rngs[0])
        loop = GANLoop(
            generator, discriminator, judge, self.real_label, self.least_squares, len(groups)
        )

        def loss(fake: Tensor) -> Tensor:
            return objective.summed_over(fake.transpose(0, 1), wanted, rngs)

        state = generator, discriminator, *rngs, *loop.optimisers
        for step in scene.checkpoint.steps(self.steps, f"{self.name} steps", *state):
            fake = generator(torch.stack([generators[0].noise(count, rng) for rng in rngs], dim=1))
            real = crops(wanted.numel(), rngs, device).unflatten(0, wanted.shape).transpose(0, 1)
            loop.step(real, fake, self.rate(step), loss)
        generator.unstack()
        return torch.cat(list(map(self._sample, generators, groups, rngs, strict=True)))

    def _sample(self, generator: Generator, labels: Tensor, rng: torch.Generator) -> Tensor:
        generator.eval().requires_grad_(False)
        batches = labels.split(self.batch_size)
        return torch.cat([generator(generator.noise(len(part), rng), part) for part in batches])

    def networks(self, scene: Scene, rng: torch.Generator) -> tuple[Generator, nn.Module]:
        """An untrained generator G, and the discriminator that gives each patch's logit D_i."""
        channels, *size = scene.target.input_shape
        if self.patch > min(size) + 2 * self.padding:
            raise MiLibError(f"patch={self.patch} does not fit in a {size[0]}×{size[1]} image.")
        norm = self.instance_norm and self.has_several_patches(size)
        with drawing_from(rng):
            generator = self.generator(scene)
            discriminator = patch_discriminator(
                channels, self.discriminator_width, self.patch, self.stride, self.padding, norm
            )
        for network in (generator, discriminator):
            network.to(scene.target.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return generator, discriminator

    def judge(self, discriminator: nn.Module, images: Tensor, rng: torch.Generator) -> Tensor:
        """Eq. 14: D(x) = Σ D_i(x)."""
        logits = discriminator(images)
        if self.pooling == "none":
            return logits
        return logits.sum(dim=-1) if self.pooling == "sum" else logits.mean(dim=-1)

    def has_several_patches(self, size: Sequence[int]) -> bool:
        return min(size) >= self.patch + 2 * self.stride

    # What a variant may change, besides its terms.

    def generator(self, scene: Scene) -> Generator:
        return Generator(scene.target.input_shape, self.latent, self.generator_width)

    def classes_to_learn(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        return labels.unique().cpu()

    def batch_labels(self, classes: Tensor, rng: torch.Generator) -> Tensor:
        return classes.repeat(self.batch_size)

    def rate(self, step: int) -> float:
        return self.learning_rate
