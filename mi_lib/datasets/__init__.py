"""Image sets: the named ones, the small bundled ones, and users' own files."""

from mi_lib.datasets.catalog import CATALOG, Data, load, locate
from mi_lib.datasets.image_set import ImageSet, to_uint8

__all__ = ["CATALOG", "Data", "ImageSet", "load", "locate", "to_uint8"]
