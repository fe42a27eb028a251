"""Fine-tuning by low-rank adapters (LoRA; Hu et al., 2022), merged into the weights at the end."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from mi_lib.checkpoint import Checkpoint
from mi_lib.errors import MiLibError
from mi_lib.hardware import random_stream
from mi_lib.models.training import TrainClassifier, fit
from mi_lib.store import Result


class _Adapter(nn.Module):
    """W + 2 B A, where B begins at zero."""

    def __init__(self, weight: Tensor, rank: int, rng: torch.Generator) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        self.down = nn.Parameter((2 * torch.rand(rank, inputs, generator=rng) - 1) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + 2 * (self.up @ self.down).float()


@dataclass(frozen=True, kw_only=True)
class TrainLoRA(TrainClassifier):
    """Adapts the attention's query, key and value layers of a timm transformer."""

    rank: int = 8

    def compute(self, checkpoint: Checkpoint) -> Result:
        rng = random_stream(self.seed)
        model = self._initial(rng)
        model.features.requires_grad_(False)
        layers = [layer for name, layer in model.named_modules() if name.endswith("qkv")]
        if not layers:
            raise MiLibError(f"{self.name} has no attention layers to adapt.")
        for layer in layers:
            adapter = _Adapter(layer.get_parameter("weight"), self.rank, rng)
            parametrize.register_parametrization(layer, "weight", adapter)
        losses = fit(model, self._images(), self.schedule, rng, checkpoint, "training adapters")
        for layer in layers:
            parametrize.remove_parametrizations(layer, "weight")
        return Result(model.state_dict(), {"losses": losses.tolist()})
