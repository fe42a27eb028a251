"""The error that the library raises for anything a user can put right."""

from collections.abc import Mapping
from numbers import Integral


class MiLibError(ValueError):
    """Bad input or a failed run. The message names the cause and what to do."""


def choose[T](options: Mapping[str, T], name: str, what: str) -> T:
    """Look `name` up, or fail with the names that exist."""
    if not isinstance(name, str) or name not in options:
        raise MiLibError(f"Unknown {what} {name!r}. Choose from: {', '.join(options)}.")
    return options[name]


def require_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise MiLibError(f"{name} must be a whole number of at least {least}, not {value!r}.")
