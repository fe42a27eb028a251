"""`Preprocessing`: the choices that lie between a stored picture and the pixels a model sees."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mi_lib.datasets.depth import to_8_bits
from mi_lib.datasets.pictures import Picture, Pictures

Turn = Image.Transpose
EXIF_TURNS = {
    2: Turn.FLIP_LEFT_RIGHT, 3: Turn.ROTATE_180, 4: Turn.FLIP_TOP_BOTTOM, 5: Turn.TRANSPOSE,
    6: Turn.ROTATE_270, 7: Turn.TRANSVERSE, 8: Turn.ROTATE_90,
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The defaults show a picture as a viewer would, stretched to the size wanted."""

    exif: bool = True
    transparency: Literal["white", "black", "dropped"] = "white"
    # On the set's scale, on each picture's own, or as Pillow's `convert` leaves them.
    depth: Literal["set", "picture", "clipped"] = "set"
    turn: Turn | None = None
    negative: bool = False
    swap_channels: bool = False
    aspect: Literal["stretch", "crop", "pad", "unscaled"] = "stretch"
    margin: int = 0  # resize to this many more pixels, and then crop the centre
    # One of Pillow's filters, or OpenCV's bilinear, which has no antialiasing.
    resample: Literal["bilinear", "bicubic", "lanczos", "box", "nearest", "aliased"] = "bilinear"

    def developed(self, picture: Picture, source: Pictures) -> Image.Image:
        """An 8-bit grey or RGB picture, still at its own size."""
        image, deep = picture
        if deep is not None and self.depth != "clipped":
            levels = source.levels() if self.depth == "set" else None
            black, white = levels.scale if levels else (int(deep.min()), int(deep.max()))
            image = Image.fromarray(to_8_bits(deep, black, white))
        if image.has_transparency_data and self.transparency != "dropped":
            backdrop = Image.new("RGBA", image.size, self.transparency)
            image = Image.alpha_composite(backdrop, image.convert("RGBA"))
        if image.mode not in ("L", "RGB"):
            image = image.convert("RGB")
        orientation = picture.opened.getexif().get(ExifTags.Base.Orientation, 1)
        for turn in (EXIF_TURNS.get(orientation) if self.exif else None, self.turn):
            image = image if turn is None else image.transpose(turn)
        if self.swap_channels:
            image = Image.merge(image.mode, image.split()[::-1])
        return ImageOps.invert(image) if self.negative else image

    def fitted(self, image: Image.Image, height: int, width: int) -> np.ndarray:
        """uint8 H×W×C, to the pixel as torchvision's `Resize` and `CenterCrop` give it."""
        across, down = (side + self.margin * side // min(height, width) for side in (width, height))
        if self.aspect == "unscaled":
            across, down = image.size
        elif self.aspect != "stretch":
            wider = image.width * down > image.height * across
            if wider == (self.aspect == "crop"):
                across = max(1, down * image.width // image.height)
            else:
                down = max(1, across * image.height // image.width)
        left, top = round((across - width) / 2), round((down - height) / 2)
        image = self._resized(image, across, down).crop((left, top, left + width, top + height))
        return np.asarray(image).reshape(height, width, -1)

    def _resized(self, image: Image.Image, width: int, height: int) -> Image.Image:
        if self.resample != "aliased":
            return image.resize((width, height), Image.Resampling[self.resample.upper()])
        steps = (image.width / width, 0, 0, 0, image.height / height, 0)
        return image.transform(
            (width, height), Image.Transform.AFFINE, steps, Image.Resampling.BILINEAR
        )
