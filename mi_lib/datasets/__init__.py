"""Image sets: the named ones, the small bundled ones, and users' own files."""

from mi_lib.datasets.catalog import CATALOG, load_named, locate
from mi_lib.datasets.data import Data
from mi_lib.datasets.image_set import ImageSet, to_uint8
from mi_lib.datasets.kinds import KINDS, bundled_auxiliary, image_kind
from mi_lib.datasets.sources import load

__all__ = [
    "CATALOG",
    "KINDS",
    "Data",
    "ImageSet",
    "bundled_auxiliary",
    "image_kind",
    "load",
    "load_named",
    "locate",
    "to_uint8",
]
