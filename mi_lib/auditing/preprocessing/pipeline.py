"""`Pipeline`: one account of how a user's stored pictures became the model's input."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from mi_lib.auditing.preprocessing.normalisation import BYTES, CENTRED, UNIT, Normalisation, Shape
from mi_lib.auditing.preprocessing.user_transform import Output, UserTransform
from mi_lib.datasets.pictures import Picture, Pictures
from mi_lib.datasets.preprocessing import Preprocessing

TURNS = {
    Image.Transpose.ROTATE_90: "turned left",
    Image.Transpose.ROTATE_180: "turned upside down",
    Image.Transpose.ROTATE_270: "turned right",
    Image.Transpose.FLIP_LEFT_RIGHT: "mirrored",
    Image.Transpose.FLIP_TOP_BOTTOM: "mirrored top to bottom",
    Image.Transpose.TRANSPOSE: "transposed",
    Image.Transpose.TRANSVERSE: "transposed on the other diagonal",
}


@dataclass(frozen=True, kw_only=True)
class Pipeline(Preprocessing):
    shape: Shape
    class_names: tuple[str, ...]  # of the model's outputs
    normalisation: Normalisation = CENTRED
    bgr: bool = False  # the model's channel order
    transform: UserTransform | None = None  # it takes the place of the resizing
    dataset_output: Output | None = None
    # The stored values that are black and white here, as shares of what training divided by.
    deep_span: tuple[float, float] = (0, 1)

    @property
    def output(self) -> Output | None:
        return self.transform.output if self.transform else self.dataset_output

    @property
    def overall(self) -> Normalisation:
        """From the pixels that this reads to the model's input."""
        output = self.output or Output()
        if output.normalised:
            # The user's code normalises, so the loader before it is all that can have been BGR.
            return output.scale.after(replace(UNIT, bgr=self.bgr))
        # A mean and std are stated for [0, 1], also if the code gives floats up to 255.
        scale = (
            replace(UNIT, bgr=output.scale.bgr) if output.scale.close_to(BYTES) else output.scale
        )
        scale = scale.after(Normalisation.spanning(*self.deep_span))
        return replace(self.normalisation, bgr=self.bgr).after(scale)

    def pixels(self, picture: Picture, source: Pictures) -> np.ndarray:
        """uint8 H×W×C, in true colours."""
        channels, height, width = self.shape
        if transform := self.transform:
            return transform.output.pixels(
                transform.values(transform.handed(picture, source, self))
            )
        image = self.developed(picture, source)
        pixels = self.fitted(image.convert("L") if channels == 1 else image, height, width)
        return np.broadcast_to(pixels, (height, width, channels))

    def in_words(self, options: set[str]) -> list[str]:
        """What it does about each of `options` that is worth a mention."""
        _, height, width = self.shape
        side = min(height, width) + self.margin
        resizing = {
            "stretch": f"stretched to {side} pixels" if self.margin else "stretched",
            "crop": f"shorter side resized to {side}",
            "pad": "padded with black",
            "unscaled": "not resized",
        }[self.aspect]
        resizing += ", centre cropped" if self.margin or self.aspect in ("crop", "unscaled") else ""
        depth = {"set": "on one scale", "picture": "each on its own scale", "clipped": "clipped"}
        words = {
            "exif": f"EXIF rotation {'applied' if self.exif else 'ignored'}",
            "transparency": f"transparency {self.transparency}",
            "depth": f"deep pixels {depth[self.depth]}",
            "deep_span": self.deep_span != (0, 1)
            and f"their white taken as {self.deep_span[1]:.4g}",
            "turn": self.turn is not None and TURNS[self.turn],
            "negative": self.negative and "made negative",
            "swap_channels": self.swap_channels and "red and blue swapped",
            "margin": (self.margin or options & {"aspect", "resample"}) and resizing,
            "resample": f"{self.resample} resampling",
        }
        return [str(text) for option, text in words.items() if text and option in options]
