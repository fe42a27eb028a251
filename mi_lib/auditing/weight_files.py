"""Where weights are kept: one file, an index of shards, a Hugging Face folder, or the hub."""

import json
from contextlib import suppress
from pathlib import Path

from safetensors.torch import load_file

from mi_lib.auditing.torch_files import Weights, read_torch_file
from mi_lib.errors import MiLibError

# In the order in which transformers looks for them.
FOLDER_ENTRIES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def read_weights(path: Path) -> Weights:
    """Every tensor that `path` holds, by name."""
    path = _folder_entry(path) if path.is_dir() else path
    if not path.is_file():
        raise MiLibError(f"The weights {path} do not exist.")
    files = _shards(path) if path.suffix.lower() == ".json" else [path]
    return {name: tensor for file in files for name, tensor in _read_file(file).items()}


def download_weights(name: str) -> Path:
    """The weights file of a model on the Hugging Face hub, by way of that library's cache."""
    from huggingface_hub import hf_hub_download

    for entry in FOLDER_ENTRIES:
        with suppress(Exception):  # a missing file, a missing model and no network differ only here
            path = Path(hf_hub_download(name, entry))
            for shard in _shard_names(path) if path.suffix == ".json" else ():
                hf_hub_download(name, shard)
            return path
    raise MiLibError(
        f"{name} is no file, and its weights could not be had from huggingface.co. Check the name "
        "and the connection, or give the weights as a file."
    )


def _folder_entry(folder: Path) -> Path:
    if (folder / "adapter_config.json").exists():
        raise MiLibError(
            f"{folder} holds an adapter, which only its own library can apply. Load the base model "
            "and the adapter in the model's factory, and leave out --weights."
        )
    for name in FOLDER_ENTRIES:
        if (folder / name).is_file():
            return folder / name
    raise MiLibError(
        f"The folder {folder} holds none of {', '.join(FOLDER_ENTRIES)}. Name the weights file."
    )


def _shard_names(index: Path) -> list[str]:
    try:
        return sorted(set(map(str, json.loads(index.read_bytes())["weight_map"].values())))
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        raise MiLibError(
            f"{index} is no index of shards with a weight_map. Name the weights file or its folder."
        ) from None


def _shards(index: Path) -> list[Path]:
    shards = [index.parent / name for name in _shard_names(index)]
    for shard in shards:
        if not shard.is_file():
            raise MiLibError(f"The shard {shard} is missing; {index.name} lists it.")
    return shards


def _read_file(path: Path) -> Weights:
    try:
        return load_file(path) if path.suffix.lower() == ".safetensors" else read_torch_file(path)
    except PermissionError as error:
        raise MiLibError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # a damaged file raises anything from EOFError to KeyError
        raise MiLibError(
            f"{path} is cut off, or is neither a PyTorch checkpoint nor a .safetensors file. Save "
            "the weights with torch.save(model.state_dict(), path)."
        ) from error
