"""The usual ways to read pictures, as changes to a `Pipeline`, as far as a sample can tell them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags

from mi_lib.auditing.preprocessing.normalisation import UNIT, Normalisation, usual_normalisations
from mi_lib.auditing.preprocessing.pipeline import TURNS, Pipeline
from mi_lib.auditing.preprocessing.search import Change
from mi_lib.datasets.pictures import Pictures
from mi_lib.datasets.preprocessing import EXIF_TURNS

# The share of the resized side that a centre crop keeps: 224 of 232, 236, 256, 280 and so on.
CROP_SHARES = (224 / 232, 0.95, 0.9, 0.875, 0.8, 0.75, 2 / 3)
CHOICES: dict[str, Collection[object]] = {
    "exif": (True, False),
    "transparency": ("white", "black", "dropped"),
    "depth": ("set", "picture", "clipped"),
    "turn": (None, *TURNS),
    "negative": (False, True),
    "swap_channels": (False, True),
    "resample": ("bilinear", "bicubic", "lanczos", "box", "nearest", "aliased"),
}
RESIZING = {"aspect", "margin", "resample"}


@dataclass(frozen=True)
class Survey:
    options: set[str]  # the fields of a pipeline that make a difference to these pictures
    own: Normalisation  # their mean and std, as stored


def survey(sample: Pictures, plain: Pipeline) -> Survey:
    _, height, width = plain.shape
    options, moments = {"turn", "negative", "margin"}, []
    for picture in map(sample.open, range(len(sample))):
        opened, deep = picture
        pixels = plain.pixels(picture, sample) / 255
        moments.append([pixels.mean(axis=(0, 1)), (pixels**2).mean(axis=(0, 1))])
        matters = {
            "exif": opened.getexif().get(ExifTags.Base.Orientation) in EXIF_TURNS,
            "transparency": opened.has_transparency_data,
            "depth": deep is not None,
            "deep_span": deep is not None,
            "swap_channels": np.ptp(pixels, axis=2).any(),
            "aspect": opened.width * height != opened.height * width,
            "resample": opened.size != (width, height),
        }
        options |= {option for option, does in matters.items() if does}
    mean, square = np.mean(moments, axis=0)
    own = Normalisation.of(mean.round(4), np.sqrt(np.maximum(square - mean**2, 1e-6)).round(4))
    return Survey(options - (RESIZING | {"deep_span"} if plain.transform else set()), own)


def pixel_changes(now: Pipeline, options: set[str]) -> list[Change]:
    changes: list[Change] = [
        {name: value} for name in CHOICES if name in options for value in CHOICES[name]
    ]
    if "margin" in options:
        side = min(now.shape[1:])
        margins = {0, *(int(side / share) - side for share in CROP_SHARES)}
        margins |= set(range(0, side // 2 + 1, max(2, 2 ** int(np.log2(side / 16)))))  # round sizes
        margins |= {now.margin + step for step in (-2, -1, 1, 2) if now.margin >= 2}
        aspects = ("stretch", "crop") if "aspect" in options else (now.aspect,)
        changes += [{"aspect": a, "margin": m} for m in sorted(margins) for a in aspects]
    rarer = {"pad": "aspect", "unscaled": "resample"}
    return changes + [{"aspect": a, "margin": 0} for a, needs in rarer.items() if needs in options]


def deep_spans(sample: Pictures) -> list[tuple[float, float]]:
    """Training may have divided deep pixels by any of these, whatever their own depth."""
    levels = sample.levels()
    assert levels
    divisors = (65535, 32767, 16383, 4095, 1023, 255, 1, max(1, levels.most))
    black, white = levels.scale
    return [(0, 1), *((black / divisor, white / divisor) for divisor in divisors)]


def normalisations(channels: int, own: Normalisation) -> list[Normalisation]:
    """The usual ones, and the data's own: by channel, pooled, and its mean alone."""
    pooled = Normalisation.of(*np.mean([own.mean, own.std], axis=1).round(4))
    centred = Normalisation(own.mean, UNIT.std)
    return [*usual_normalisations(channels), own, pooled, centred]


def nearby_normalisations(now: Pipeline) -> list[Change]:
    """A large and a small step each way, towards a normalisation that is none of the usual."""
    mean, std = np.array(now.normalisation.mean), np.array(now.normalisation.std)
    shifted = [(mean + step * std, std) for step in (-0.5, -0.15, 0.15, 0.5)]
    scaled = [(mean, factor * std) for factor in (0.6, 0.85, 1.2, 1.6)]
    return [{"normalisation": Normalisation.of(m, s)} for m, s in (*shifted, *scaled)]
