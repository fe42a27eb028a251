"""A frozen private copy of a user's model, on the device and in the number format of our choice."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from mi_lib.errors import MiLibError

MODULE_FIELDS = frozenset(vars(nn.Module()))


def frozen_copy(model: nn.Module, device: torch.device | str | None = None) -> nn.Module:
    """In fp32 and eval mode, without gradients, on `device` or else where it was."""
    if not isinstance(model, nn.Module):
        raise MiLibError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    frozen, _ = deep_copy((model, None))
    for parameter in frozen.parameters():
        parameter.requires_grad, parameter.grad = False, None
    frozen.float().to(device).eval()
    for module in frozen.modules():
        convert_attributes(module, lambda tensor: in_format(tensor, torch.float32).to(device))
    return frozen


@torch.no_grad()  # or a TorchScript module's copied weights would be computed tensors
def deep_copy(value: tuple[nn.Module, Any]) -> Any:
    """A model, together with something that refers to its parts."""
    # deepcopy refuses computed tensors, which weight_norm, pruning and cached outputs leave behind.
    attributes = [item for module in value[0].modules() for item in vars(module).values()]
    computed = [item for item in attributes if isinstance(item, Tensor) and not item.is_leaf]
    return copy.deepcopy(value, {id(tensor): tensor.detach().clone() for tensor in computed})


def convert_attributes(module: nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    """Reach what `Module.to` leaves behind: `self.mean = torch.tensor(...)`, or a list of such."""

    def unless_parameter(tensor: Tensor) -> Tensor:
        return tensor if isinstance(tensor, nn.Parameter) else convert(tensor)

    for name, value in list(vars(module).items()):
        if name not in MODULE_FIELDS and any(isinstance(v, Tensor) for v in tree_leaves(value)):
            vars(module)[name] = tree_map_only(Tensor, unless_parameter, value)


def in_format(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
