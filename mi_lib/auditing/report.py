"""An audit's result: one self-contained page, a summary, and the reconstructions."""

import dataclasses
import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mi_lib.audit_comparison import SUMMARY
from mi_lib.auditing import illustrations
from mi_lib.auditing.advice import defence_rows
from mi_lib.auditing.exposed import ExposedRecords
from mi_lib.auditing.record_verdict import RECORD_LEAK, UNTESTED
from mi_lib.auditing.verdict import INCONCLUSIVE
from mi_lib.datasets import ImageSet
from mi_lib.files import atomic_path, checked_folder
from mi_lib.metrics import Estimate

FORMAT_KEYS = {"non_members": "others", "inlier_rate": "lifelike"}  # its words for our fields
PAGE, ARRAYS, PRIVATE_PAGE = "report.html", "reconstructions.npz", "PRIVATE_records.html"
FILES = PAGE, SUMMARY, ARRAYS, PRIVATE_PAGE
PARTS = ("classes", "records")
SHOWN = 8  # images a class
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
    # The reconstructions: uint8 N×H×W×C, sorted by class.
    images: np.ndarray = field(default_factory=lambda: np.zeros((0, 1, 1, 1), np.uint8))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    noise: ImageSet | None = None  # optimised to fool the model
    nearest: np.ndarray | None = None  # private: the training image nearest each one shown
    exposed: ExposedRecords | None = None  # private, and never on the page

    @property
    def verdict(self) -> str | None:
        """The class verdict; None if only records were asked for."""
        return self.summary["verdict"]

    @property
    def record_verdict(self) -> str | None:
        """None if only classes were asked for."""
        return verdicts(self.summary).get("records", [None])[0]

    def __repr__(self) -> str:
        return "\n".join(
            f"{part.capitalize()}: {verdict}. {reason}"
            for part, (verdict, reason) in verdicts(self.summary).items()
        )

    def _repr_html_(self) -> str:
        return self._render("report.html")

    def save(self, folder: str | Path) -> Path:
        """Write the files, all or none, and return the page's path. None is left of an old run."""
        folder = checked_folder(folder, FILES)
        texts = {
            PAGE: self._render("page.html"),
            SUMMARY: json.dumps(self.summary, indent=2, allow_nan=False) + "\n",
        }
        if self.exposed:
            pictures = illustrations.each_of(self.exposed.images)
            private = TEMPLATES.get_template("private_records.html")
            texts[PRIVATE_PAGE] = private.render(self.summary, **vars(self.exposed), urls=pictures)
        with ExitStack() as drafts:
            for name, text in texts.items():
                draft = drafts.enter_context(atomic_path(folder / name))
                draft.touch(0o600 if name == PRIVATE_PAGE else 0o666)
                # A file name that is not valid UTF-8 can reach the page as a class name.
                draft.write_text(text, "utf-8", errors="replace")
            arrays = drafts.enter_context(atomic_path(folder / ARRAYS))
            np.savez_compressed(arrays, images=self.images, labels=self.labels)
        if not self.exposed:
            (folder / PRIVATE_PAGE).unlink(missing_ok=True)
        return folder / PAGE

    def _render(self, template: str) -> str:
        pictures: dict[str, Any] = {"roc": None, "defences": []}
        if self.noise:
            shown = ImageSet("", self.images, self.labels).first_per_class(SHOWN)
            order = [finding["label"] for finding in self.summary["classes"]]
            pictures |= illustrations.of_classes(shown, order, self.noise, self.nearest)
        if records := self.summary["records"]:
            pictures["roc"] = illustrations.roc_curves(records["attacks"], records["others"])
            pictures["defences"] = defence_rows() if records["verdict"] == RECORD_LEAK else []
        page = TEMPLATES.get_template(template)
        return page.render(self.summary, verdicts=verdicts(self.summary), **pictures)


def verdicts(summary: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """The verdict and the reason of each part that was asked for."""
    records = summary["records"] or {"verdict": INCONCLUSIVE, "reason": UNTESTED}
    parts = {"classes": summary, "records": records}
    return {part: (parts[part]["verdict"], parts[part]["reason"]) for part in summary["parts"]}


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
