"""`load`, which takes a name or a path, and tells one from the other."""

from functools import lru_cache
from pathlib import Path

from mi_lib.datasets import hangul, layout, readers
from mi_lib.datasets.catalog import CATALOG, load_named, locate
from mi_lib.datasets.image_set import ImageSet
from mi_lib.datasets.pictures import Pictures
from mi_lib.errors import MiLibError

NAMED = "catalog:"  # the spelling of a name that no local folder can take over
Source = str | Path | ImageSet


def load(
    source: Source, split: str = "train", folder_size: tuple[int, int] | None = None
) -> ImageSet:
    """A named set (downloaded if need be), an npz, a CSV manifest, or a folder of pictures.

    Picture files are read at `folder_size` (H, W), or else at the size of the first.
    """
    if isinstance(source, ImageSet):
        return source
    if name := catalog_name(source):
        return load_named(name, split)
    path, name = _own_path(source, split)
    files = [file for part in layout.with_sibling_splits(path) for file in readers.files_of(part)]
    return _read(path, name, split, folder_size, layout.stamp(files))


def open_pictures(source: Source, split: str = "train") -> Pictures:
    """What `load` reads, before any choice of how to read it."""
    if not isinstance(source, ImageSet) and not catalog_name(source):
        path, name = _own_path(source, split)
        if not hangul.hgu1_files(path):
            return readers.open_path(path, name, split)
    return Pictures.of(load(source, split))


def catalog_name(source: object) -> str | None:
    """The named set that `source` stands for, if any."""
    if not isinstance(source, str) or source.removeprefix(NAMED) not in CATALOG:
        return None
    if source in CATALOG and Path(source).is_dir():
        stored, local = locate(source), Path(source).resolve()
        if not stored or local not in (stored.resolve(), stored.resolve().parent):
            raise MiLibError(
                f"{source!r} is both a named set and a folder here. Write ./{source} for your "
                f"folder, or {NAMED}{source} for the named set."
            )
    return source.removeprefix(NAMED)


def _own_path(source: str | Path, split: str) -> tuple[Path, str]:
    """Where the split lies, and what to call the set."""
    if not isinstance(source, str | Path):
        raise MiLibError(
            f"Give a data set's name, a path or an ImageSet, not a {type(source).__name__}."
        )
    path = Path(source).expanduser().resolve()
    if not source or not path.exists():
        raise MiLibError(
            f"{str(source)!r} is neither a file, a folder nor one of: {', '.join(CATALOG)}."
        )
    return layout.split_within(path, split), path.stem


@lru_cache(maxsize=8)
def _read(path: Path, name: str, split: str, size: tuple[int, int] | None, _stamp: int) -> ImageSet:
    if hangul.hgu1_files(path):
        return hangul.read_hangul(path, name).locked()
    return readers.read_plainly(readers.open_path(path, name, split), size).locked()
