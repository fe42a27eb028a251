"""Taking the randomness out of a user's transform: membership shows best in the plain view."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import ConcatDataset, Subset
from torchvision import transforms
from torchvision.transforms import v2

from mi_lib.errors import MiLibError

Step = Callable[[Any], Any]
TRIALS = 16


class RandomnessError(MiLibError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} gives other pixels each time, which would hide a leak. Give the form that you "
            "use for evaluation, or a Compose, whose random steps can be left out."
        )


class Steady:
    """A transform less its random steps, which it finds on the first picture that it is given."""

    def __init__(self, transform: Step) -> None:
        self._transform, self._steps = transform, list[Step]()
        self.left_out: list[str] = []

    def __call__(self, image: Any) -> Any:
        if not self._steps:
            self._learn(image)
        for step in self._steps:
            image = step(image)
        return image

    def _learn(self, image: Any) -> None:
        steps: list[Step] = [copy.deepcopy]  # a step may work in place
        for step in _flattened(self._transform):
            with torch.random.fork_rng(devices=[]):
                outputs = [step(copy.deepcopy(image)) for _ in range(TRIALS)]
            name = type(step).__name__
            idle = name.startswith("Random") and same_pixels(outputs[0], image)  # a rare one
            if idle or not all(same_pixels(output, outputs[0]) for output in outputs):
                self.left_out.append(name)
                step = _central(step, image, outputs[0])
            steps.append(step)
            image = step(copy.deepcopy(image))
        self._steps = steps


def same_pixels(first: Any, second: Any) -> bool:
    return np.array_equal(pixel_values(first), pixel_values(second), equal_nan=True)


def pixel_values(output: Any) -> np.ndarray:
    """A picture, tensor or array as an array, also from an image processor's dictionary."""
    if hasattr(output, "keys"):
        output = next(output[key] for key in ("pixel_values", "image", "img") if key in output)
    if isinstance(output, torch.Tensor):
        output = (output.float() if output.is_floating_point() else output).detach().cpu().numpy()
    return np.asarray(output)


def _flattened(transform: Step) -> Iterator[Step]:
    if isinstance(transform, transforms.Compose | v2.Compose | nn.Sequential):
        for step in getattr(transform, "transforms", transform):
            yield from _flattened(step)
    else:
        yield transform


def _central(step: Any, image: Any, output: Any) -> Step:
    """What a random step does on average: a crop takes the centre, and others do nothing."""
    if "Crop" in type(step).__name__ and hasattr(step, "size"):
        resize = [v2.Resize(max(step.size))] if hasattr(step, "scale") else []
        return v2.Compose([*resize, v2.CenterCrop(step.size)])
    if type(output) is not type(image) or pixel_values(output).shape != pixel_values(image).shape:
        raise RandomnessError(f"The transform's {getattr(step, '__name__', type(step).__name__)}")
    return lambda unchanged: unchanged


def steadied(dataset: Any) -> tuple[Any, list[Steady]]:
    """A shallow copy of a torch `Dataset` whose transforms are steady, and those transforms."""
    dataset, found = copy.copy(dataset), list[Steady]()
    if isinstance(dataset, Subset):
        dataset.dataset, found = steadied(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        parts = [steadied(part) for part in dataset.datasets]
        dataset.datasets = [part for part, _ in parts]
        found = [steady for _, steadies in parts for steady in steadies]
    else:
        for name, value in vars(dataset).items():
            known = isinstance(value, transforms.Compose | nn.Module)
            if known and "target" not in name:
                found.append(Steady(value))
                setattr(dataset, name, found[-1])
    return dataset, found
