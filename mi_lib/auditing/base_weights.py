"""The public weights that fine-tuning began at: a file, a hub name, or the model's own word."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from mi_lib.auditing.weight_files import download_weights, read_weights
from mi_lib.errors import MiLibError
from mi_lib.inversion.model_copy import frozen_copy
from mi_lib.membership.base import Weights, matched_base
from mi_lib.models.pretrained import HUB

BaseSource = str | Path | nn.Module | Weights
GIVEN, CONFIG, NONE, UNKNOWN = "given", "config", "none", "unknown"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
FILE_SUFFIXES = {".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".json", ".tar", ".pkl"}


@dataclass(frozen=True, eq=False)
class Base:
    origin: str  # given, config, none (the user says so) or unknown
    name: str | None = None
    weights: Weights | None = None
    notes: tuple[str, ...] = ()


def find_base(
    model: nn.Module, source: Base | BaseSource | None = None, saved: Path | None = None
) -> Base:
    """Checked against the model. `saved` is where its weights lie, perhaps beside a model card."""
    if isinstance(source, Base):
        return source
    if isinstance(source, str) and source.lower() == NONE:
        return Base(NONE)
    if source is not None:
        return _checked(model, source, GIVEN)
    notes = []
    for name in dict.fromkeys(_named_bases(model, saved)):
        try:
            return _checked(model, name, CONFIG)
        except MiLibError as error:
            notes.append(f"The model's config names {name} as its base, which is not used. {error}")
    return Base(UNKNOWN, notes=tuple(notes))


def _checked(model: nn.Module, source: BaseSource, origin: str) -> Base:
    name, weights = None, source.state_dict() if isinstance(source, nn.Module) else source
    if isinstance(weights, str | Path):
        name, weights = _read(weights)
    matched_base(frozen_copy(model), weights)
    return Base(origin, name, weights)


def _read(source: str | Path) -> tuple[str, Weights]:
    path = Path(source).expanduser()
    if isinstance(source, str) and not path.exists() and path.suffix.lower() not in FILE_SUFFIXES:
        for name in (source, HUB + source):  # timm's models go by their bare names too
            if HUB_NAME.fullmatch(name):
                return name, read_weights(download_weights(name))
    return path.name, read_weights(path)


def _named_bases(model: nn.Module, saved: Path | None) -> Iterator[str]:
    """Hub names in the configs of timm, transformers and peft, and in a saved model's folder."""
    names, folders = [], [saved if saved.is_dir() else saved.parent] if saved else []
    for module in model.modules():
        timm_config = getattr(module, "pretrained_cfg", None)
        names += [timm_config.get("hf_hub_id")] if isinstance(timm_config, dict) else []
        adapters = vars(module).get("peft_config", {}).values()
        names += [getattr(adapter, "base_model_name_or_path", None) for adapter in adapters]
        names.append(getattr(vars(module).get("config"), "name_or_path", None))
    folders += [Path(name) for name in names if name and Path(name).is_dir()]
    for each in dict.fromkeys(folders):
        names += _names_in(each)
    for name in names:
        if isinstance(name, str) and HUB_NAME.fullmatch(name) and not Path(name).exists():
            yield name


def _names_in(folder: Path) -> list[str]:
    from huggingface_hub import metadata_load

    names = []
    with suppress(Exception):  # they are hints, and may be missing or malformed
        names.append(json.loads((folder / "config.json").read_bytes())["_name_or_path"])
    with suppress(Exception):
        card = metadata_load(folder / "README.md")["base_model"]  # type: ignore[index]
        names += [card] if isinstance(card, str) else card
    return names
