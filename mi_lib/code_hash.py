"""A hash of the code behind a value, so that an edit is never served an old stored result.

It follows the live objects: a class's methods and bases, and the functions, classes and constants
that those name, in a notebook or in any file. Installed packages count by name alone.
"""

import argparse
import ast
import dataclasses
import dis
import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from mi_lib.files import PACKAGE

# These cannot change a result, or act only through data that is hashed by its content.
PLUMBING = re.compile(
    r"mi_lib\.(checkpoint|code_hash|errors|files|plots|progress|settings|store)$"
    r"|mi_lib\.datasets(?!\.augment|\.tensors)"
)
BY_DATACLASS = {"__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"}
OPEN_OBJECTS = (torch.nn.Module, SimpleNamespace, argparse.Namespace)


def code_hash(value: Any) -> str:
    return hashlib.sha256(repr(_Walk().of(value)).encode()).hexdigest()[:24]


class _Walk:
    """Turns a value into nested tuples of text, with no addresses, paths or line numbers."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}  # values are kept, so no id is reused
        self._own_packages: set[str] = set()

    def of(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float):
            return value
        if isinstance(value, tuple):
            return tuple(map(self.of, value))
        if isinstance(value, set | frozenset):
            return sorted(map(code_hash, value))
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            summary = hashlib.sha256(repr(self._object(value)).encode()).hexdigest()[:24]
            self._seen[id(value)] = value, summary
        return self._seen[id(value)][1]

    def _object(self, value: Any) -> Any:
        match value:
            case type():
                return self._class(value)
            case FunctionType() if self._is_own(value.__globals__.get("__name__", "")):
                return self._function(value)
            case ModuleType():
                return value.__name__
            case list():
                return self.of(tuple(value))
            case Mapping():
                return self.of(tuple(value.items()))
            case MethodType():
                return self.of((value.__func__, value.__self__))
            case property():
                return self.of(value.fget)
            case cached_property():
                return self.of(value.func)
            case partial():
                return self.of((value.func, value.args, value.keywords))
            case torch.Tensor():
                raw = value.detach().cpu().contiguous().flatten().view(torch.uint8)
                return str(value.dtype), tuple(value.shape), self.of(raw.numpy())
            case np.ndarray():
                return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        return self._instance(value)

    def _instance(self, value: Any) -> Any:
        if hasattr(value, "__wrapped__"):  # behind a decorator
            return self.of(value.__wrapped__)
        if hasattr(type(value), "fingerprint"):
            return value.fingerprint
        if hasattr(value, "__dict__") and (
            isinstance(value, OPEN_OBJECTS) or self._is_own_class(type(value))
        ):
            return self.of((type(value), vars(value)))
        return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))

    def _class(self, kind: type) -> Any:
        if not self._is_own_class(kind):
            return kind.__name__
        if (package := kind.__module__.partition(".")[0]) not in sys.stdlib_module_names:
            self._own_packages.add(package)  # an attack's package counts, even once installed
        generated = BY_DATACLASS if dataclasses.is_dataclass(kind) else ()
        if issubclass(kind, tuple):  # a named tuple: Python writes its private members
            generated = [name for name in vars(kind) if name.startswith("_")]  # type: ignore[assignment]
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if name not in (*generated, "_abc_impl", "__replace__", "__annotate_func__")
            and (isinstance(member, FunctionType) or not name.startswith("__"))
        }
        return kind.__name__, self.of(kind.__bases__), self.of(members)

    def _function(self, function: FunctionType) -> Any:
        body, uses = _body(function.__code__), _uses(function.__code__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        scope = function.__globals__ | {name: _contents(cell) for name, cell in cells}
        named = [scope[name] for name in uses.variables if name in scope]
        named += [importlib.import_module(name) for name in uses.imports if self._is_own(name)]
        defaults = function.__defaults__, function.__kwdefaults__
        return body, self.of((*defaults, *self._with_members(named, uses.attributes)))

    def _with_members(self, values: list[Any], attributes: tuple[str, ...]) -> list[Any]:
        """`values`, and from each own module among them what the function may look up there."""
        found = list(values)
        for value in found:  # it grows, since a package holds modules
            if isinstance(value, ModuleType) and self._is_own(value.__name__):
                members = (vars(value)[name] for name in attributes if name in vars(value))
                found += [m for m in members if not any(m is known for known in found)]
        return found

    def _is_own_class(self, kind: type) -> bool:
        return any(self._is_own(base.__module__) for base in kind.__mro__)

    def _is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package == "mi_lib":
            return not PLUMBING.match(module)
        return package in self._own_packages or not _is_installed(package)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is yet to be assigned
        return None


@cache
def _is_installed(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return True
    if package in sys.modules:
        origin = getattr(sys.modules[package], "__file__", None)
    else:
        spec = importlib.util.find_spec(package) if package else None
        origin = spec.origin if spec else None
    return bool({"site-packages", "dist-packages"} & set(Path(origin or "").parts))


class _Uses(NamedTuple):
    variables: tuple[str, ...]
    attributes: tuple[str, ...]
    imports: tuple[str, ...]  # inside the function


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@cache
def _uses(code: CodeType) -> _Uses:
    variables, attributes, imports = set(), set(), set()
    for part in _nested(code):
        for this, following in pairwise(dis.get_instructions(part)):
            free = this.opname == "LOAD_DEREF" and this.argval in code.co_freevars
            if this.opname == "IMPORT_NAME" and this.argval:
                imports.add(this.argval)
            elif this.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                attributes.add(this.argval)
            # A log that the function only appends to cannot change its result.
            elif (this.opname == "LOAD_GLOBAL" or free) and following.argval != "append":
                variables.add(this.argval)
    return _Uses(*(tuple(sorted(names)) for names in (variables, attributes, imports)))


@cache
def _body(code: CodeType) -> Any:
    """The library's functions count by their syntax, which every Python version agrees on."""
    file = Path(code.co_filename).resolve()
    if file.is_relative_to(PACKAGE) and file.is_file():
        source = file.read_bytes()
        if syntax := _definitions(source).get(code):  # else the file changed after its import
            return syntax
    constants = [_body(c) if isinstance(c, CodeType) else code_hash(c) for c in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, constants


@cache
def _definitions(source: bytes) -> dict[CodeType, str]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return {}
    by_line: dict[int, list[Any]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            by_line.setdefault(first, []).append(_syntax(node))
    return {
        code: hashlib.sha256(repr(by_line.get(code.co_firstlineno)).encode()).hexdigest()
        for code in _nested(compile(tree, "", "exec", dont_inherit=True))
    }


def _syntax(node: Any) -> Any:
    """A syntax tree without its docstrings, annotations and empty fields."""
    if isinstance(node, list):
        docstrings = [n for n in node if isinstance(n, ast.Expr) and type(n.value) is ast.Constant]
        return [_syntax(item) for item in node if item not in docstrings]
    if not isinstance(node, ast.AST):
        return node
    kept = [(name, v) for name, v in ast.iter_fields(node) if name not in ("annotation", "returns")]
    return type(node).__name__, [(name, _syntax(v)) for name, v in kept if v not in (None, [])]
