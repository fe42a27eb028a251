"""The poses that a private image can take in a mix: mirrored, and cropped from a padded canvas."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mi_lib.instahide.arrays import Floats, Integers


@dataclass(frozen=True)
class Augmentation:
    """A canvas is an N×C×H×W image with its padding, and a view is a canvas in one pose."""

    mirror: bool = False
    padding: int = 0

    @cached_property
    def poses(self) -> Integers:
        """Rows of (mirrored, top, left): where the crop lies on the canvas or its mirror image."""
        offsets = range(2 * self.padding + 1)
        return np.array(list(product(range(1 + self.mirror), offsets, offsets)))

    @property
    def upright(self) -> int:
        """The pose that leaves an image as it is."""
        return (2 * self.padding + 1) ** 2 // 2

    def numbers(self, mirrored: Integers, top: Integers, left: Integers) -> Integers:
        """The indices of these rows in `poses`."""
        side = 2 * self.padding + 1
        return (mirrored * side + top) * side + left

    def undone(self, poses: Integers) -> Integers:
        """The poses that move views back into place."""
        (mirrored, top, left), far = self.poses[poses].T, 2 * self.padding
        return self.numbers(mirrored, far - top, np.where(mirrored, left, far - left))

    def padded(self, images: NDArray, black: float) -> NDArray:
        """The canvases of N×C×H×W images."""
        return np.pad(images, [(0, 0)] * 2 + [(self.padding,) * 2] * 2, constant_values=black)

    def unpadded(self, canvases: NDArray) -> NDArray:
        """The images in the middle of their canvases."""
        inner = slice(self.padding, -self.padding or None)
        return canvases[..., inner, inner]

    def views(self, canvases: NDArray, images: Integers, poses: Integers) -> NDArray:
        """The view of canvas images[i] in poses[i], for index arrays that broadcast together."""
        sides = np.stack([canvases, canvases[..., ::-1]]) if self.mirror else canvases[None]
        windows = sliding_window_view(sides, self.unpadded(canvases).shape[2:], axis=(3, 4))
        mirrored, top, left = np.moveaxis(self.poses[poses], -1, 0)
        return windows[mirrored, images, :, top, left]

    def all_views(self, images: Floats, black: float = 0) -> Floats:
        """Each image in every pose, one image after another."""
        numbers, poses = np.divmod(np.arange(len(images) * len(self.poses)), len(self.poses))
        return self.views(self.padded(images, black), numbers, poses)

    def pasted(self, views: Floats) -> Floats:
        """The adjoint of `all_views` on zeros: each view added back onto its place in its image."""
        height, width = views.shape[2:]
        views = views.reshape(-1, len(self.poses), *views.shape[1:])
        canvases = self.padded(np.zeros_like(views[:, 0]), 0)
        for pose, (mirrored, top, left) in enumerate(self.poses):
            side = canvases[..., ::-1] if mirrored else canvases
            side[..., top : top + height, left : left + width] += views[:, pose]
        return self.unpadded(canvases)
