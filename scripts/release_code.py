"""Declare that the library's code, as it stands, gives the results that are already stored.

    python scripts/release_code.py

Run it after an edit that changes no result, or after raising the `revision` of every job and attack
whose results the edit changes. Until then, the jobs that reach the edited code are computed anew.
"""

import dataclasses
import importlib
import json
import pkgutil

import mi_lib
from mi_lib.code_hash import code_hash
from mi_lib.store import RELEASED_CODE

PLACES = (
    "mi_lib.inversion",
    "mi_lib.models",
    "mi_lib.experiments.jobs",
    "mi_lib.experiments.given_model",
    "mi_lib.experiments.imagenet",
    "mi_lib.datasets.augment",
    "mi_lib.membership",
    "mi_lib.experiments.membership",
)


def main() -> None:
    names = [found.name for found in pkgutil.walk_packages(mi_lib.__path__, "mi_lib.")]
    hashes = {
        f"{name}:{kind.__name__}": code_hash(kind)
        for name in names
        if name.startswith(PLACES)
        for kind in vars(importlib.import_module(name)).values()
        if isinstance(kind, type) and dataclasses.is_dataclass(kind) and kind.__module__ == name
    }
    RELEASED_CODE.write_text(json.dumps(hashes, indent=1, sort_keys=True) + "\n", "utf-8")


if __name__ == "__main__":
    main()
