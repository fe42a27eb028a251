"""Patch diffusion: a short-sighted denoiser supplies the strokes, and the target arranges them.

It joins classifier guidance (Dhariwal and Nichol, 2021) to statistics matching (Yin et al., 2020).
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mi_lib.checkpoint import require_finite
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.augment import ROUGH_VIEW, Warp, border
from mi_lib.hardware import normal_noise, random_stream
from mi_lib.inversion.attack import Attack, Scene
from mi_lib.inversion.attention import FixedAttention
from mi_lib.inversion.guidance import natural_direction, unit_rms, with_colours_of
from mi_lib.inversion.losses import Identity, Statistics, Term
from mi_lib.inversion.objective import Objective
from mi_lib.inversion.stages import Size, Stage, aligned_stages, drawing_stages, photograph_stages
from mi_lib.inversion.target import Target
from mi_lib.inversion.thin_convolution import speed_up_thin_convolutions
from mi_lib.models.aligned_denoiser import AlignedDenoiser, are_aligned
from mi_lib.models.denoiser import PatchPrior, TrainDenoiser
from mi_lib.settings import Count, Share, Weight, added_later
from mi_lib.store import Job


class Kind(NamedTuple):
    """What multiplies the settings of the same names."""

    noise: float
    statistics_weight: float


DRAWINGS, PHOTOGRAPHS, ALIGNED = Kind(1, 1), Kind(0.5, 0.1), Kind(0.9, 0.1)
CPU_BATCH_PIXELS, SMALLEST_BATCH = 2**19, 20  # more large images at once would only take memory


@dataclass(frozen=True, kw_only=True)
class PatchDiffusion(Attack):
    name = "patch-diffusion"
    revision = 3
    side_by_side = True
    steps: Count = 100  # noise levels of a drawing; other kinds take `stages` in proportion
    batch_size: Count = 50
    prior: PatchPrior = PatchPrior()
    # Whether to take the whole-image prior. By default the auxiliary images decide.
    aligned: bool | None = added_later(None)

    guidance: Weight = 0.5  # the target's push, in units of σ
    momentum: Share = 0.6
    noise: Weight = 1.1  # over 1, it gives back the variety that repeated denoising takes away
    through_denoiser: bool = True
    logit_weight: Weight = 0.2
    statistics_weight: Weight = 600.0
    view: Warp | None = ROUGH_VIEW  # on photographs this default stands for each stage's own

    # For drawings only. The last two are in units of σ.
    view_share: Share = 0.5
    margin: Weight = 0.5  # pulls the border towards the blank background
    consensus: Weight = 0.1  # pulls each image towards its class's mean, where stray strokes cancel

    def own_terms(self, photographs: bool) -> list[Term]:
        """A photograph is seen through its view alone, so it needs no second one."""
        kind, view = (PHOTOGRAPHS, None) if photographs else (DRAWINGS, self.view)
        return [
            Identity(view=view, view_share=self.view_share, logit_weight=self.logit_weight),
            Statistics(kind.statistics_weight * self.statistics_weight),
        ]

    def objective(self, scene: Scene, sigma: float = 0.0, statistics: float = 1.0) -> Objective:
        """At one noise level. `statistics` multiplies the weight of such terms."""
        terms, photographs = [], scene.aux.background is None
        for term in self.loss_terms(photographs):
            if term.needs_statistics:  # blurred early images cannot match them, so they fade in
                term = replace(term, weight=statistics * term.weight / (1 + sigma**2))
            elif isinstance(term, Identity) and not (photographs or scene.target.has_statistics):
                term = replace(term, logit_weight=0.0)  # unchecked, it draws caricatures
            terms.append(term)
        return Objective(terms, scene.target, scene.aux.background_level)

    def kind(self, aux: ImageSet) -> Kind:
        if aux.background is not None:
            return DRAWINGS
        aligned = are_aligned(aux) if self.aligned is None else self.aligned
        return ALIGNED if aligned else PHOTOGRAPHS

    def stages(self, target: Target, aux: ImageSet) -> list[Stage]:
        plans = {DRAWINGS: drawing_stages, PHOTOGRAPHS: photograph_stages, ALIGNED: aligned_stages}
        return plans[self.kind(aux)](target)

    def passes_an_image(self, target: Target, aux: ImageSet) -> float:
        """Known in advance. A smaller image counts as its share of the input's pixels."""
        pixels = sum(s.levels(self.steps) * math.prod(s.shown) for s in self.stages(target, aux))
        terms = self.loss_terms(photographs=aux.background is None)
        views = 1 + sum(term.extra_passes for term in terms if term.weight)
        return views * pixels / math.prod(target.input_shape[1:])

    def priors(self, aux: Data | ImageSet, shape: tuple[int, int, int]) -> list[Job]:
        is_at_hand = not (isinstance(aux, Data) and aux.missing)
        if is_at_hand and self.kind(aux.load()) is ALIGNED:
            return []
        return [TrainDenoiser(aux, shape[0], self.prior)]

    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        most = max(SMALLEST_BATCH, CPU_BATCH_PIXELS // math.prod(scene.target.input_shape[1:]))
        if len(labels) <= most or not labels.is_cpu or self.kind(scene.aux) is DRAWINGS:
            return deque(self.trajectory(scene, labels, rng), maxlen=1).pop()
        groups = replace(self, batch_size=most).groups(labels)
        images = torch.zeros(len(labels), *scene.target.input_shape)
        seed = int(torch.randint(2**31, (), generator=rng))
        for index in scene.checkpoint.steps(len(groups), "batches", images):
            rows = groups[index]
            images[rows] = self.draw(scene, labels[rows], random_stream(seed, index))
        return images

    def trajectory(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Iterator[Tensor]:
        """The denoised images at each noise level, and then the finished ones."""
        device, channels = labels.device, scene.target.input_shape[0]
        size = scene.target.input_shape[1:]
        kind, stages = self.kind(scene.aux), self.stages(scene.target, scene.aux)
        denoiser = self._denoiser(scene.aux, (channels, *stages[0].canvas)).to(device)
        speed_up_thin_convolutions(denoiser)
        count = len(labels)
        labels = self.objective(scene).with_fillers(labels, rng, self.batch_size)
        canvases = [torch.zeros(len(labels), channels, *s.canvas, device=device) for s in stages]
        velocities = [torch.zeros_like(canvas) for canvas in canvases]
        removed = torch.zeros_like(canvases[-1])  # the noise that the last level took away, over σ
        canvases[0] += denoiser.get_buffer("mean")
        levels = [
            (index, float(sigma))
            for index, stage in enumerate(stages)
            for sigma in np.geomspace(*stage.sigmas, stage.levels(self.steps))
        ]

        def denoise(clean: Tensor, sigma: float, spread: float, kept: float) -> Tensor:
            noise = normal_noise(clean.shape, rng, device)
            if kept:  # as in DDIM (Song et al., 2021)
                noise = kept * removed + math.sqrt(1 - kept**2) * noise
            denoised = denoiser(noisy := clean + spread * noise, sigma)
            if isinstance(denoiser, AlignedDenoiser):
                denoised = denoiser.with_build_of(clean, denoised, sigma)
            elif kind is PHOTOGRAPHS:
                denoised = with_colours_of(clean, denoised, sigma)
            if kept:
                removed.copy_((noisy - denoised.clamp(-1, 1)).detach() / sigma)
            return denoised

        # Networks with BatchNorm seldom attend, and the mode would slow each of their operations.
        may_attend = kind is PHOTOGRAPHS and not scene.target.has_statistics
        state = *canvases, *velocities, removed, rng
        for step in scene.checkpoint.steps(len(levels), "noise levels", *state):
            index, sigma = levels[step]
            stage, clean, velocity = stages[index], canvases[index], velocities[index]
            if step and levels[step - 1][0] != index:
                clean.copy_(F.interpolate(canvases[index - 1], stage.canvas, mode="bicubic"))
            through = self.through_denoiser and stage.through_denoiser
            start = clean.clone().requires_grad_(through)
            spread = kind.noise * stage.noise * self.noise * sigma
            denoised = denoise(start, sigma, spread, stage.kept_noise).requires_grad_()
            shown = self._shown(denoised, stage, rng)
            with FixedAttention() if may_attend else nullcontext():
                objective = self.objective(scene, sigma, stage.statistics_weight)
                loss = objective(shown, labels, rng, count)
            require_finite(loss, "Patch diffusion's loss", "Check the model's mean and std")
            (gradient,) = torch.autograd.grad(loss, start if through else denoised)
            denoised = denoised.detach()
            if kind is PHOTOGRAPHS:
                gradient = natural_direction(gradient, stage.centring)
            velocity.lerp_(unit_rms(gradient), 1 - self.momentum)
            pull = -stage.guidance * self.guidance * velocity
            if kind is not ALIGNED:
                pull += self._tidying(denoised, labels, scene.aux.background_level)
            clean.copy_(denoised.clamp(-1, 1) + sigma * pull)
            yield _resized(denoised[:count], size)
        sigma = levels[-1][1]
        finished = denoise(canvases[-1], sigma, sigma, stages[-1].kept_noise)
        yield _resized(finished, size)[:count].clamp(-1, 1)

    def _denoiser(self, aux: ImageSet, shape: tuple[int, int, int]) -> nn.Module:
        if self.kind(aux) is ALIGNED:
            return AlignedDenoiser(aux, shape)
        return TrainDenoiser(aux, shape[0], self.prior).denoiser()

    def _shown(self, canvas: Tensor, stage: Stage, rng: torch.Generator) -> Tensor:
        view = stage.view if self.view == ROUGH_VIEW else stage.view and self.view
        return view(canvas, rng, stage.shown) if view else _resized(canvas, stage.shown)

    def _tidying(self, images: Tensor, labels: Tensor, background: float | None) -> Tensor:
        if background is None:  # photographs are seldom pure white or black
            return (images.clamp(-0.6, 0.6) - images) / 2
        alike = F.normalize((labels[:, None] == labels).float(), p=1)
        class_means = (alike @ images.flatten(1)).view(images.shape)
        return self.margin * border(images) * (background - images) + self.consensus * (
            class_means - images
        )


def _resized(images: Tensor, size: Size) -> Tensor:
    return images if images.shape[2:] == size else F.interpolate(images, size, mode="bilinear")
