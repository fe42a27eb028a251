"""One run of a notebook: its checked parameters, and where its tables and figures go."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mi_lib.errors import choose, require_count
from mi_lib.files import atomic_path, checked_folder, results_folder
from mi_lib.process_settings import tune_kernel

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from mi_lib.experiments.study import Study
    from mi_lib.experiments.suite import Suite

PROFILE_NAMES = ("smoke", "quick", "standard", "paper")
STAND_INS = ("omniglot", "hangul-fonts")  # for SERI95, which has to be fetched by hand


@dataclass(frozen=True)
class Profile:
    """A name for a set of data, widths and budgets, which `profiles/` spells out."""

    name: str
    stand_in: str = ""  # the set in SERI95's place

    @property
    def title(self) -> str:
        """How it is asked for, and how its results are labelled."""
        return f"{self.name}+{self.stand_in}" if self.stand_in else self.name


@dataclass(frozen=True, repr=False)
class Run:
    profile: Profile
    seed: int
    folder: Path

    def __repr__(self) -> str:
        return f"profile {self.profile.title}, seed {self.seed}"

    @property
    def parameters(self) -> dict[str, str | int]:
        """Those that give a notebook this run."""
        return {"profile": self.profile.title, "out": str(self.folder), "seed": self.seed}

    @property
    def suite(self) -> Suite:
        from mi_lib.experiments.profiles import SUITES, paper  # imports torch, unlike InstaHide

        stand_in = self.profile.stand_in
        return (paper.suite(stand_in) if stand_in else SUITES[self.profile.name]).seeded(self.seed)

    @property
    def studies(self) -> dict[str, Study]:
        """The handwriting experiments: "digits", and "letters" where the profile has EMNIST."""
        return self.suite.handwriting

    def figure(self, figure: Figure, name: str) -> None:
        """Stamp the profile on a figure, save it as NAME.png and show it."""
        from IPython.display import Image, display

        figure.text(1, 0, repr(self), ha="right", va="top", fontsize=7, color="grey")
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=100, bbox_inches="tight")
        with atomic_path(self.folder / f"{name}.png") as draft:
            draft.write_bytes(png.getvalue())
        display(Image(png.getvalue()))

    def table(self, table: pd.DataFrame, name: str, show: pd.DataFrame | None = None) -> None:
        """Save a table as NAME.csv, and show it, or `show` in its place."""
        from IPython.display import display

        saved = table.reset_index() if any(table.index.names) else table
        stamp = {"profile": self.profile.title, "seed": self.seed}
        saved = saved.assign(**{key: value for key, value in stamp.items() if key not in saved})
        with atomic_path(self.folder / f"{name}.csv") as draft:
            saved.to_csv(draft, index=False)
        print(f"{name} ({self!r})")
        display(table if show is None else show)


def start(profile: str = "", out: str | Path = "", seed: int = 0) -> Run:
    """Check a notebook's parameters. An empty `profile` means MI_LIB_PROFILE, or else quick."""
    name = profile or os.environ.get("MI_LIB_PROFILE") or "quick"
    profiles = [*map(Profile, PROFILE_NAMES), *(Profile("paper", data) for data in STAND_INS)]
    chosen = choose({each.title: each for each in profiles}, name, "profile")
    require_count("seed", seed, least=0)
    tune_kernel()
    # papermill hands over `-p out 2027` as a number.
    folder = results_folder(name, str(out))
    if out == "" and name == "standard" and (folder.parent.parent / "mi_lib").is_dir():
        folder = folder.with_name("standard-rerun")  # a checkout's own are replaced only by name
    return Run(chosen, seed, checked_folder(folder, ()))
