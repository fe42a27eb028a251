"""Targets that the library did not train: a researcher's checkpoint, or a published network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from mi_lib.code_hash import code_hash
from mi_lib.datasets import Data
from mi_lib.errors import MiLibError
from mi_lib.inversion.target import PerChannel, Target, frozen_copy
from mi_lib.models.hub import pretrained_network
from mi_lib.models.pretrained import HUB


class GivenModel:
    """Stands where a `TrainClassifier` does. `outputs` are those for the classes of `data`."""

    def __init__(
        self,
        model: nn.Module,
        input_shape: Sequence[int],
        mean: PerChannel,
        std: PerChannel,
        data: Data,
        outputs: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        self._model, self.mean, self.std, self.data = frozen_copy(model), mean, std, data
        self.name = name or type(model).__name__
        checked = Target(self._model, input_shape, mean, std, fast=False)
        self.input_shape, classes = checked.input_shape, data.outline.classes
        self.outputs = tuple(range(checked.classes) if outputs is None else map(int, outputs))
        if not len(self.outputs) == len(set(self.outputs) & set(range(checked.classes))) == classes:
            raise MiLibError(
                f"{data.title} has {classes} classes, and the model {checked.classes} outputs. "
                f"Give `outputs`: {classes} different numbers, one for each class in order."
            )
        # Of its weights and its code, so that results are stored for this model and no other.
        self.fingerprint = code_hash((self._model, self.input_shape, mean, std, self.outputs))

    def __repr__(self) -> str:
        return self.name

    def model(self) -> nn.Module:
        return self._model


@dataclass(frozen=True)
class ImageNetModel:
    """A timm classifier of ImageNet's classes, as published. Only `model` downloads it."""

    name: str  # such as "timm/resnet18.tv_in1k"

    @property
    def _published(self) -> Any:
        import timm

        name = self.name.removeprefix(HUB)
        if not timm.is_model(name):
            raise MiLibError(f"timm has no model called {name!r}.")
        return timm.get_pretrained_cfg(name)

    @property
    def mean(self) -> PerChannel:
        return self._published.mean

    @property
    def std(self) -> PerChannel:
        return self._published.std

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self._published.input_size

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(range(self._published.num_classes))

    @property
    def data(self) -> Data:
        raise MiLibError(f"{self.name} was trained on ImageNet, which is not a named set.")

    def model(self) -> nn.Module:
        return pretrained_network(self.name.removeprefix(HUB))

    def untrained(self) -> nn.Module:
        """The same network with random weights, for timing."""
        import timm

        return timm.create_model(self.name.removeprefix(HUB)).eval()
