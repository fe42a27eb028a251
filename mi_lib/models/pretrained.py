"""Pretrained timm networks, fed as the library's own are: with images in [-1, 1]."""

from typing import Any

import torch
from torch import Tensor, nn

from mi_lib.errors import MiLibError

HUB = "timm/"


def is_pretrained(architecture: str) -> bool:
    return architecture.startswith(HUB)


class Backbone(nn.Module):
    """Grey or colour N×C×H×W images in [-1, 1] → N × `width` features.

    Args:
        name: a timm model, such as "timm/resnet18.a1_in1k".
        size: the height and width of its input, to which a ViT's positions are fitted.
        pretrained: False downloads nothing, for weights that are about to be replaced.
    """

    gain: Tensor
    offset: Tensor

    def __init__(self, name: str, size: tuple[int, int], pretrained: bool = True) -> None:
        import timm

        super().__init__()
        name = name.removeprefix(HUB)
        if not timm.is_model(name):
            raise MiLibError(f"timm has no model called {name!r}.")
        try:
            config: Any = timm.get_pretrained_cfg(name)
            sized: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
            network: Any = timm.create_model(name, pretrained=pretrained, num_classes=0, **sized)
        except Exception as error:
            raise MiLibError(
                f"Could not get {HUB}{name} from huggingface.co ({type(error).__name__}). Check "
                "the name and connect once, or copy a Hugging Face cache that holds it to HF_HOME."
            ) from error
        self.network: nn.Module = network
        self.width: int = network.head_hidden_size
        mean, std = (
            torch.tensor(network.pretrained_cfg[key]).view(-1, 1, 1) for key in ("mean", "std")
        )
        self.register_buffer("gain", 0.5 / std, persistent=False)
        self.register_buffer("offset", (0.5 - mean) / std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(torch.addcmul(self.offset, images, self.gain))
