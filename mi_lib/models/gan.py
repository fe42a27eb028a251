"""DCGAN's generator and discriminator, Patch-MI's patch discriminator, and their training."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mi_lib.checkpoint import Checkpoint, require_finite
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.augment import DRAWING_CROPS, Crops, Warp
from mi_lib.hardware import autocast, default_device, drawing_from, random_stream, send
from mi_lib.settings import Count, Settings, Weight, added_later
from mi_lib.store import Job, Result


class Generator(nn.Module):
    """z → 4·width × H/8 × W/8 → 2·width → width → image. Conditional if `classes` > 1.

    `smooth` interpolates the last doubling, which rules out the pixel-level patterns that fool a
    classifier, and starts from a flat image.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        latent: int,
        width: int,
        classes: int = 1,
        smooth: bool = False,
    ) -> None:
        super().__init__()
        channels, self.height, self.width = shape
        self.latent = latent
        seed_shape = (math.ceil(self.height / 8), math.ceil(self.width / 8), 4 * width)
        self.project = nn.Sequential(
            nn.Linear(latent, math.prod(seed_shape)), nn.Unflatten(1, seed_shape)
        )
        self.class_code = nn.Embedding(classes, latent) if classes > 1 else None
        self.upsample = nn.Sequential()
        for inputs, outputs in [(4 * width, 2 * width), (2 * width, width), (width, channels)]:
            self.upsample.extend([nn.BatchNorm2d(inputs), nn.LeakyReLU(0.2, inplace=True)])
            self.upsample.append(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1))
        if smooth:
            last = nn.Conv2d(width, channels, 3, padding=1, padding_mode="replicate")
            last.weight.data *= 0.1
            self.upsample[-1] = nn.Sequential(last, nn.Upsample(scale_factor=2, mode="bilinear"))

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        if self.class_code is not None:
            z = z + self.class_code(labels)
        with autocast(z.device):
            images = self.upsample(self.project(z).permute(0, 3, 1, 2))
        return images[..., : self.height, : self.width].float().tanh()

    def noise(self, count: int, rng: torch.Generator) -> Tensor:
        z = torch.randn(count, self.latent, generator=rng)
        return send(z, next(self.parameters()).device)


class Critic(nn.Sequential):
    """Layers that end in logits, N × (one for each place that is judged)."""

    def forward(self, images: Tensor) -> Tensor:
        with autocast(images.device):
            return super().forward(images).flatten(1).float()


def image_discriminator(shape: tuple[int, int, int], width: int) -> Critic:
    """DCGAN's: one logit for the whole image. GroupNorm keeps images independent of their batch."""
    channels, height, across = shape
    layers: list[nn.Module] = [nn.Conv2d(channels, width, 4, 2, 1), nn.LeakyReLU(0.2)]
    for inputs in (width, 2 * width):
        layers += [nn.Conv2d(inputs, 2 * inputs, 4, 2, 1), nn.GroupNorm(1, 2 * inputs)]
        layers.append(nn.LeakyReLU(0.2))
    return Critic(*layers, nn.Conv2d(4 * width, 1, (height // 8, across // 8)))


def patch_discriminator(
    channels: int, width: int, patch: int, stride: int, padding: int = 0, norm: bool = False
) -> Critic:
    """Figure 2: one convolution embeds each patch, and 1×1 convolutions give its logit D_i."""
    layers: list[nn.Module] = [nn.Conv2d(channels, width, patch, stride, padding)]
    for _ in range(2):
        layers += [nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(width, width, 1)]
        layers += [nn.InstanceNorm2d(width)] if norm else []
    return Critic(*layers, nn.LeakyReLU(0.2), nn.Conv2d(width, 1, 1))


def descend(optimiser: torch.optim.Optimizer, loss: Tensor, what: str) -> None:
    """One step, which computes the gradients of the optimiser's own parameters and no others."""
    require_finite(loss, what)
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()


class GANLoop:
    """Trains a generator and a discriminator in turn. `judge` maps images to logits through it.

    With `copies` of each that are `Stacked`, their losses add up.
    """

    def __init__(
        self,
        generator: nn.Module,
        discriminator: nn.Module,
        judge: Callable[[Tensor], Tensor],
        real_label: float,
        least_squares: bool = False,
        copies: int = 1,
    ) -> None:
        self._copies = copies
        self._judge, self._real_label, self._least_squares = judge, real_label, least_squares
        self.optimisers = [
            torch.optim.Adam(network.parameters(), betas=(0.5, 0.999), fused=True)
            for network in (generator, discriminator)
        ]

    def step(
        self,
        real: Tensor,
        fake: Tensor,
        learning_rate: float,
        objective: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """The generator's loss is the non-saturating one, plus `objective` of its images."""
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate
        on_real, on_fake = self._judge(torch.cat([real, fake.detach()])).chunk(2)
        loss = self._loss(on_real, self._real_label) + self._loss(on_fake, 0)
        descend(self.optimisers[1], loss, "The discriminator")
        loss = self._loss(self._judge(fake), 1)
        descend(self.optimisers[0], loss + objective(fake) if objective else loss, "The generator")

    def _loss(self, logits: Tensor, label: float) -> Tensor:
        """How far the logits are from saying `label`, where 1 is real and 0 is generated."""
        loss = F.mse_loss if self._least_squares else F.binary_cross_entropy_with_logits
        return self._copies * loss(logits, torch.full_like(logits, label))


@dataclass(frozen=True, kw_only=True)
class DCGAN(Settings):
    """The settings of the whole-image GAN that GMI and VMI share."""

    steps: Count = 2500
    width: Count = 16
    latent: Count = 128
    batch_size: Count = 32
    learning_rate: Weight = 1e-3
    drawing_crops: Warp = added_later(DRAWING_CROPS)


@dataclass(frozen=True)
class TrainDCGAN(Job):
    aux: Data | ImageSet
    shape: tuple[int, int, int]
    settings: DCGAN

    def _build(self) -> nn.ModuleList:
        with drawing_from(random_stream(0)):
            generator = Generator(self.shape, self.settings.latent, self.settings.width)
            pair = nn.ModuleList([generator, image_discriminator(self.shape, self.settings.width)])
        return pair.to(memory_format=torch.channels_last)

    def compute(self, checkpoint: Checkpoint) -> Result:
        device, rng, settings = default_device(), random_stream(1), self.settings
        generator, discriminator = pair = self._build().to(device)
        assert isinstance(generator, Generator)
        crops = Crops(self.aux.load(), self.shape, settings.drawing_crops)
        loop = GANLoop(generator, discriminator, discriminator, real_label=0.9)
        state = pair, rng, *loop.optimisers
        for _ in checkpoint.steps(settings.steps, "training the DCGAN", *state):
            fake = generator(generator.noise(settings.batch_size, rng))
            loop.step(crops(len(fake), rng, device), fake, settings.learning_rate)
        return Result(pair.state_dict(), {})

    def networks(self, device: torch.device | str = "cpu") -> tuple[Generator, Critic]:
        """The trained generator and discriminator, frozen."""
        pair = self._build()
        pair.load_state_dict(self.result().tensors)
        return tuple(pair.to(device).eval().requires_grad_(False))  # type: ignore[return-value]
