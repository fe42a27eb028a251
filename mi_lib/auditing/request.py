"""`Request`: what is to be audited, opened and checked before any long work."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from torch import nn

from mi_lib.auditing.labels import output_labels
from mi_lib.auditing.preprocessing.inputs import Images, class_orders, open_inputs
from mi_lib.auditing.preprocessing.normalisation import Normalisation
from mi_lib.auditing.preprocessing.user_transform import Transform, named_transform
from mi_lib.datasets import ImageSet, image_kind
from mi_lib.datasets.readers import read_plainly
from mi_lib.errors import MiLibError, require_count
from mi_lib.inversion import Target
from mi_lib.inversion.target import PerChannel

Classes = Sequence[int] | Literal["all"] | None
MOST_CLASSES, SAMPLED_CLASSES = 100, 40
GLANCE = 64  # pictures


class Request:
    """The arguments are those of `audit`."""

    def __init__(
        self,
        model: nn.Module,
        input_shape: Sequence[int],
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        *,
        train: Images | None = None,
        test: Images | None = None,
        transform: Transform | None = None,
        kind: str | None = None,
        class_names: Sequence[str] | None = None,
        classes: Classes = None,
        seed: int = 0,
    ) -> None:
        self.started = time.monotonic()
        require_count("seed", seed, least=0)
        image_kind(None, kind)  # refuses an unknown one before the long read
        self.model, self.kind, self.class_names, self.seed = model, kind, class_names, seed
        # It passes its input on unchanged, for normalisations to be tried before it.
        self.unchanged = Target(model, input_shape, precision="fp32")
        outputs = self.unchanged.classes
        self.classes = _audited(None if isinstance(classes, str) else classes, outputs)
        if isinstance(classes, str) and classes != "all":
            raise MiLibError(f"classes takes a list of outputs, or 'all', not {classes!r}.")
        self.stated = Normalisation.stated(mean, std, self.unchanged.input_shape[0])
        self.transform = None if transform is None else named_transform(transform)
        sources = {split: s for split, s in [("train", train), ("test", test)] if s is not None}
        self.opened = open_inputs(sources, self.stated)
        names = class_orders(self.opened, outputs, class_names)[0]
        self.labels = {s: output_labels(each.pictures, names) for s, each in self.opened.items()}
        self.sampled = classes is None and outputs > MOST_CLASSES
        if self.sampled:
            present = np.unique(next(iter(self.labels.values()), self.classes))
            drawn = np.random.default_rng(seed).permutation(present)[:SAMPLED_CLASSES]
            self.classes = _audited(drawn.tolist(), outputs)

    @cached_property
    def glance(self) -> ImageSet | None:
        """A few of the pictures, read plainly, which is enough to plan the work."""
        for each in self.opened.values():
            rows = np.random.default_rng(0).permutation(len(each.pictures))[:GLANCE]
            channels, height, width = self.unchanged.input_shape
            pictures = read_plainly(each.pictures.select(rows), (height, width))
            return pictures.resized(height, width, channels)
        return None

    @property
    def likely_kind(self) -> str:
        return image_kind(self.glance, self.kind, self.unchanged.input_shape[0])


def _audited(classes: Sequence[int] | None, outputs: int) -> list[int]:
    audited = np.arange(outputs) if classes is None else np.unique(classes)
    if len(audited) < 2 or not np.isin(audited, range(outputs)).all():
        raise MiLibError(
            f"An audit needs at least two classes from 0 to {outputs - 1}, which serve as "
            f"each other's controls, not {classes}."
        )
    return audited.tolist()
