"""A user's training and test images, read as training read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from torch.utils.data import Dataset

from mi_lib.auditing.labels import output_labels, output_names, possible_orders
from mi_lib.auditing.preprocessing.augmentation import Step
from mi_lib.auditing.preprocessing.calibration import (
    Calibration,
    as_stated,
    calibrate,
    calibrate_alike,
)
from mi_lib.auditing.preprocessing.normalisation import Normalisation
from mi_lib.auditing.preprocessing.pipeline import Pipeline
from mi_lib.auditing.preprocessing.search import Change, changed_options
from mi_lib.auditing.preprocessing.split import Split, read_split
from mi_lib.auditing.preprocessing.torch_dataset import open_dataset
from mi_lib.auditing.preprocessing.user_transform import Output, UserTransform, workable_transforms
from mi_lib.datasets import ImageSet, load_named
from mi_lib.datasets.depth import levels_of
from mi_lib.datasets.image_set import missing_labels
from mi_lib.datasets.pictures import Pictures
from mi_lib.datasets.sources import Source, catalog_name, open_pictures
from mi_lib.inversion import Target

Images = Source | Dataset
SAMPLE = 160


@dataclass(frozen=True)
class Inputs:
    splits: dict[str, Split]
    public_names: dict[str, str | None]
    calibration: Calibration
    steps: dict[str, list[str]]  # how each split was read, in words
    notes: list[str]


@dataclass(frozen=True)
class Opened:
    pictures: Pictures
    output: Output | None = None  # if it is a Dataset of tensors
    left_out: Sequence[str] = ()  # a Dataset's random steps
    public_name: str | None = None  # the name of a user's own file may be private too


def read_inputs(
    model: Target,
    opened: Mapping[str, Opened],
    stated: Normalisation | None,
    transform: Step | None,
    class_names: Sequence[str] | None,
    seed: int,
) -> Inputs:
    """`model` passes its input on unchanged. The first of `opened` decides how all are read."""
    rng, shape = np.random.default_rng(seed), model.input_shape

    def transforms(each: Opened, sample: Pictures) -> Sequence[UserTransform | None]:
        if transform is None or each.output:
            return [None]
        return workable_transforms(transform, sample, shape, stated)

    if not opened:  # any pictures will show what a transform's normalisation is
        stand_in = Pictures.of(load_named("cifar10-2k", "test").select(slice(16)))
        (used, *_), names = (
            transforms(Opened(stand_in), stand_in),
            output_names([], model.classes, class_names),
        )
        given = as_stated(Pipeline(shape=shape, class_names=names, transform=used), stated)
        return Inputs({}, {}, given, {}, [])

    orders = class_orders(opened, model.classes, class_names)
    (first, main), *rest = opened.items()
    rows = _sample_rows(main.pictures.labels, 1 / 4, rng)
    sample = main.pictures.select(rows)
    ways = transforms(main, sample)
    plain = Pipeline(
        shape=shape, class_names=orders[0], transform=ways[0], dataset_output=main.output
    )
    choices: list[Change] = [
        *({"class_names": o} for o in orders),
        *({"transform": w} for w in ways),
    ]
    calibration = calibrate(model, sample, as_stated(plain, stated), choices)
    found = calibration.pipeline
    splits, steps = (
        {first: read_split(main.pictures, found, rows)},
        {first: _in_words(main, calibration)},
    )
    notes = _notes(found, orders[0], list(opened.values()))

    for split, other in rest:
        rows = _sample_rows(other.pictures.labels, 1 / 2, rng)
        sample, start = other.pictures.select(rows), found
        if other.output or main.output:
            start = Pipeline(
                shape=shape, class_names=found.class_names, transform=transforms(other, sample)[0]
            )
        own = calibrate_alike(model, sample, start, calibration)
        differs = changed_options(own.pipeline, start)
        splits[split] = read_split(other.pictures, own.pipeline, rows if differs else rows[:0])
        steps[split] = _in_words(other, own)
        if differs:
            notes.append(
                f"The {split} images are stored otherwise than the training images, so they were "
                f"read as the model fits them best: {'; '.join(steps[split])}."
            )
    public_names = {split: each.public_name for split, each in opened.items()}
    return Inputs(splits, public_names, calibration, steps, notes)


def class_orders(
    opened: Mapping[str, Opened], outputs: int, class_names: Sequence[str] | None
) -> list[tuple[str, ...]]:
    """The names that the outputs may have. It refuses a class that fits none."""
    orders = possible_orders([each.pictures for each in opened.values()], outputs, class_names)
    for each in opened.values():
        output_labels(each.pictures, orders[0])
    return orders


def open_inputs(sources: Mapping[str, Images], stated: Normalisation | None) -> dict[str, Opened]:
    """Each set's labels, and a way to read its pictures."""
    opened: dict[str, Opened] = {}
    for split, source in sources.items():
        if isinstance(source, str | Path | ImageSet):
            opened[split] = Opened(open_pictures(source, split), public_name=catalog_name(source))
        else:
            like = next((each.output for each in opened.values()), None)
            opened[split] = Opened(*open_dataset(source, f"the {split} set", stated, like))
        if not opened[split].pictures.labelled:
            raise missing_labels(opened[split].pictures.name)
    shared = cache(lambda: levels_of(each.pictures.levels() for each in opened.values()))
    return {
        s: replace(each, pictures=replace(each.pictures, levels=shared))
        for s, each in opened.items()
    }


def _sample_rows(labels: np.ndarray, most_share: float, rng: np.random.Generator) -> np.ndarray:
    """Classes take turns, so that any first part is a fair sample too. Each keeps most images."""
    rows = rng.permutation(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    _, starts, counts = np.unique(labels[rows], return_index=True, return_counts=True)
    turn = np.arange(len(rows)) - starts.repeat(counts)
    order = np.lexsort((rng.random(len(rows)), turn))
    allowed = turn < np.maximum(1, counts * most_share // 1).repeat(counts)
    return rows[order[allowed[order]]][:SAMPLE]


def _in_words(opened: Opened, calibration: Calibration) -> list[str]:
    pipeline = calibration.pipeline
    steps = pipeline.in_words(calibration.options)
    if pipeline.transform or opened.output:
        steps.append("your transform" if pipeline.transform else "your Dataset's own steps")
    return steps or ["as stored"]


def _notes(found: Pipeline, numeric: tuple[str, ...], opened: Sequence[Opened]) -> list[str]:
    left_out = [step for each in opened for step in each.left_out]
    left_out += found.transform.steady.left_out if found.transform else []
    notes = []
    if left_out:
        notes.append(
            "Random steps were left out, and random crops replaced by central ones: "
            f"{', '.join(dict.fromkeys(left_out))}."
        )
    if found.class_names != numeric:
        notes.append("The model's outputs are in ImageFolder's order, where 10 comes before 2.")
    return notes
