"""A user's own transform, split into 8-bit pixels and the normalisation that it ends with."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from mi_lib.auditing.preprocessing.augmentation import RandomnessError, Steady, Step, pixel_values
from mi_lib.auditing.preprocessing.normalisation import (
    BYTES,
    UNIT,
    Normalisation,
    Shape,
    usual_normalisations,
)
from mi_lib.datasets.pictures import Picture, Pictures
from mi_lib.datasets.preprocessing import Preprocessing
from mi_lib.errors import MiLibError
from mi_lib.user_code import using_object

Transform = str | Step
# What a transform may expect to be handed, most usual first.
FORMS: list[Callable[[Image.Image], Any]] = [
    lambda image: image,
    lambda image: torch.tensor(np.atleast_3d(np.asarray(image))).permute(2, 0, 1),
    np.array,
]


@dataclass(frozen=True)
class Output:
    """How the values that a user's code gives relate to pixels."""

    scale: Normalisation = UNIT  # from pixels to those values
    normalised: bool = False  # if not, the model's mean and std have yet to be applied

    def pixels(self, values: np.ndarray) -> np.ndarray:
        return np.rint(self.scale.levels(values).clip(0, 255)).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class UserTransform:
    steady: Steady
    mode: str | None  # of the picture that it is handed; None leaves deep pixels as they are
    form: Callable[[Image.Image], Any]
    shape: Shape
    output: Output = Output()

    def values(self, image: Image.Image) -> np.ndarray:
        try:
            output = self.steady(self.form(image.convert(self.mode) if self.mode else image))
            values = channels_last(output)
        except MiLibError:
            raise
        except Exception as error:
            raise MiLibError(f"The transform fails ({type(error).__name__}: {error}).") from error
        if values.shape != (*self.shape[1:], self.shape[0]):
            given = (values.shape[2], *values.shape[:2])
            raise MiLibError(
                f"The transform gives C, H, W {given}, but the model takes {self.shape}."
            )
        return values

    def handed(self, picture: Picture, source: Pictures, how: Preprocessing) -> Image.Image:
        return how.developed(picture, source) if self.mode else picture.opened


def named_transform(transform: Transform) -> Step:
    """The transform itself, from its FILE.py:NAME or a factory that takes no arguments."""
    if isinstance(transform, str):
        with using_object(transform, "transform") as found:
            return named_transform(_made(found))
    if not callable(transform):
        raise MiLibError(f"The transform must take a picture, but is a {type(transform).__name__}.")
    return transform


def _made(found: Any) -> Any:
    if inspect.isfunction(found) or isinstance(found, type | functools.partial):
        try:
            inspect.signature(found).bind()
        except TypeError:
            return found
        return found()
    return found


def workable_transforms(
    transform: Step, sample: Pictures, shape: Shape, stated: Normalisation | None
) -> list[UserTransform]:
    """Each way to hand pictures to `transform` that differs and gives the model's input."""
    first, workable, errors = sample.open(0), [], []
    for modes in [("RGB", "L"), *([(None,)] if first.deep is not None else [])]:
        for form, mode in ((form, mode) for form in FORMS for mode in modes):
            tried = UserTransform(Steady(transform), mode, form, shape)
            try:
                pictures = map(sample.open, range(len(sample)))
                values = [tried.values(tried.handed(p, sample, Preprocessing())) for p in pictures]
            except RandomnessError:
                raise
            except MiLibError as error:
                errors.append(error)
                continue
            probed = probed_scale(tried.values, first.opened.size) if mode else []
            workable.append(replace(tried, output=output_of(np.stack(values), probed, stated)))
            break
    if not workable:
        raise errors[0]
    return workable


def channels_last(output: Any) -> np.ndarray:
    """One image as float H×W×C. 8-bit ones come in [0, 1], as `ToTensor` would give them."""
    values = pixel_values(output)
    values = np.atleast_3d(values[0] if values.ndim == 4 and len(values) == 1 else values)
    if values.ndim != 3 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise MiLibError(
            f"Expected one image of finite pixels, but got {values.dtype} {values.shape}."
        )
    values = np.moveaxis(values, 0, 2) if len(values) in (1, 3) else values
    return values.astype(np.float32) / (255 if values.dtype == np.uint8 else 1)


def probed_scale(
    values_of: Callable[[Image.Image], np.ndarray], size: tuple[int, int]
) -> list[Normalisation]:
    """What becomes of black, white and red, if the code takes such plain pictures."""
    with suppress(Exception):
        black, white, red = (
            values_of(Image.new("RGB", size, c)) for c in ("black", "white", "red")
        )
        ends = np.concatenate([black, white])
        scale = Normalisation.spanning(ends.min(axis=(0, 1)), ends.max(axis=(0, 1)))
        redness = np.abs(scale.levels(red) - scale.levels(black)).mean(axis=(0, 1))
        return [replace(scale, bgr=bool(redness[-1] > redness[0] + 64))]
    return []


def output_of(
    values: np.ndarray,
    probed: Sequence[Normalisation],
    stated: Normalisation | None,
    like: Output | None = None,
) -> Output:
    """The first likely scale that takes N×H×W×C `values` back to pixels.

    Failing all, it is that of the set that these are `like`, or else their range.
    """
    known = [*probed, UNIT, BYTES, *([stated] if stated else [])]
    fitting = [scale for scale in known if _gives_pixels(scale, values, exactly=False)]
    usual = (s for s in usual_normalisations(values.shape[-1]) if _gives_pixels(s, values, True))
    ranged = Normalisation.spanning(values.min(axis=(0, 1, 2)), values.max(axis=(0, 1, 2)))
    scale = fitting[0] if fitting else next(usual, like.scale if like else ranged)
    if scale.close_to(BYTES):  # still plain pixels, and a mean and std are stated for [0, 1]
        return Output(scale)
    black, white = scale.apply(np.array([[[[0], [255]]]], np.uint8)).aminmax()
    return Output(scale, normalised=bool(black < -1e-3 or white > 1 + 1e-3))


def _gives_pixels(scale: Normalisation, values: np.ndarray, exactly: bool) -> bool:
    """Whole levels will do, and others if they are enough to survive rounding."""
    levels = scale.levels(values)
    if levels.min() < -0.5 or levels.max() > 255.5 or np.ptp(levels) < 1:
        return False
    whole = np.abs(levels - np.rint(levels)).max() < 0.05
    return bool(whole or (not exactly and np.ptp(levels) > 128))
