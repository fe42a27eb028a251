"""timm's pretrained networks, which come from the Hugging Face hub."""

from typing import Any

from torch import nn

from mi_lib.errors import MiLibError


def pretrained_network(name: str, **options: Any) -> nn.Module:
    """`timm.create_model` with its published weights, in eval mode."""
    import timm

    try:
        return timm.create_model(name, pretrained=True, **options).eval()
    except Exception as error:
        raise MiLibError(
            f"Could not get timm/{name} from huggingface.co ({type(error).__name__}). Connect "
            "once, or copy a Hugging Face cache that holds it to HF_HOME. The quick profile needs "
            "no download."
        ) from error
