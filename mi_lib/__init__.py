"""Measure what a trained image classifier or an InstaHide-encoded image set gives away."""

from typing import TYPE_CHECKING, Any

from mi_lib.errors import MiLibError

if TYPE_CHECKING:
    from mi_lib.auditing import audit
    from mi_lib.inversion import invert

__all__ = ["MiLibError", "audit", "invert"]
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    # torch takes seconds to import, and InstaHide and `mi-lib --help` do without it.
    if name == "invert":
        from mi_lib.inversion import invert

        return invert
    if name == "audit":
        from mi_lib.auditing import audit

        return audit
    raise AttributeError(f"module 'mi_lib' has no attribute {name!r}")
