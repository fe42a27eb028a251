"""`Probe`: the result of one check for an audit that would mislead."""

from collections.abc import Sequence
from dataclasses import dataclass

WEAK_ATTACK = "Weak attack"


@dataclass(frozen=True)
class Probe:
    name: str
    passed: bool
    detail: str


def listed(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
