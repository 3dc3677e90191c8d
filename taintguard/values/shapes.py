"""The Python types that content may be made of."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, TypeGuard
from uuid import UUID

from taintguard.errors import ContentError

BYTES = (bytes, bytearray, memoryview)
COLLECTIONS = (list, tuple, Set, Sequence, ValuesView)

_NO_SCALARS = frozenset({dict, list, tuple, type(None)})
# Known by module, so that pydantic need not be installed. Their `str()` is their whole value.
_ADDRESS_MODULES = frozenset({"ipaddress", "pydantic.networks", "pydantic_core._pydantic_core"})


def scalar_text(value: object) -> str | None:
    """A scalar as JSON encoders spell it, without quotes. None for anything else."""
    if type(value) is str:
        return value
    if type(value) in _NO_SCALARS:
        return None
    if type(value) is int:
        return _number_text(value)
    if isinstance(value, Enum):
        return scalar_text(value.value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return _number_text(value)
    if isinstance(value, BYTES):
        return bytes(value).decode("utf-8", "surrogateescape")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal | PurePath | timedelta) or type(value).__module__ in _ADDRESS_MODULES:
        return str(value)
    return None


def _number_text(number: float) -> str:
    if isinstance(number, int):
        if number.bit_length() > 10_000:  # Python refuses to print much longer ones
            raise ContentError("an integer is past the limit of 10,000 bits")
        return int.__repr__(number)
    text = float.__repr__(number)
    if math.isfinite(number) and "e" in text:
        text = format(Decimal(text), "f")
    return text.removesuffix(".0")


def is_collection(value: object) -> TypeGuard[Collection[Any]]:
    """A list or the like. Text and bytes are sequences too, but count as scalars."""
    return isinstance(value, COLLECTIONS) and scalar_text(value) is None


def is_pydantic(value: object) -> bool:
    return hasattr(type(value), "__pydantic_fields_set__")


def declared_fields(value: Any) -> dict[str, Any] | None:
    """The fields that a dataclass or pydantic model declares. None for anything else."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if is_pydantic(value):
        return {name: field for name, field in vars(value).items() if name in type(value).model_fields}
    return None


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, dataclass or pydantic model. None for anything else."""
    if isinstance(value, Mapping):
        return value
    fields = declared_fields(value)
    if fields is not None and is_pydantic(value):
        fields.update(value.model_extra or {})
    return fields


def attributes_of(value: Any) -> Mapping[Any, Any] | None:
    """As `fields_of`, and also the attributes of a named tuple, a database row or a plain object."""
    if (fields := fields_of(value)) is not None:
        return fields
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, Sequence) and hasattr(value, "keys"):  # sqlite3.Row
        return dict(zip(value.keys(), value, strict=True))
    if isinstance(value, (str, *BYTES, *COLLECTIONS)):
        return None
    attributes: dict[str, Any] | None = getattr(value, "__dict__", None)
    return attributes
