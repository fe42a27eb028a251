"""`Case`: all that a membership attack may use. It does not hold which images are members."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mi_lib.datasets import ImageSet
from mi_lib.datasets.tensors import to_tensor
from mi_lib.errors import MiLibError
from mi_lib.hardware import default_device, send, without_tf32
from mi_lib.inversion import Target
from mi_lib.inversion.batches import model_logits
from mi_lib.inversion.model_copy import frozen_copy
from mi_lib.inversion.target import PerChannel
from mi_lib.membership.base import Weights, matched_base
from mi_lib.membership.layers import Layer, survey
from mi_lib.metrics.accuracy import checked_logits

BATCH_PIXELS = 2**20


@dataclass(frozen=True, eq=False)
class References:
    """What reference ("shadow") models, trained as the target was, make of the candidates."""

    logits: np.ndarray  # models × candidates × classes
    trained_on: np.ndarray  # models × candidates, true where the model had the image


@dataclass(frozen=True, eq=False)
class Case:
    """A model, and the images whose membership is in question.

    Args:
        model, input_shape, mean, std: as for `Target`.
        candidates: members and non-members together, labelled by the model's outputs.
        base: the state dict that fine-tuning began at, under any names.
        references: for LiRA and RMIA.
        given_logits: the model's for the candidates, if they are at hand.
    """

    model: nn.Module
    input_shape: Sequence[int]
    candidates: ImageSet
    mean: PerChannel = 0.5
    std: PerChannel = 0.5
    base: Weights | None = None
    references: References | None = None
    given_logits: np.ndarray | None = None
    memo: dict[Any, Any] = field(default_factory=dict, init=False)  # work that attacks share

    @property
    def labels(self) -> np.ndarray:
        return self.candidates.require_labels().labels

    @cached_property
    @without_tf32()
    def logits(self) -> np.ndarray:
        logits = self.given_logits
        if logits is None:
            target = Target(self.model, self.input_shape, self.mean, self.std, precision="fp32")
            logits = model_logits(target, self.candidates)
        return checked_logits(logits, self.labels)[0]

    @cached_property
    def matched_base(self) -> Weights:
        return {} if self.base is None else matched_base(frozen_copy(self.model), self.base)

    def target(self, progress: float = 1) -> Target:
        """The plain model, `progress` of the way from its base to its trained weights."""
        progress = progress if self.base is not None else 1
        if (Target, progress) not in self.memo:
            model = frozen_copy(self.model)
            for name, tensor in model.state_dict().items():
                if name in self.matched_base:
                    tensor.copy_(torch.lerp(self.matched_base[name].to(tensor), tensor, progress))
            self.memo[Target, progress] = Target(
                model, self.input_shape, self.mean, self.std, precision="fp32", fast=False
            )
        return self.memo[Target, progress]

    def layers(self, progress: float = 1) -> list[Layer]:
        return survey(self.target(progress), self.batch(np.arange(3) % len(self.labels))[0])

    def is_public(self, layer: Layer) -> bool:
        """Whether a layer of `target(0)` has its weight from the base."""
        weight = layer.weight.cpu()
        return any(torch.equal(weight, tensor) for tensor in self.matched_base.values())

    def batches(self) -> list[np.ndarray]:
        """The candidates' rows, mixed, so that any first few are a fair sample."""
        size = np.clip(BATCH_PIXELS // np.prod(self.input_shape[1:]), 4, 256)
        order = np.random.default_rng(0).permutation(len(self.labels))
        return np.array_split(order, -(-len(order) // size))

    def batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Images and labels, on the device."""
        (channels, height, width), device = self.input_shape, default_device()
        images = self.candidates.select(rows).resized(height, width, channels)
        return to_tensor(images.images, device), send(torch.tensor(images.labels), device)

    def checked_references(self) -> References:
        if self.references is None:
            raise MiLibError("This attack needs reference models: give the case `references`.")
        logits, trained_on = np.asarray(self.references.logits), self.references.trained_on
        if logits.shape[1:] != self.logits.shape or np.shape(trained_on) != logits.shape[:2]:
            raise MiLibError(
                f"References need models × {len(self.logits)} × {self.logits.shape[1]} logits and "
                f"models × {len(self.logits)} flags, not {logits.shape} and {np.shape(trained_on)}."
            )
        return References(logits, np.asarray(trained_on, bool))


def pooled(members: ImageSet, non_members: ImageSet) -> tuple[ImageSet, np.ndarray]:
    """The two sets as one set of candidates, and which of those are members."""
    if members.input_shape != non_members.input_shape:
        raise MiLibError("Bring the members and the non-members to the model's size first.")
    sides = members.require_labels(), non_members.require_labels()
    images = np.concatenate([side.images for side in sides])
    labels = np.concatenate([side.labels for side in sides])
    names = max(members.class_names, non_members.class_names, key=len)
    candidates = replace(members, images=images, labels=labels, class_names=names)
    return candidates, np.arange(len(labels)) < len(members)
