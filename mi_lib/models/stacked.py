"""Several networks of one architecture, trained side by side with the kernel launches of one."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state


class Stacked(nn.Module):
    """N × K × ... in and out. Network k takes column k, with its own weights and statistics."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self._networks = tuple(networks)
        template = copy.deepcopy(networks[0])
        for layer in template.modules():
            if isinstance(layer, nn.BatchNorm2d):  # under vmap, cuDNN's refuses channels-last input
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        self._call = partial(functional_call, template)
        parameters, buffers = stack_module_state(list(networks))
        self._names = [*parameters, *buffers]
        self.stacks = nn.ParameterList(parameters.values())
        for index, buffer in enumerate(buffers.values()):
            self.register_buffer(f"buffer{index}", buffer)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.vmap(self._call, in_dims=(0, 1), out_dims=1)(self._state(), inputs)

    def unstack(self) -> None:
        """Give each network what it has learned."""
        for index, network in enumerate(self._networks):
            network.load_state_dict({name: stack[index] for name, stack in self._state().items()})

    def _state(self) -> dict[str, Tensor]:
        return dict(zip(self._names, [*self.stacks, *self.buffers()], strict=True))
