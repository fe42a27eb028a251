"""Reading the tensors out of a file that `torch.save` wrote, without running any of it.

A pickle acts only through the classes and functions that it names. Here it gets an inert record
for every name, torch's own included, and the tensors are built from those records afterwards.
"""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

Weights = dict[str, Tensor]

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
    "QInt32Storage": torch.int32,
}
# These give nested classes and dill's, which a pickle then insists on being classes.
CLASS_MAKERS = ("getattr", "_create_type")
MODULE_FIELDS = ("_parameters", "_buffers", "_modules")


def read_torch_file(path: Path) -> Weights:
    """Every tensor under a dotted name, so that nesting is just one more prefix."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        return _read_zip(file) if zipped else _read_legacy(file)


def _read_zip(file: IO[bytes]) -> Weights:
    with zipfile.ZipFile(file) as archive:
        root = zipfile.Path(archive) / archive.namelist()[0].partition("/")[0]
        if (root / "byteorder").exists() and (root / "byteorder").read_text() != "little":
            raise ValueError("big-endian")
        with (root / "data.pkl").open("rb") as pickled:
            content = _Unpickler(pickled).load()
        return _Gatherer(lambda key: (root / "data" / key).read_bytes()).tensors(content)


def _read_legacy(file: IO[bytes]) -> Weights:
    """Three pickles of header, the content, the storages' keys, then each one's length and data."""
    magic, _version, _system = (_Unpickler(file).load() for _ in range(3))
    if magic != LEGACY_MAGIC:
        raise ValueError("not written by torch.save")
    unpickler = _Unpickler(file)
    content, storages = unpickler.load(), {}
    for key in _Unpickler(file).load():
        size = int.from_bytes(file.read(8), "little") * unpickler.dtypes[key].itemsize
        storages[key] = file.read(size)
        if len(storages[key]) != size:
            raise EOFError
    return _Gatherer(storages.__getitem__).tensors(content)


class _Record:
    """Stands for any object: it notes what the pickle gives it, and does nothing."""

    kind = ""  # the name of the class or function that would have made it
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any

    def __new__(cls, *arguments: Any, **_keywords: Any) -> Any:
        if cls.kind in CLASS_MAKERS:
            return _record_class("")
        record = super().__new__(cls)
        record.arguments, record.entries, record.state = arguments, {}, None
        return record

    def __call__(self, *arguments: Any) -> _Record:
        return _Record(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value


def _record_class(kind: str) -> type[_Record]:
    return type("_Record", (_Record,), {"kind": kind})


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")  # for the strings of Python 2
        self.dtypes: dict[str, torch.dtype] = {}  # of each storage

    def find_class(self, module: str, name: str) -> type:
        return OrderedDict if name == "OrderedDict" else _record_class(name)

    def persistent_load(self, reference: Any) -> Any:
        if isinstance(reference, str):  # protocol 0 keeps only the text of the tuple
            role, kind, key = re.findall(r"(\w+)'", reference)[:3]
        else:
            role, kind, key = reference[0], reference[1].kind, reference[2]
        if role == "module":
            return _record_class(kind)
        self.dtypes[key] = STORAGES.get(kind, torch.uint8)
        return _Record(key, self.dtypes[key])


class _Gatherer:
    """Builds the tensors in some unpickled content. `read` gives a storage's bytes."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self.storage = cache(lambda key: torch.tensor(np.frombuffer(read(key), np.uint8)))
        self.visited: dict[int, Weights] = {}

    def tensors(self, value: Any) -> Weights:
        if not isinstance(value, _Record | dict | list | tuple):
            return {}
        if id(value) not in self.visited:
            self.visited[id(value)] = {}  # an object may refer back to its owner
            tensor = None
            if isinstance(value, _Record):
                tensor = self._built(value.kind, value.arguments)
            self.visited[id(value)] = self._inside(value) if tensor is None else {"": tensor}
        return self.visited[id(value)]

    def _inside(self, value: Any) -> Weights:
        return {
            f"{name}.{rest}".strip("."): tensor
            for name, item in _members(value)
            for rest, tensor in self.tensors(item).items()
        }

    def _built(self, kind: str, arguments: tuple[Any, ...]) -> Tensor | None:
        if kind in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            storage, offset, size, stride = arguments[:4]
            key, dtype = storage.arguments
            dtype = vars(torch)[arguments[6].kind] if kind.endswith("v3") else dtype
            if not isinstance(dtype, torch.dtype):
                raise TypeError("not a dtype")
            if 0 in size:
                return torch.empty(size, dtype=dtype)
            return self.storage(key).view(dtype).as_strided(size, stride, offset)
        if kind.startswith(("_rebuild_parameter", "_rebuild_device_tensor")):
            return self.tensors(arguments[0]).get("")
        if kind == "_rebuild_from_type_v2":  # a subclass, or a tensor with attributes
            return self._built(arguments[0].kind, arguments[2])
        if kind == "_rebuild_sparse_tensor" and arguments[0].arguments == ("torch.sparse_coo",):
            indices, values = (self.tensors(part)[""] for part in arguments[1][:2])
            size = arguments[1][2].arguments[0]
            return torch.sparse_coo_tensor(indices, values, size, check_invariants=True)
        return None


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    """What a container or an object holds, by name. A module's go by their state dict names."""
    if not isinstance(value, _Record):
        return value.items() if isinstance(value, dict) else enumerate(value)
    if isinstance(value.state, dict) and "_modules" in value.state:
        transient = value.state.get("_non_persistent_buffers_set", ())
        transient = transient.arguments[0] if isinstance(transient, _Record) else transient
        members = (item for field in MODULE_FIELDS for item in value.state[field].items())
        return [(name, item) for name, item in members if name not in transient]
    return [("", value.arguments), ("", value.state), ("", value.entries)]
