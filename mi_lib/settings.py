"""Frozen dataclasses of settings, checked against their annotations by pydantic."""

from dataclasses import dataclass, field, fields
from functools import cache
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from mi_lib.errors import MiLibError

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
STRICT = ConfigDict(strict=True, arbitrary_types_allowed=True)


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for name, checker in _checkers(type(self)).items():  # type: ignore[arg-type]
            value = getattr(self, name)
            value = value.item() if isinstance(value, np.generic) else value
            try:
                checker.validate_python((value,))
            except ValidationError as error:
                cause = error.errors()[0]["msg"].removeprefix("Input ")
                raise MiLibError(f"{name} {cause}, not {value!r}.") from None


@cache
def _checkers(kind: type[Settings]) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(kind, include_extras=True)
    # Inside a tuple, because pydantic takes no configuration for a bare dataclass.
    return {f.name: TypeAdapter(tuple[hints[f.name]], config=STRICT) for f in fields(kind)}  # type: ignore[name-defined, valid-type]


def added_later(default: Any) -> Any:
    """A field whose default changes nothing, so that results stored without it are still found."""
    return field(default=default, metadata={"added_later": True})
