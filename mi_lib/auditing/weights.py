"""Checkpoints as people save them: nested, prefixed, in half precision, or from a GPU."""

import argparse
import pickle
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from mi_lib.auditing.probes import listed
from mi_lib.errors import MiLibError

WRAPPERS = {"module", "_module", "_orig_mod"}  # DataParallel, Opacus and torch.compile
Weights = dict[str, Tensor]


def load_weights(model: nn.Module, path: str | Path, key: str | None = None) -> None:
    """Fill every weight of `model` from a file, or fail. `key` chooses among several copies."""
    path = Path(path).expanduser()
    stored = dict(_flattened(_read(path)))
    state = model.state_dict(keep_vars=True)
    wanted = {_unwrapped(name): name for name in state if isinstance(state[name], Tensor)}
    found = _best_match(stored, set(wanted), key, path)
    for name, tensor in found.items():
        own = state[wanted[name]] if name in wanted else tensor
        if not nn.parameter.is_lazy(own) and own.shape != tensor.shape:
            raise MiLibError(
                f"{name} has shape {tuple(tensor.shape)} in {path}, but {tuple(own.shape)} in the "
                "model. Check the model's arguments, such as its number of classes."
            )
    transformers = sys.modules.get("transformers")
    if transformers and isinstance(model, transformers.PreTrainedModel) and found.keys() - wanted:
        found = _renamed_by_transformers(model, found)
    # safetensors keeps one name of a tied weight, and old checkpoints count no batches.
    filled = {id(state[wanted[name]]) for name in found if name in wanted}
    missing = [
        name
        for name in wanted.values()
        if id(state[name]) not in filled and not name.endswith("num_batches_tracked")
    ]
    extra = [name for name in found if name not in wanted]
    if missing or extra:
        faults = [f"it lacks {_some(missing)}"] if missing else []
        faults += [f"the model has no place for {_some(extra)}"] if extra else []
        raise MiLibError(
            f"{path} does not fit the model: {', and '.join(faults)}. Check the model's class and "
            "arguments."
        )
    model.load_state_dict({wanted[name]: tensor for name, tensor in found.items()}, strict=False)


def _read(path: Path) -> Any:
    if not path.is_file():
        raise MiLibError(f"The weights {path} are not a file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_plain_data()), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch's advice is to unpickle
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file raises anything from EOFError to KeyError
        refused = re.search(r"GLOBAL ([\w.]+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and refused:
            cause = f"holds a Python object ({refused[1]}), and loading that could run code"
        else:
            cause = "is cut off, or is neither a PyTorch state dict nor a .safetensors file"
        raise MiLibError(
            f"{path} {cause}. Save the weights with torch.save(model.state_dict(), path)."
        ) from None


def _plain_data() -> list[Any]:
    """What training scripts keep beside the weights: NumPy scores, and their own options."""
    rebuilders = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]]
    numpy_1 = [(f, f"numpy.core.multiarray.{f.__name__}") for f in rebuilders]  # type: ignore[union-attr]
    dtypes = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"}
    return [*rebuilders, *numpy_1, *dtypes, np.dtype, np.ndarray, argparse.Namespace, PosixPath]


def _flattened(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    """Every tensor under a dotted name, so that nesting is just one more prefix."""
    if isinstance(value, Tensor):
        yield ".".join(path), value
    elif isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(item, (*path, str(name)))


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _best_match(stored: Weights, wanted: set[str], key: str | None, path: Path) -> Weights:
    """The tensors under the prefix that gives the most wanted names, and the fewest others."""
    under: dict[str, Weights] = defaultdict(dict)
    for name, tensor in stored.items():
        parts = name.split(".")
        if key is None or name.startswith(f"{key}."):
            for depth in range(len(parts)):
                under[".".join(parts[:depth])][_unwrapped(".".join(parts[depth:]))] = tensor
    if not under:
        raise MiLibError(f"{path} holds no tensors{f' under the key {key!r}' if key else ''}.")
    fits = {prefix: (len(wanted & set(found)), -len(found)) for prefix, found in under.items()}
    best = max(fits, key=fits.__getitem__)
    if not fits[best][0]:
        return under[""]
    rivals = [
        prefix
        for prefix, found in under.items()
        if set(found) == set(under[best]) >= wanted
        and not all(torch.equal(found[name], under[best][name]) for name in found)
    ]
    if rivals:
        raise MiLibError(
            f"{path} holds several sets of weights, under {_some([best, *rivals])}. Name the one "
            "that you will release with --weights-key."
        )
    return under[best]


def _renamed_by_transformers(model: Any, found: Weights) -> Weights:
    """Its files keep the names of older releases, which only its own loader can translate."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # the caller reports what is missing
    try:
        twin, info = type(model).from_pretrained(
            None, config=model.config, state_dict=dict(found), output_loading_info=True
        )
    except RuntimeError:  # a shape differs
        return found
    finally:
        logging.set_verbosity(verbosity)
    loaded = {k: v for k, v in twin.state_dict().items() if k not in info["missing_keys"]}
    return loaded | dict.fromkeys(info["unexpected_keys"], torch.empty(0))


def _some(names: list[str]) -> str:
    return listed([repr(name) for name in names], most=4)
