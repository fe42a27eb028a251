"""Image sets: the named ones, the small bundled ones, and users' own files."""

from mi_lib.datasets.catalog import CATALOG, load, locate
from mi_lib.datasets.data import Data
from mi_lib.datasets.image_set import ImageSet, to_uint8

__all__ = ["CATALOG", "Data", "ImageSet", "load", "locate", "to_uint8"]
