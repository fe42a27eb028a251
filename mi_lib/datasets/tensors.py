"""Between uint8 N×H×W×C at rest and the float N×C×H×W in [-1, 1] that all computation uses."""

import numpy as np
import torch

from mi_lib.hardware import send


def to_tensor(images: np.ndarray, device: torch.device | str = "cpu") -> torch.Tensor:
    return send(torch.tensor(np.ascontiguousarray(images)), device).permute(0, 3, 1, 2) / 127.5 - 1


def to_images(batch: torch.Tensor) -> np.ndarray:
    pixels = ((batch.detach().float().clamp(-1, 1) + 1) * 127.5).round().to(torch.uint8)
    return pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy()
