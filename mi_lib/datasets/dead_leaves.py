"""Dead leaves: overlapping shapes with the edges and spectrum of photographs, and no content.

A denoiser learns about as much from them as from photographs (Achddou et al., 2021; Baradad et
al., 2021), and they can overlap nobody's data.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from mi_lib.datasets.image_set import ImageSet

SCENES, SIDE, TILE = 300, 128, 32
OVERSAMPLING = 2  # shapes are drawn larger and shrunk, which softens their edges


# Brightness, orange against blue, and green against magenta, which photographs have least of.
COLOUR_AXES = np.array([[1, 1, 1], [1, 0, -1], [-0.25, 0.5, -0.25]])


@cache
def dead_leaves(grey: bool = False) -> ImageSet:
    """The same 32×32 images every time: four close-ups and four wider views of each scene."""
    if grey:
        return replace(dead_leaves().resized(TILE, TILE, 1), name="dead-leaves-grey").locked()
    rng, tiles = np.random.default_rng(0), []
    for _ in range(SCENES):
        scene = Image.fromarray(_scene(rng))
        for view in (scene.crop((TILE, TILE, 3 * TILE, 3 * TILE)), scene.reduce(2)):
            tiles += [
                tile for half in np.vsplit(np.asarray(view), 2) for tile in np.hsplit(half, 2)
            ]
    labels = np.zeros(len(tiles), np.int64)
    return ImageSet("dead-leaves", np.stack(tiles), labels, ("leaves",)).locked()


def _scene(rng: np.random.Generator) -> np.ndarray:
    side, count = OVERSAMPLING * SIDE, round(np.exp(rng.uniform(np.log(40), np.log(600))))
    # A density of r⁻³ looks alike at every scale. Large leaves mostly lie under small ones.
    radii = np.minimum(side * rng.uniform(0.02, 0.08) / np.sqrt(1 - rng.random(count)), side)
    radii = radii[np.argsort(-radii * rng.lognormal(0, 0.5, count))]
    chroma = rng.uniform(0.03, 0.15)
    draws = rng.normal(size=(count + 1, 3)) + rng.normal(
        0, 0.5, 3
    )  # each leaf's, and a shared tint
    tones = 0.47 + draws * [0.2, chroma, chroma] @ COLOUR_AXES
    backdrop, *colours = map(tuple, _bytes(tones).tolist())
    canvas = Image.new("RGB", (side, side), backdrop)
    pen = ImageDraw.Draw(canvas)
    for outline, colour in zip(_outlines(radii, side, rng), colours, strict=True):
        pen.polygon(outline, fill=colour)
    leaves = np.asarray(canvas.reduce(OVERSAMPLING)) / 255
    return _bytes(leaves + rng.uniform(0.02, 0.1) * _pink_noise(rng))


def _outlines(radii: np.ndarray, side: int, rng: np.random.Generator) -> list[list[float]]:
    """Ellipses, triangles and quadrilaterals, each as x, y, x, y and so on."""
    count = len(radii)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False) + rng.uniform(0, 2 * np.pi, (count, 1))
    ellipses = np.cos(angles) + 1j * rng.uniform(0.25, 1, (count, 1)) * np.sin(angles)
    turns = np.exp(2j * np.pi * rng.random((count, 1)))
    centres = rng.uniform(0, side, (count, 2)).view(complex)
    corners = centres + radii[:, None] * turns * ellipses
    strides = rng.choice([1, 1, 6, 8], count)
    return [
        points[::stride].copy().view(float).tolist()
        for points, stride in zip(corners, strides, strict=True)
    ]


def _pink_noise(rng: np.random.Generator) -> np.ndarray:
    """H×W×3 shading with a 1/f spectrum and unit spread, mostly of the brightness."""
    white = (rng.normal(size=(SIDE, SIDE, 3)) * [1, 0.2, 0.2] @ COLOUR_AXES).transpose(2, 0, 1)
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE))
    frequency[0, 0] = np.inf
    noise = np.fft.irfft2(np.fft.rfft2(white) / frequency)
    return (noise / noise.std()).transpose(1, 2, 0)


def _bytes(tones: np.ndarray) -> np.ndarray:
    return np.rint(255 * tones.clip(0, 1)).astype(np.uint8)
