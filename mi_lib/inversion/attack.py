"""What all attacks share: checked settings, balanced labels, batching and resuming."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import ClassVar, Literal, get_args, get_origin

import numpy as np
import torch
from torch import Tensor

from mi_lib import plots
from mi_lib.checkpoint import Checkpoint, require_finite
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.tensors import to_images
from mi_lib.errors import MiLibError, choose, require_count
from mi_lib.hardware import random_stream
from mi_lib.inversion.target import Target
from mi_lib.store import Job

MAX_OUTPUT_BYTES = 8 * 2**30
FRACTIONS = {"view_share", "real_label", "momentum"}  # settings that may not exceed 1


@dataclass(frozen=True, eq=False)
class Reconstructions:
    images: np.ndarray = field(repr=False)  # uint8 N×H×W×C
    labels: np.ndarray = field(repr=False)  # int64 N: the class that each image is meant to show
    passes: int  # images sent through the target
    seconds: float  # without the training of a cached prior
    notes: tuple[str, ...] = ()

    def _repr_png_(self) -> bytes:
        classes = np.unique(self.labels)[:26].tolist()
        return plots.png_bytes(plots.class_sheet(self.images, self.labels, classes, columns=10))


@dataclass(frozen=True)
class Scene:
    """All that an attack may see. Private data and the evaluator are not in it."""

    target: Target
    aux: ImageSet
    checkpoint: Checkpoint


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """Settings, and a way to draw images of given classes. Subclasses write `draw`."""

    name: ClassVar[str]
    revision: ClassVar[int] = 1
    uses_statistics: ClassVar[bool] = False
    batch_size: int = 100

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, kind, value = setting.name, setting.type, getattr(self, setting.name)
            if kind is int:
                require_count(name, value, least=0 if setting.default == 0 else 1)
            elif get_origin(kind) is Literal:
                choose(dict.fromkeys(get_args(kind)), value, name)
            elif float in (kind, *get_args(kind)) and (kind is float or value is not None):
                most = 1 if name in FRACTIONS else sys.float_info.max
                if not isinstance(value, Real) or not 0 <= float(value) <= most:
                    span = "from 0 to 1" if name in FRACTIONS else "of at least 0"
                    raise MiLibError(f"{name} must be a number {span}, not {value!r}.")
            elif not isinstance(value, kind):  # type: ignore[arg-type]
                raise MiLibError(f"{name} must be {getattr(kind, '__name__', kind)}: {value!r}.")

    @abstractmethod
    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        """One image in [-1, 1] for each label: N×C×H×W."""

    def priors(self, aux: Data | ImageSet, shape: tuple[int, int, int]) -> list[Job]:
        """The networks that this attack trains on auxiliary images alone, once."""
        return []

    def groups(self, labels: Tensor) -> Sequence[Tensor]:
        """The rows of `labels` that go to each call of `draw`: balanced batches by default."""
        classes = len(labels.unique())
        unit = classes if classes <= self.batch_size else 1
        rounds = torch.arange(len(labels)).view(-1, unit)
        batches = math.ceil(len(rounds) / (self.batch_size // unit))
        return [part.flatten() for part in rounds.tensor_split(batches)]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __call__(
        self,
        target: Target,
        aux: ImageSet,
        *,
        per_class: int = 100,
        classes: Sequence[int] | None = None,
        seed: int = 0,
        checkpoint: Checkpoint | None = None,
    ) -> Reconstructions:
        """`per_class` images of each of `classes` (all by default), sorted by class."""
        require_count("seed", seed, least=0)
        labels = balanced_labels(
            _checked(target, classes, per_class), per_class, random_stream(seed)
        )
        for prior in self.priors(aux, target.input_shape):
            prior.result()
        scene = Scene(target, aux, checkpoint or Checkpoint())
        channels, height, width = target.input_shape
        images = torch.zeros(len(labels), height, width, channels, dtype=torch.uint8)
        groups, passes_before = self.groups(labels), target.passes
        for index in scene.checkpoint.steps(len(groups), self.name, images, target):
            rows = groups[index]
            drawn = self.draw(scene, labels[rows].to(target.device), random_stream(seed, index))
            require_finite(drawn, f"The {self.name} attack", "Check the model's mean and std")
            images[rows] = torch.from_numpy(to_images(drawn))
        blind = self.uses_statistics and not target.has_statistics
        notes = ("The model has no BatchNorm statistics, so the attack ran without them.",)
        labels, order = labels.sort(stable=True)
        return Reconstructions(
            images[order].numpy(),
            labels.numpy(),
            target.passes - passes_before,
            scene.checkpoint.seconds,
            notes if blind else (),
        )


def balanced_labels(classes: Tensor, rounds: int, rng: torch.Generator) -> Tensor:
    """Every class once a round. Rounds are shuffled, so part of one is a fair sample of classes."""
    return classes[torch.rand(rounds, len(classes), generator=rng).argsort(dim=1).flatten()]


def one_group_per_class(labels: Tensor) -> list[Tensor]:
    return [(labels == label).nonzero().flatten() for label in labels.unique()]


def _checked(target: Target, classes: Sequence[int] | None, per_class: int) -> Tensor:
    require_count("per_class", per_class)
    chosen = np.arange(target.classes) if classes is None else np.unique(classes)
    if (
        chosen.dtype.kind not in "iu"
        or not len(chosen)
        or not 0 <= chosen[0] <= chosen[-1] < target.classes
    ):
        raise MiLibError(f"classes must be numbers from 0 to {target.classes - 1}, not {classes}.")
    if len(chosen) * per_class * math.prod(target.input_shape) > MAX_OUTPUT_BYTES:
        raise MiLibError(
            f"{per_class:,} images of each of {len(chosen):,} classes would take over "
            f"{MAX_OUTPUT_BYTES >> 30} GiB. Lower per_class, or choose some classes."
        )
    return torch.tensor(chosen, dtype=torch.int64)
