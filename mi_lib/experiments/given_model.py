"""`GivenModel`: a researcher's own checkpoint, or a pretrained network, as a study's target."""

from collections.abc import Sequence

from torch import nn

from mi_lib.code_hash import code_hash
from mi_lib.datasets import Data
from mi_lib.errors import MiLibError
from mi_lib.inversion.target import PerChannel, Target, frozen_copy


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
