"""CSV manifests: a row for each picture, with its path and its label."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from mi_lib.datasets.layout import SPLIT_WORDS, is_picture, resolve_split
from mi_lib.errors import MiLibError

DELIMITERS = ",;\t|"
LABEL_HEADINGS = ("label", "labels", "class", "classname", "target", "category", "y")
BLANKS = {"", "na", "n/a", "#n/a", "nan", "null"}


class Entry(NamedTuple):
    file: Path
    label: str | None  # None if the manifest has no column of labels
    split: str | None


def read_class_names(path: Path) -> list[str]:
    """One a line."""
    return [line.strip() for line in _lines(path) if line.strip()]


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise MiLibError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8').") from None


def entries_of_split(entries: list[Entry], split: str, manifest: Path) -> list[Entry]:
    """All of them, unless a column divides them into splits."""
    present = sorted({entry.split for entry in entries if entry.split})
    wanted = resolve_split(split, present, manifest) if present else None
    return [entry for entry in entries if entry.split == wanted]


def read_manifest(manifest: Path) -> list[Entry]:
    """Titles above the table and empty rows are skipped, and the header is optional."""
    table = _table(manifest)
    first = next(line for line, row in table.items() if any(map(is_picture, row)))
    rows = {line: row for line, row in table.items() if line >= first}
    above = [row for line, row in table.items() if line < first]
    header = [re.sub(r"[\W_]", "", cell.lower()) for cell in above[-1]] if above else []
    columns = list(zip(*rows.values(), strict=True))
    paths = max(range(len(columns)), key=lambda column: _path_rank(columns[column]))
    splits = next((c for c, cells in enumerate(columns) if _names_splits(cells)), None)
    filled = [c for c, cells in enumerate(columns) if any(cells) and c not in (paths, splits)]
    labels = _label_column(header, filled, manifest)

    base = _base(manifest, rows[first][paths])
    entries: dict[tuple[Path, str | None], Entry] = {}
    spellings: dict[str, str] = {}  # single letters may differ in case alone, but words may not
    for line, row in rows.items():
        file, where = _file(base, row[paths]), f"Line {line} of {manifest}"
        if not is_picture(file) or not file.is_file():
            raise MiLibError(f"{where} names {row[paths]!r}, which is no picture in {base}.")
        if labels is not None and row[labels].lower() in BLANKS:
            raise MiLibError(f"{where} has no label for {row[paths]}. Fill it in or remove it.")
        label = None if labels is None else _tidy(row[labels])
        if (
            label
            and (other := spellings.setdefault(label.casefold().rstrip("."), label)) != label
            and len(label) > 1
        ):
            raise MiLibError(f"{where} has the label {label!r}, and others {other!r}. Choose one.")
        entry = Entry(file, label, None if splits is None else SPLIT_WORDS[row[splits].lower()])
        if entries.setdefault((file, entry.split), entry) != entry:
            raise MiLibError(f"{where} gives {row[paths]} a second label. A picture may have one.")
    return list(entries.values())


def _tidy(label: str) -> str:
    """A spreadsheet may save the label 3 as 3.0, 3,00 or 3.00E+00."""
    label = " ".join(unicodedata.normalize("NFKC", label).split())
    if re.fullmatch(r"\d+[.,](0{1,2}|\d+[eE]\+\d\d?)", label):
        number = float(label.replace(",", "."))
        return str(int(number)) if number.is_integer() else label
    return label


def _table(manifest: Path) -> dict[int, list[str]]:
    """The filled rows by line number, all of one length, under the delimiter that finds paths."""
    lines, tables = [line + "\n" for line in _lines(manifest)], []
    for delimiter in DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise MiLibError(f"{manifest} is no CSV file ({error}).") from None
        tables.append({line: row for line, row in rows if any(row)})

    def fitness(table: dict[int, list[str]]) -> tuple[int, int]:
        widths = [len(row) for row in table.values() if any(map(is_picture, row))]
        return len(widths), min(widths, default=0)

    table = max(tables, key=fitness)
    if not fitness(table)[0]:
        raise MiLibError(
            f"{manifest} names no pictures. It needs a column of paths, such as cats/1.jpg, and "
            "a column of labels."
        )
    width = max(map(len, table.values()))
    return {line: row + [""] * (width - len(row)) for line, row in table.items()}


def _path_rank(cells: tuple[str, ...]) -> tuple[int, int]:
    """Of a bare file name and its whole path, the path."""
    return sum(map(is_picture, cells)), len(cells[0])


def _names_splits(cells: tuple[str, ...]) -> bool:
    return all(cell.lower() in SPLIT_WORDS for cell in cells)


def _label_column(header: list[str], filled: list[int], manifest: Path) -> int | None:
    for heading in LABEL_HEADINGS:
        if heading in header:
            return header.index(heading)
    if any(header[1:]):  # pandas writes its row numbers under an empty heading
        filled = [column for column in filled if header[column]]
    if len(filled) > 1:
        raise MiLibError(
            f"{manifest} has {len(filled)} columns beside its paths. Head the right one 'label', "
            "and quote any label that holds a comma."
        )
    return filled[0] if filled else None


def _base(manifest: Path, first: str) -> Path:
    """The folder that relative paths start from."""
    home = manifest.parent
    bases = home, home / manifest.stem, home / "images", Path.cwd()
    return next((base for base in bases if _file(base, first).is_file()), home)


def _file(base: Path, cell: str) -> Path:
    return base / cell.replace("\\", "/")
