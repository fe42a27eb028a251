"""Training a classifier, as a stored job."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mi_lib.checkpoint import Checkpoint, require_finite
from mi_lib.datasets import Data, ImageSet
from mi_lib.datasets.tensors import to_tensor
from mi_lib.hardware import autocast, default_device, drawing_from, random_stream, send
from mi_lib.models.classifiers import Classifier, build_classifier
from mi_lib.models.pretrained import Backbone, is_pretrained
from mi_lib.settings import added_later
from mi_lib.store import Job, Result


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """SGD with momentum 0.9, or AdamW: one cycle, or a tenfold drop at each milestone epoch."""

    epochs: int
    learning_rate: float = 0.1
    batch_size: int = 64
    weight_decay: float = 5e-4
    milestones: tuple[int, ...] = ()
    crop_and_flip: bool = False
    optimiser: Literal["sgd", "adamw"] = added_later("sgd")
    # Below 1, crops are enlarged from at least this share of the area, as in fine-tuning.
    smallest_crop: float = added_later(1.0)

    def optimiser_for(self, model: nn.Module) -> torch.optim.Optimizer:
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if self.optimiser == "adamw":
            return torch.optim.AdamW(trained, weight_decay=self.weight_decay, fused=True)
        return torch.optim.SGD(trained, momentum=0.9, weight_decay=self.weight_decay, fused=True)

    def augmented(self, images: torch.Tensor, rng: torch.Generator) -> torch.Tensor:
        if self.smallest_crop < 1:
            return resized_crop_and_flip(images, rng, self.smallest_crop)
        return crop_and_flip(images, rng) if self.crop_and_flip else images

    def over(self, epochs: int) -> Schedule:
        """The same shape, stretched to another length."""
        drops = tuple(round(drop * epochs / self.epochs) for drop in self.milestones)
        return replace(self, epochs=epochs, milestones=drops)

    def rate(self, epoch: float) -> float:
        if self.milestones:
            return self.learning_rate * 0.1 ** sum(epoch >= drop for drop in self.milestones)
        return self.learning_rate * float(np.interp(epoch / self.epochs, [0, 0.2, 1], [0.05, 1, 0]))


PAPER_SCHEDULES = {
    "mnist": Schedule(epochs=20, learning_rate=0.025, batch_size=256, milestones=(10, 15, 18)),
    "emnist-letters": Schedule(
        epochs=30, learning_rate=0.025, batch_size=256, milestones=(15, 22, 27)
    ),
    # The paper gives no CIFAR-10 schedule. The 80 epochs are its authors' code's; the drops ours.
    "cifar10": Schedule(epochs=80, batch_size=256, milestones=(40, 60, 72), crop_and_flip=True),
}


def crop_and_flip(images: torch.Tensor, rng: torch.Generator, pad: int = 4) -> torch.Tensor:
    count, _, height, width = images.shape
    padded = F.pad(images, [pad] * 4, mode="reflect").permute(0, 2, 3, 1)
    top, left = torch.randint(2 * pad + 1, (2, count, 1), generator=rng)
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    columns = torch.where(torch.rand(count, 1, generator=rng) < 0.5, columns.flip(1), columns)
    indices = torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]
    crops = padded[tuple(send(index, images.device) for index in indices)]
    return crops.permute(0, 3, 1, 2)


def resized_crop_and_flip(
    images: torch.Tensor, rng: torch.Generator, smallest: float
) -> torch.Tensor:
    area, aspect, across, down, coin = torch.rand(5, len(images), generator=rng)
    area, aspect = smallest + (1 - smallest) * area, (4 / 3) ** (2 * aspect - 1)
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    warp = torch.zeros(len(images), 2, 3)
    warp[:, 0, 0], warp[:, 0, 2] = width * (coin - 0.5).sign(), (1 - width) * (2 * across - 1)
    warp[:, 1, 1], warp[:, 1, 2] = height, (1 - height) * (2 * down - 1)
    grid = F.affine_grid(send(warp, images.device), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def fit(
    model: Classifier,
    data: ImageSet,
    schedule: Schedule,
    rng: torch.Generator,
    checkpoint: Checkpoint,
    label: str = "training",
    criterion: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = F.cross_entropy,
) -> torch.Tensor:
    """Train `model` in place, and return the loss of every step."""
    device = default_device()
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = schedule.optimiser_for(model)
    batches = math.ceil(len(data) / schedule.batch_size)
    losses, order = torch.zeros(schedule.epochs * batches, device=device), torch.arange(len(data))
    for step in checkpoint.steps(len(losses), label, model, optimiser, rng, order, losses):
        batch = step % batches
        if batch == 0:
            torch.randperm(len(data), generator=rng, out=order)
        rows = order[batch::batches].numpy()  # equal sizes: BatchNorm suffers from a tiny last one
        images = schedule.augmented(to_tensor(data.images[rows], device), rng)
        with autocast(device):
            loss = criterion(model(images), send(torch.tensor(data.labels[rows]), device))
        require_finite(loss, "The classifier's loss")
        optimiser.param_groups[0]["lr"] = schedule.rate(step / batches)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses[step] = loss.detach()
    model.eval()
    return losses.cpu()


@dataclass(frozen=True, kw_only=True)
class TrainClassifier(Job):
    """Train on `data`, resized to `size`. The result is a safetensors checkpoint.

    To fine-tune, name a pretrained network as the `architecture` ("timm/resnet18.a1_in1k"), or
    give a classifier of the same architecture as `pretraining`.
    """

    mean, std = 0.5, 0.5  # it takes images in [-1, 1]
    data: Data
    architecture: str
    schedule: Schedule
    width: float = 1.0
    norm: str = "batch"
    size: int | tuple[int, int] = 32  # a square's side, or the height and width
    seed: int = 0
    pretraining: TrainClassifier | None = added_later(None)
    frozen: bool = added_later(False)  # train the head alone

    @property
    def name(self) -> str:
        if is_pretrained(self.architecture):
            return self.architecture
        norm = "" if self.norm == "batch" else f" (norm: {self.norm})"
        return f"{self.architecture}×{self.width:g}{norm}"

    @property
    def input_shape(self) -> tuple[int, int, int]:
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return self.data.outline.channels, height, width

    @property
    def outputs(self) -> tuple[int, ...]:
        return tuple(range(self.data.outline.classes))

    def _build(self, rng: torch.Generator, pretrained: bool = False) -> Classifier:
        with drawing_from(rng):
            if is_pretrained(self.architecture):
                backbone = Backbone(self.architecture, self.input_shape[1:], pretrained)
                layers = [backbone, nn.Unflatten(1, (backbone.width, 1, 1))]
                return Classifier(layers, backbone.width, self.data.outline.classes)
            return build_classifier(
                self.architecture,
                channels=self.input_shape[0],
                classes=self.data.outline.classes,
                width=self.width,
                norm=self.norm,
            )

    def _initial(self, rng: torch.Generator) -> Classifier:
        model = self._build(rng, pretrained=True)
        if self.pretraining:
            model.features.load_state_dict(self.pretraining.model().features.state_dict())
        model.features.requires_grad_(not self.frozen)
        return model

    def base(self) -> dict[str, torch.Tensor] | None:
        """The public weights that it was fine-tuned from. The head's first ones are not public."""
        if not (self.pretraining or is_pretrained(self.architecture)):
            return None
        return self._initial(random_stream(self.seed)).features.state_dict(prefix="features.")

    def _images(self) -> ImageSet:
        return self.data.load().require_labels().resized(*self.input_shape[1:])

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(logits, labels)

    def compute(self, checkpoint: Checkpoint) -> Result:
        rng = random_stream(self.seed)
        model, data = self._initial(rng), self._images()
        losses = fit(
            model, data, self.schedule, rng, checkpoint, f"training {self.name}", self.loss
        )
        return Result(model.state_dict(), {"losses": losses.tolist()})

    def model(self) -> Classifier:
        """The trained classifier, on the CPU and in eval mode."""
        model = self._build(random_stream(self.seed))
        model.load_state_dict(self.result().tensors)
        return model.eval()
