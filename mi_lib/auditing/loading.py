"""A user's model with its trained weights, wherever they come from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mi_lib.auditing.factory import build_model
from mi_lib.auditing.weights import load_weights
from mi_lib.errors import MiLibError
from mi_lib.hardware import drawing_from, random_stream
from mi_lib.inversion import Target


def trained_model(
    source: str,
    arguments: Mapping[str, Any],
    input_shape: Sequence[int],
    weights: Path | None,
    key: str | None = None,
) -> nn.Module:
    """Without `weights`, the factory must load its own: two of its models must agree."""
    if weights:
        model = build_model(source, arguments)
        load_weights(model, weights, key)
        return model
    if key:
        raise MiLibError("--weights-key chooses within --weights, which is missing.")
    models = []
    for seed in range(2):
        with drawing_from(random_stream(seed)):
            models.append(build_model(source, arguments))
    # Random weights in a part that is never run do no harm.
    first, second = (_outputs(model, input_shape) for model in models)
    if not torch.allclose(first, second, rtol=1e-3, atol=1e-6):
        raise MiLibError(
            f"{source} leaves the model with random weights, at least in part. Give the trained "
            "ones with --weights, or load them in the factory."
        )
    return models[0]


def _outputs(model: nn.Module, input_shape: Sequence[int]) -> torch.Tensor:
    target = Target(model, input_shape, precision="fp32", fast=False)
    with drawing_from(random_stream(0)), torch.no_grad():
        return target(torch.rand(2, *target.input_shape).to(target.device))
