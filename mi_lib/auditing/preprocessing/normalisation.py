"""`Normalisation`: from true-colour pixels to the numbers that a model takes, and back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mi_lib.errors import MiLibError
from mi_lib.inversion import Target
from mi_lib.inversion.target import PerChannel

Shape = tuple[int, int, int]


class _ToBgr(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.flip(1)


@dataclass(frozen=True)
class Normalisation:
    """(pixel − mean) / std, of [0, 1] pixels. Several values are in the model's channel order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False

    @classmethod
    def of(cls, mean: PerChannel | np.ndarray, std: PerChannel | np.ndarray) -> Normalisation:
        return cls(tuple(map(float, np.ravel(mean))), tuple(map(float, np.ravel(std))))

    @classmethod
    def stated(
        cls, mean: PerChannel | None, std: PerChannel | None, channels: int
    ) -> Normalisation | None:
        """A user's numbers, checked, or None if both are left out."""
        if mean is None and std is None:
            return None
        if mean is None or std is None:
            raise MiLibError("Give both mean and std, or leave both out to have them found.")
        stated = cls.of(mean, std)
        for name, values, least in [("mean", stated.mean, -np.inf), ("std", stated.std, 0)]:
            if len(values) not in (1, channels) or not all(least < v < np.inf for v in values):
                raise MiLibError(
                    f"{name} must be one {'finite' if least else 'positive'} number, or one for "
                    f"each of the {channels} channels, not {list(values)}."
                )
        return stated

    @classmethod
    def spanning(
        cls, black: PerChannel | np.ndarray, white: PerChannel | np.ndarray
    ) -> Normalisation:
        """The one that takes black and white to these values."""
        width = np.maximum(np.subtract(white, black, dtype=float), 1e-12)
        return cls.of(0 - np.divide(black, width), 1 / width)

    def __str__(self) -> str:
        mean, std = (",".join(f"{v:.4g}" for v in part) for part in (self.mean, self.std))
        return f"mean {mean} and std {std}"

    def apply(self, images: np.ndarray) -> Tensor:
        """uint8 N×H×W×C to the model's N×C×H×W."""
        pixels = (images[..., ::-1] if self.bgr else images) / np.float32(255)
        values = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return torch.from_numpy(values).permute(0, 3, 1, 2).contiguous()

    def levels(self, values: np.ndarray) -> np.ndarray:
        """The model's values, channels last, as true-colour levels: not yet rounded or clipped."""
        levels = 255 * (values * np.array(self.std, np.float32) + np.array(self.mean, np.float32))
        return levels[..., ::-1] if self.bgr else levels

    def after(self, first: Normalisation) -> Normalisation:
        """Both in one."""
        order = slice(None, None, -1 if self.bgr else 1)
        mean, std = np.array(first.mean[order]), np.array(first.std[order])
        both = Normalisation.of(mean + std * self.mean, std * self.std)
        return replace(both, bgr=self.bgr != first.bgr)

    @property
    def reversed(self) -> Normalisation:
        """With its values in the other channel order."""
        return replace(self, mean=self.mean[::-1], std=self.std[::-1])

    def close_to(self, other: Normalisation) -> bool:
        """Whether they differ by less than rounding to two decimals would explain."""
        ends = np.array([[[[0] * 3, [255] * 3]]], np.uint8)
        ours, theirs = (replace(n, bgr=False).apply(ends) for n in (self, other))
        return bool((ours - theirs).abs().max() <= 0.03 * (ours.max() - ours.min()))

    def in_true_colours(self, model: nn.Module) -> tuple[nn.Module, PerChannel, PerChannel]:
        """The model as attacks see it, whatever its own channel order, with its mean and std."""
        if self.bgr:
            return nn.Sequential(_ToBgr(), model), self.mean[::-1], self.std[::-1]
        return model, self.mean, self.std

    def target(self, model: nn.Module, shape: Shape, **options: Any) -> Target:
        model, mean, std = self.in_true_colours(model)
        return Target(model, shape, mean, std, **options)


UNIT, CENTRED, BYTES = (Normalisation.of(*pair) for pair in [(0, 1), (0.5, 0.5), (0, 1 / 255)])
_USUAL = [
    CENTRED,
    UNIT,
    BYTES,
    Normalisation.of(0.5, 1),
    Normalisation.of(0.1307, 0.3081),  # MNIST
    Normalisation.of(0.449, 0.226),  # ImageNet, in grey
    Normalisation.of((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    Normalisation.of((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),  # CIFAR-10
    Normalisation.of((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),  # as it is often copied
    Normalisation.of((0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758)),  # CLIP
    Normalisation.of((0.485, 0.458, 0.4076), 1 / 255),  # Caffe
]


def usual_normalisations(channels: int) -> list[Normalisation]:
    return [usual for usual in _USUAL if len(usual.mean) <= channels]
