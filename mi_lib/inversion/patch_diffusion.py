"""Patch diffusion: a short-sighted denoiser supplies the strokes, and the target arranges them.

It joins classifier guidance (Dhariwal and Nichol, 2021) to statistics matching (Yin et al., 2020).
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mi_lib.checkpoint import require_finite
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.augment import ROUGH_VIEW, Warp, border
from mi_lib.inversion.attack import Attack, Scene
from mi_lib.inversion.losses import Identity, Statistics, Term
from mi_lib.inversion.objective import Objective
from mi_lib.models.denoiser import SIDE, PatchPrior, TrainDenoiser
from mi_lib.settings import Count, Share, Weight
from mi_lib.store import Job


class Kind(NamedTuple):
    """What differs between drawings and photographs."""

    sigmas: tuple[float, float]  # the first and last noise levels
    guidance: float  # these two multiply the settings of the same name
    statistics_weight: float


DRAWINGS, PHOTOGRAPHS = Kind((3.0, 0.05), 1, 1), Kind((1.5, 0.03), 2, 0.3)


@dataclass(frozen=True, kw_only=True)
class PatchDiffusion(Attack):
    name = "patch-diffusion"
    steps: Count = 100  # noise levels
    batch_size: Count = 50
    prior: PatchPrior = PatchPrior()

    guidance: Weight = 0.5  # the target's push, in units of σ
    momentum: Share = 0.6
    noise: Weight = 1.1  # over 1, it gives back the variety that repeated denoising takes away
    through_denoiser: bool = True
    logit_weight: Weight = 0.2
    statistics_weight: Weight = 600.0
    view: Warp | None = ROUGH_VIEW
    view_share: Share = 0.5

    # For drawings only, in units of σ.
    margin: Weight = 0.5  # pulls the border towards the blank background
    consensus: Weight = 0.1  # pulls each image towards its class's mean, where stray strokes cancel

    def own_terms(self, photographs: bool) -> list[Term]:
        kind = PHOTOGRAPHS if photographs else DRAWINGS
        return [
            Identity(view=self.view, view_share=self.view_share, logit_weight=self.logit_weight),
            Statistics(kind.statistics_weight * self.statistics_weight),
        ]

    def objective(self, scene: Scene, sigma: float = 0.0) -> Objective:
        """At one noise level."""
        terms = []
        for term in self.loss_terms(photographs=scene.aux.background is None):
            if term.needs_statistics:  # blurred early images cannot match them, so they fade in
                term = replace(term, weight=term.weight / (1 + sigma**2))
            elif isinstance(term, Identity) and not scene.target.has_statistics:
                term = replace(term, logit_weight=0.0)  # unchecked, it draws caricatures
            terms.append(term)
        return Objective(terms, scene.target, scene.aux.background_level)

    def priors(self, aux: Data | ImageSet, shape: tuple[int, int, int]) -> list[Job]:
        return [TrainDenoiser(aux, shape[0], self.prior)]

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        return deque(self.trajectory(scene, labels, rng), maxlen=1).pop()

    def trajectory(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Iterator[Tensor]:
        """The denoised images at each noise level, and then the finished ones."""
        target, device, background = scene.target, labels.device, scene.aux.background_level
        channels, *size = target.input_shape
        denoiser = TrainDenoiser(scene.aux, channels, self.prior).denoiser(device)
        kind = PHOTOGRAPHS if background is None else DRAWINGS
        sigmas = np.geomspace(*kind.sigmas, self.steps)
        # A drawing's strokes grow with the image, so it is drawn at the prior's scale and resized.
        zoom = 1 if background is None else SIDE / math.sqrt(math.prod(size))
        count, labels = (
            len(labels),
            self.objective(scene).with_fillers(labels, rng, self.batch_size),
        )
        clean = denoiser.mean.repeat(len(labels), channels, *(round(zoom * side) for side in size))
        velocity = torch.zeros_like(clean)

        def noisy(spread: float) -> Tensor:
            return clean + spread * torch.randn(clean.shape, generator=rng).to(device)

        for step in scene.checkpoint.steps(self.steps, "noise levels", clean, velocity, rng):
            sigma = float(sigmas[step])
            x = noisy(self.noise * sigma).requires_grad_(self.through_denoiser)
            denoised = denoiser(x, sigma).requires_grad_()
            images = _resized(denoised, size)
            loss = self.objective(scene, sigma)(images, labels, rng, count)
            require_finite(loss, "Patch diffusion's loss", "Check the model's mean and std")
            (gradient,) = torch.autograd.grad(loss, x if self.through_denoiser else denoised)
            velocity.lerp_(_unit_rms(gradient), 1 - self.momentum)
            pull = -kind.guidance * self.guidance * velocity
            if background is not None:
                pull += self._tidying(denoised.detach(), labels, background)
            clean.copy_(denoised.detach().clamp(-1, 1) + sigma * pull)
            yield images[:count].detach()
        sigma = float(sigmas[-1])
        yield _resized(denoiser(noisy(sigma), sigma), size)[:count].clamp(-1, 1)

    def _tidying(self, images: Tensor, labels: Tensor, background: float) -> Tensor:
        alike = F.normalize((labels[:, None] == labels).float(), p=1)
        class_means = (alike @ images.flatten(1)).view(images.shape)
        return self.margin * border(images) * (background - images) + self.consensus * (
            class_means - images
        )


def _resized(images: Tensor, size: list[int]) -> Tensor:
    return (
        images if list(images.shape[2:]) == size else F.interpolate(images, size, mode="bilinear")
    )


def _unit_rms(gradient: Tensor) -> Tensor:
    """Each image's own. Dividing by the peak first keeps tiny gradients from underflowing."""
    scaled = F.normalize(gradient.flatten(1), p=math.inf, eps=1e-37)
    return (F.normalize(scaled) * math.sqrt(scaled.shape[1])).view(gradient.shape)
