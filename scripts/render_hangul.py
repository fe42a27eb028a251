"""Render the bundled `hangul-fonts` set from the Nanum handwriting faces (SIL Open Font License).

    python scripts/render_hangul.py FONT_FOLDER

Debian's `fonts-nanum-extra` package holds the faces.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mi_lib.datasets import ImageSet
from mi_lib.datasets.catalog import BUNDLED

FACES = ["NanumPen", "NanumBrush", "NanumBarunpenR", "NanumBarunpenB"]
SYLLABLES, SIDE, MARGIN = 1250, 48, 0.1


def render(syllable: str, font: ImageFont.FreeTypeFont) -> np.ndarray:
    """White on black, cropped to the ink and centred in a square with a margin."""
    page = Image.new("L", (256, 256))
    ImageDraw.Draw(page).text((128, 128), syllable, fill=255, font=font, anchor="mm")
    ink = page.crop(page.getbbox())
    square = ImageOps.pad(ink, (max(ink.size),) * 2)
    framed = ImageOps.expand(square, round(MARGIN * square.width))
    return np.asarray(framed.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def main(font_folder: Path) -> None:
    fonts = [ImageFont.truetype(font_folder / f"{face}.ttf", 128) for face in FACES]
    # The 2,350 everyday syllables of KS X 1001.
    codes = [bytes([row, cell]) for row in range(0xB0, 0xC9) for cell in range(0xA1, 0xFF)]
    chosen = np.sort(np.random.default_rng(0).choice(len(codes), SYLLABLES, replace=False))
    syllables = tuple(codes[index].decode("euc-kr") for index in chosen)
    images = np.stack([render(syllable, font) for syllable in syllables for font in fonts])
    images = (np.rint(images / 17) * 17).astype(np.uint8)  # 16 grey levels halve the file
    labels = np.repeat(np.arange(SYLLABLES), len(fonts))
    ImageSet("hangul-fonts", images, labels, syllables).save(BUNDLED / "hangul-fonts/train.npz")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
