"""The patch prior: a denoiser whose receptive field is too small to learn whole images."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from mi_lib.checkpoint import Checkpoint
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.augment import SPARSE_CROPS, Crops, Warp
from mi_lib.hardware import (
    autocast,
    default_device,
    drawing_from,
    normal_noise,
    random_stream,
    send,
)
from mi_lib.models.gan import descend
from mi_lib.settings import Count, Natural, Settings, Weight
from mi_lib.store import Job, Result

SIDE = 32  # of the training crops; the denoiser itself takes any size


class Denoiser(nn.Module):
    """D(x, σ) with EDM's preconditioning (Karras et al., 2022), about the data's own mean."""

    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int, width: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        # Working at half resolution makes each layer four times cheaper.
        self.layers = nn.ModuleList([nn.Conv2d(channels, width, 4, 2, 1)])
        self.layers += [nn.Conv2d(width, width, 3 if d else 1, 1, d, d or 1) for d in dilations]
        self.output = nn.Conv2d(width, 4 * channels, 3, padding=1)
        hidden = len(self.layers)
        self.biases = nn.Sequential(
            nn.Linear(1, 64), nn.SiLU(), nn.Linear(64, hidden * width),
            nn.Unflatten(1, (hidden, width, 1, 1)),
        )  # fmt: skip
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, noisy: Tensor, sigma: Tensor | float) -> Tensor:
        """`sigma` is one level for all images, or one for each."""
        sigma = send(torch.as_tensor(sigma), noisy.device).view(-1, 1, 1, 1)
        centred, total = noisy - self.mean, (sigma**2 + self.spread**2).sqrt()
        biases = self.biases(sigma.log().view(-1, 1)).unbind(1)
        height, width = noisy.shape[2:]
        with autocast(noisy.device):
            x = F.pad(centred / total, [0, width % 2, 0, height % 2], mode="replicate")
            x = x.to(memory_format=torch.channels_last)
            for depth, (layer, bias) in enumerate(zip(self.layers, biases, strict=True)):
                update = F.silu(_with_bias(layer, x, bias))
                x = x + update if depth else update
            x = F.pixel_shuffle(self.output(x), 2)[..., :height, :width]
        return self.mean + (self.spread / total) ** 2 * centred + sigma * self.spread / total * x


def _with_bias(layer: nn.Module, x: Tensor, bias: Tensor) -> Tensor:
    """A bias that all images share joins the layer's own, which saves a pass over the result."""
    if len(bias) > 1:
        return layer(x).add_(bias)
    return functional_call(layer, {"bias": layer.get_parameter("bias") + bias.flatten()}, x)


@dataclass(frozen=True, kw_only=True)
class PatchPrior(Settings):
    """The settings of the denoiser and of its training."""

    steps: Count = 2000
    width: Count = 48
    dilations: tuple[Natural, ...] = (1, 1, 1)  # of each hidden 3×3 layer; 0 makes it 1×1
    batch_size: Count = 16
    learning_rate: Weight = 4e-3
    drawing_crops: Warp = SPARSE_CROPS

    @property
    def receptive_field(self) -> int:
        return 8 + 4 * sum(self.dilations)


@dataclass(frozen=True)
class TrainDenoiser(Job):
    """Sees the auxiliary images alone, so one result serves every target and image size."""

    aux: Data | ImageSet
    channels: int
    settings: PatchPrior

    def _build(self) -> Denoiser:
        with drawing_from(random_stream(0)):
            denoiser = Denoiser(self.channels, self.settings.width, self.settings.dilations)
        return denoiser.to(memory_format=torch.channels_last)

    def compute(self, checkpoint: Checkpoint) -> Result:
        device, rng, settings = default_device(), random_stream(1), self.settings
        denoiser = self._build().to(device)
        aux = self.aux.load()
        crops = Crops(aux, (self.channels, SIDE, SIDE), settings.drawing_crops)
        spread, denoiser.mean = torch.std_mean(crops(1000, rng, device))
        denoiser.spread = spread = spread.clamp(min=0.05)
        typical_log_sigma = -1.2 if aux.background is None else -0.7
        optimiser = torch.optim.Adam(denoiser.parameters(), betas=(0.9, 0.99), fused=True)
        for step in checkpoint.steps(
            settings.steps, "training the prior", denoiser, optimiser, rng
        ):
            clean = crops(settings.batch_size, rng, device)
            draw = send(torch.randn(len(clean), 1, 1, 1, generator=rng), device)
            sigma = (typical_log_sigma + 1.1 * draw).exp()
            noisy = clean + sigma * normal_noise(clean.shape, rng, device)
            weight = 1 / sigma**2 + 1 / spread**2
            loss = (weight * (denoiser(noisy, sigma) - clean) ** 2).mean()
            ramp = min((step + 1) / 50, 1, 2 * (1 - step / settings.steps))
            optimiser.param_groups[0]["lr"] = settings.learning_rate * ramp
            descend(optimiser, loss, "The prior's loss")
        return Result(denoiser.state_dict(), {})

    def denoiser(self, device: torch.device | str = "cpu") -> Denoiser:
        denoiser = self._build()
        denoiser.load_state_dict(self.result().tensors)
        return denoiser.to(device).eval().requires_grad_(False)
