"""What all attacks share: checked settings, loss terms, balanced labels, batching and resuming."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from mi_lib import plots
from mi_lib.checkpoint import Checkpoint, require_finite
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.tensors import to_images
from mi_lib.errors import MiLibError, require_count
from mi_lib.hardware import random_stream, spare_memory
from mi_lib.inversion.losses import Identity, Term
from mi_lib.inversion.objective import Objective
from mi_lib.inversion.target import Target
from mi_lib.settings import Count, Settings, added_later
from mi_lib.store import Job

MAX_OUTPUT_BYTES = 8 * 2**30
FULL_GPU = 2048  # images; more would gain nothing
ATTACK_BYTES_PER_PIXEL = 4096  # for an attack's own networks, at the paper's widths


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
class Attack(Settings, ABC):
    """Settings, and a way to draw images of given classes. Subclasses write `draw`."""

    name: ClassVar[str]
    revision: ClassVar[int] = 1
    side_by_side: ClassVar[bool] = False  # whether a GPU may take several groups at once
    batch_size: Count = 100
    terms: tuple[Term, ...] = added_later(())

    def __init_subclass__(cls) -> None:
        """A variant never passes under its parent's name."""
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @abstractmethod
    def draw(self, scene: Scene, labels: Tensor, rng: torch.Generator) -> Tensor:
        """One image in [-1, 1] for each label: N×C×H×W."""

    def own_terms(self, photographs: bool) -> list[Term]:
        """The method's loss terms, which may differ between photographs and drawings."""
        return [Identity()]

    def loss_terms(self, photographs: bool) -> tuple[Term, ...]:
        """Its own terms and `terms`, each of which replaces one of its own of the same kind."""
        replaced = {type(term) for term in self.terms}
        return *(t for t in self.own_terms(photographs) if type(t) not in replaced), *self.terms

    def objective(self, scene: Scene) -> Objective:
        """The sum of the loss terms, for `draw` to minimise."""
        terms = self.loss_terms(photographs=scene.aux.background is None)
        return Objective(terms, scene.target, scene.aux.background_level)

    def images_a_step(self, classes: int, per_class: int) -> int:
        """Images that take each of its `steps`, over a whole run, for setting equal budgets."""
        return classes * per_class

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

    def groups_at_once(self, target: Target) -> int:
        """As many as fill a GPU. A `batch_size` that was chosen is a limit, and stays one."""
        is_default = self.batch_size == type(self).batch_size
        return batches_that_fit(target, self.batch_size) if self.side_by_side and is_default else 1

    def draw_together(
        self, scene: Scene, groups: Sequence[Tensor], rngs: Sequence[torch.Generator]
    ) -> Tensor:
        """The images of several groups of labels, end to end: by default, as one larger batch."""
        return self.draw(scene, torch.cat(list(groups)), rngs[0])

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
        at_once = self.groups_at_once(target)
        for indices in scene.checkpoint.strides(len(groups), at_once, self.name, images, target):
            rows = torch.cat([groups[index] for index in indices])
            drawn = self.draw_together(
                scene,
                [labels[groups[index]].to(target.device) for index in indices],
                [random_stream(seed, index) for index in indices],
            )
            require_finite(drawn, f"The {self.name} attack", "Check the model's mean and std")
            images[rows] = torch.from_numpy(to_images(drawn))
        terms = self.loss_terms(photographs=aux.background is None)
        blind = not target.has_statistics and any(t.needs_statistics and t.weight for t in terms)
        notes = ("The model has no BatchNorm statistics, so the attack ran without them.",)
        labels, order = labels.sort(stable=True)
        return Reconstructions(
            images[order].numpy(),
            labels.numpy(),
            target.passes - passes_before,
            scene.checkpoint.seconds,
            notes if blind else (),
        )


def batches_that_fit(target: Target, batch_size: int) -> int:
    """In half of the spare memory, at two passes an image. A power of two, to be repeatable."""
    if not (spare := spare_memory(target.device)):
        return 1
    own = ATTACK_BYTES_PER_PIXEL * math.prod(target.input_shape[1:])
    images = min(FULL_GPU, spare // 2 // (2 * target.bytes_per_image + own))
    return 2 ** int(math.log2(max(1, images // batch_size)))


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
