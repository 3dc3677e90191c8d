"""What the profiles of known stores are made of."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from taintguard.memory.method import Call, Found, Method, Reading, Save
from taintguard.values.content import FloatRule

Scrub = Callable[[Any], Any]
UUID_TEXT = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@dataclass(frozen=True, kw_only=True)
class Kind:
    """One kind of store, or of the objects that a store hands out. Those are wrapped under the same name."""

    classes: Collection[str]  # as `names_of` gives them; a subclass is of the kind too
    methods: Mapping[str, Method]  # every public one, so that a test notices a new one
    floats: FloatRule | None = None  # what the store does to a float
    settings: Collection[str] = ()  # the attributes that hold no content
    keeps_history: bool = False  # a framework uses it for its own record of a conversation
    is_sequence: bool = False  # its items make sense only together, so none can be withheld


def names_of(cls: type) -> list[str]:
    return [f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__]


def is_a(value: object, name: str) -> bool:
    return type(value) not in (str, dict, list) and name in names_of(type(value))


def rounded(number: float) -> float:
    """For a store whose parser can change the last of a float's 17 digits."""
    return float(f"{number:.12g}")


def each(names: str, method: Method, *, prefixes: Sequence[str] = ("",)) -> dict[str, Method]:
    """`names` has spaces between them. `prefixes=("", "a")` adds their async twins."""
    return {prefix + name: method for name in names.split() for prefix in prefixes}


class _NoContent(Method):
    def may_quote(self, call: Call, error: Exception, *, is_write: bool) -> bool:
        return isinstance(error, ValueError)

    def found(self, call: Call, result: Any) -> list[Found]:
        return []

    def found_in_stream(self, call: Call, entry: Any) -> list[Found]:
        return []


# It stores no content, and returns nothing that an attacker could have written. For one that might, such as
# a listing of names, `UNDESCRIBED` is right.
NO_CONTENT: Final = _NoContent()


class Scrubbed(Method):
    """It stores these parameters, which are redacted but can get no record, and so will read as unknown."""

    operation = "update_memory"

    def __init__(self, *parameters: int | str) -> None:
        self._parameters = parameters

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        for parameter in self._parameters:
            call.change(parameter, scrub)
        return False


def save_fields(fields: Mapping[Any, Any], key: Sequence[Any], save: Save, scrub: Scrub) -> dict[Any, Any]:
    """Each field as an item of its own, for a store that merges fields or returns only some of them."""
    clean: dict[Any, Any] = scrub(dict(fields))  # together, since a field's name can mark a secret
    return {name: value if value is None else save(value, [*key, name]) for name, value in clean.items()}


def found_fields(fields: Mapping[Any, Any], key: Sequence[Any]) -> list[Found]:
    return [found_item(value, [*key, name]) for name, value in fields.items() if value is not None]


def found_item(content: Any, key: Any) -> Found:
    """An item that came with its key, so that without a record both are unknown."""
    return Found([key, content], [Reading(content, key)])
