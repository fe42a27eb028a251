"""Fitting a checkpoint to a model: its weights may be nested, prefixed, or there several times."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mi_lib.auditing.probe import listed
from mi_lib.auditing.torch_files import Weights
from mi_lib.auditing.weight_files import read_weights
from mi_lib.errors import MiLibError

WRAPPERS = {"module", "_module", "_orig_mod"}  # DataParallel, Opacus and torch.compile


def load_weights(model: nn.Module, path: str | Path, key: str | None = None) -> None:
    """Fill every weight of `model` from a file or a Hugging Face folder, or fail.

    `key` chooses among several copies. Nothing in the file is ever run or imported.
    """
    path = Path(path).expanduser()
    state = model.state_dict(keep_vars=True)
    wanted = {_unwrapped(name): name for name in state if isinstance(state[name], Tensor)}
    found = _chosen(read_weights(path), {n: state[full] for n, full in wanted.items()}, key, path)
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


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _chosen(stored: Weights, own: Weights, key: str | None, path: Path) -> Weights:
    """The one set of stored tensors that is meant for a model whose state is `own`."""
    groups = _by_prefix(stored, own)
    allowed = {p: group for p, group in groups.items() if not key or _is_within(p, key)}
    if not allowed:
        raise MiLibError(f"{path} holds no tensors{f' under the key {key!r}' if key else ''}.")
    best = _best_fit(allowed, own)
    if rivals := _rivals(best, allowed, own):
        raise MiLibError(
            f"{path} holds several sets of weights, under {_some([best, *rivals])}. Name the one "
            "that you will release with --weights-key."
        )
    # An average of the parameters alone runs with the buffers of the model that it followed.
    others = {p: group for p, group in groups.items() if not _is_within(p, best)}
    if key and others and (whole := _best_fit(groups, own)) in others:
        averaged = {name: t for name, t in groups[best].items() if name in own or t.ndim}
        covered = {id(own[name]) for name in averaged if name in own}
        rest = {n: t for n, t in groups[whole].items() if n in own and id(own[n]) not in covered}
        if rest and not _rivals(whole, others, own):
            return rest | averaged
    return groups[best]


def _by_prefix(stored: Weights, own: Weights) -> dict[str, Weights]:
    """For each prefix of a stored name, the tensors under it by the rest of their names."""
    groups: dict[str, Weights] = defaultdict(dict)
    for name, tensor in stored.items():
        parts = name.split(".")
        for depth in range(len(parts)):
            groups[".".join(parts[:depth])][_unwrapped(".".join(parts[depth:]))] = tensor
    return {prefix: _named_by_order(group, own) for prefix, group in groups.items()}


def _named_by_order(group: Weights, own: Weights) -> Weights:
    """Averages are often a bare list of the parameters, or of the trained ones. Name those."""
    if any("." in name or name in own for name in group):
        return group
    tensors = [tensor for tensor in group.values() if tensor.ndim]
    parameters = _parameters(own)
    for names in (parameters, [name for name in parameters if own[name].requires_grad]):
        if len(names) > 2 and [t.shape for t in tensors] == [own[name].shape for name in names]:
            return dict(zip(names, tensors, strict=True))
    return group


def _parameters(own: Weights) -> list[str]:
    """One name for each parameter, tied or not, that has a shape."""
    names = {id(t): name for name, t in own.items() if type(t) is nn.Parameter and t.ndim}
    return list(names.values())


def _best_fit(groups: dict[str, Weights], own: Weights) -> str:
    """The prefix that gives the most wanted names and the fewest others, else the outermost."""
    fits = {p: (len(own.keys() & group.keys()), -len(group)) for p, group in groups.items()}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][0] else min(groups, key=len)


def _rivals(best: str, groups: dict[str, Weights], own: Weights) -> list[str]:
    """The other prefixes that hold different values for all of the model, or for part of it."""
    chosen, parameters = groups[best], set(_parameters(own))
    copies, rivals = [best], []
    for prefix in sorted(groups, key=len):
        group = groups[prefix]
        pairs = [(group[name], chosen[name]) for name in group.keys() & chosen.keys()]
        is_copy = len(pairs) == len(group) or parameters <= group.keys()
        if not (pairs and is_copy and all(a.shape == b.shape for a, b in pairs)):
            continue
        if not any(_is_within(prefix, copy) for copy in copies):
            copies.append(prefix)
            rivals += [] if all(torch.equal(a, b) for a, b in pairs) else [prefix]
    return rivals


def _is_within(prefix: str, outer: str) -> bool:
    return not outer or f"{prefix}.".startswith(f"{outer}.")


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
