"""What an InstaHide user can withhold or add, as notebook 12 and the benchmark measure it."""

from dataclasses import dataclass, field, replace
from typing import Any

from mi_lib.datasets import ImageSet
from mi_lib.instahide.arrays import Floats
from mi_lib.instahide.encoder import ImageInstance, encode_images


@dataclass(frozen=True)
class Case:
    labels: bool = False
    decimals: int | None = None
    missing: float = 0  # the share of the rows
    encoder: dict[str, Any] = field(default_factory=dict)

    def encode(
        self, private: ImageSet, public: ImageSet, epochs: int, seed: int
    ) -> tuple[ImageInstance, Floats | None]:
        """The encodings with their truth, and the labels that the attacker gets."""
        data = encode_images(
            private.images, private.labels, public.images, epochs=epochs, seed=seed, **self.encoder
        )
        # The encoder has shuffled the rows, so the first are a random sample.
        kept = slice(round(self.missing * len(data.labels)), None)
        by_row = ("encodings", "labels", "pairs", "weights", "poses")
        data = replace(data, **{name: getattr(data, name)[kept] for name in by_row})
        labels = data.labels if self.decimals is None else data.labels.round(self.decimals)
        return data, labels if self.labels else None


UPSTREAM = {"k_private": 3, "mirror": True, "crop_padding": 4, "normalisation": "standardised"}
"""What InstaHide's training code does at k = 6."""

CASES = {
    "labels": Case(labels=True),
    "rounded labels, rows missing": Case(labels=True, decimals=2, missing=0.1),
    "no labels": Case(),
    "no labels, three private": Case(encoder={"k_private": 3}),
    "no labels, mirroring": Case(encoder={"mirror": True}),
    "labels, upstream's defaults": Case(labels=True, encoder=UPSTREAM),
}
