"""Faster fp32 linear layers, which are most of a transformer, on a CPU with AVX-512.

torch sends them to MKL, which runs at half speed on AMD's processors. As 1×1 convolutions they go
to oneDNN, which does not.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEAST_ROWS = 128  # fewer do not repay oneDNN's reordering of the weights


class ConvolvedLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = input.numel() // self.in_features
        if input.dtype != torch.float32 or rows < LEAST_ROWS:
            return super().forward(input)
        column = input.reshape(1, rows, 1, self.in_features).permute(0, 3, 1, 2)
        # The dilation changes nothing, but without it torch takes MKL after all on one thread.
        output = F.conv2d(column, self.weight[..., None, None], self.bias, dilation=2)
        return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], self.out_features)


def speed_up_linear_layers(model: nn.Module) -> None:
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        for layer in model.modules():
            if type(layer) is nn.Linear and layer.weight.is_cpu:
                layer.__class__ = ConvolvedLinear
