"""An audit's result: one self-contained page, a summary, and the reconstructions."""

import base64
import dataclasses
import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mi_lib import plots
from mi_lib.datasets import ImageSet
from mi_lib.files import atomic_path, checked_folder
from mi_lib.metrics import Estimate

FORMAT = 1
FORMAT_KEYS = {"non_members": "others", "inlier_rate": "lifelike"}  # its words for our fields
FILES = ("report.html", "summary.json", "reconstructions.npz")
SHOWN = 8  # images a class
PAGE_PIXELS = 4_000_000  # pictures shrink so that a page of many classes can still be mailed
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mi_lib.auditing"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    summary: dict[str, Any]  # what summary.json holds
    images: np.ndarray  # the reconstructions: uint8 N×H×W×C, sorted by class
    labels: np.ndarray
    noise: np.ndarray  # the fooling noise, with the same labels
    nearest: np.ndarray | None = None  # private: the training image nearest each one shown

    @property
    def verdict(self) -> str:
        return str(self.summary["verdict"])

    def __repr__(self) -> str:
        return f"{self.verdict}: {self.summary['reason']}"

    def _repr_html_(self) -> str:
        return self._render("report.html")

    def save(self, folder: str | Path) -> Path:
        """Write the three files, all or none, and return the page's path."""
        folder = checked_folder(folder, FILES)
        with ExitStack() as drafts:
            page, summary, arrays = (drafts.enter_context(atomic_path(folder / f)) for f in FILES)
            # A file name that is not valid UTF-8 can reach the page as a class name.
            page.write_text(self._render("page.html"), "utf-8", errors="replace")
            summary.write_text(json.dumps(self.summary, indent=2, allow_nan=False) + "\n", "utf-8")
            np.savez_compressed(arrays, images=self.images, labels=self.labels)
        return folder / FILES[0]

    def _render(self, template: str) -> str:
        classes = np.unique(self.labels).tolist()
        drawn, noise = (ImageSet("", part, self.labels) for part in (self.images, self.noise))
        shown = drawn.first_per_class(SHOWN)
        _, height, width = drawn.input_shape
        scale = min(1, 128 / max(height, width), (PAGE_PIXELS / shown.images[..., 0].size) ** 0.5)

        def strip(images: np.ndarray) -> str:
            small = ImageSet("", images, np.zeros(len(images), int)).resized(
                max(1, round(scale * height)), max(1, round(scale * width))
            )
            png = plots.png_bytes(plots.tile(small.images, SHOWN))
            return f"data:image/png;base64,{base64.b64encode(png).decode()}"

        def strips(images: np.ndarray) -> dict[int, str]:
            return {label: strip(images[shown.labels == label]) for label in classes}

        return TEMPLATES.get_template(template).render(
            self.summary,
            pictures=strips(shown.images),
            nearest={} if self.nearest is None else strips(self.nearest),
            noise=strip(noise.first_per_class(1).images[:SHOWN]),
        )


def plain(value: Any) -> Any:
    """`value` as JSON values."""
    if isinstance(value, Estimate):
        value = value._asdict()
    elif dataclasses.is_dataclass(value):
        value = {FORMAT_KEYS.get(name, name): item for name, item in vars(value).items()}
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return round(value, 6) if isinstance(value, float) else value
