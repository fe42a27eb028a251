"""Building a user's model from the name of its class or factory."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from mi_lib.errors import MiLibError
from mi_lib.user_code import using_object


def build_model(source: str, arguments: Mapping[str, Any] | None = None) -> nn.Module:
    """Call `FILE.py:NAME` or `MODULE:NAME` with keyword `arguments`. This runs that code."""
    with using_object(source, "model") as factory:
        model = factory if isinstance(factory, nn.Module) else factory(**(arguments or {}))
    if not isinstance(model, nn.Module):
        raise MiLibError(f"{source} gave a {type(model).__name__}, not a torch.nn.Module.")
    return model
