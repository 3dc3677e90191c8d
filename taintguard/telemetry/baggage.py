"""A message's reference as a plain carrier, and as a member of W3C baggage."""

import re
from collections.abc import Mapping
from contextvars import Token
from typing import Any, Self

from opentelemetry import baggage, context
from opentelemetry.context import Context
from opentelemetry.propagators import textmap

NAME = "taintguard"
_HEADER = "baggage"
_REFERENCE = re.compile(r"[\w-]{32}", re.ASCII)
_MEMBER = re.compile(rf"(?:^|,)[ \t]*+{NAME}[ \t]*+=[ \t]*+([\w-]{{32}})[ \t]*+(?=[,;]|$)", re.ASCII)


class Carrier(dict[str, str]):
    """``{"taintguard": <reference>}``, to send beside a message. In a ``with`` block, it is baggage too."""

    def __init__(self, reference: str) -> None:
        super().__init__({NAME: reference})
        self._tokens: list[Token[Context]] = []

    def __enter__(self) -> Self:
        self._tokens.append(context.attach(baggage.set_baggage(NAME, self[NAME])))
        return self

    def __exit__(self, *exception: object) -> None:
        context.detach(self._tokens.pop())

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return dict, (dict(self),)  # a queue's other end may lack this class


def reference_in(carrier: Mapping[str, Any] | None) -> str | None:
    """From a plain carrier or a baggage header. With no carrier, from the current baggage."""
    if carrier is None:
        return _valid(baggage.get_baggage(NAME))
    fields = [(_text(name).lower(), _text(value)) for name, value in carrier.items()]
    header = ",".join(value for name, value in fields if name == _HEADER)
    return _valid(dict(fields).get(NAME)) or _member_of(header)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def _valid(reference: object) -> str | None:
    return reference if isinstance(reference, str) and _REFERENCE.fullmatch(reference) else None


def _member_of(header: str) -> str | None:
    return member[1] if (member := _MEMBER.search(header)) else None


class Propagator(textmap.TextMapPropagator):
    """Carries taintguard's member of the baggage, and no other.

    It goes first in the header, where no limit on size drops it. List it after the ``baggage`` propagator.
    """

    def inject(
        self,
        carrier: Any,
        context: Context | None = None,
        setter: textmap.Setter[Any] = textmap.default_setter,
    ) -> None:
        if reference := _valid(baggage.get_baggage(NAME, context)):
            header = _text(carrier.get(_HEADER)) if isinstance(carrier, Mapping) else ""
            others = [each for each in header.split(",") if each and each.partition("=")[0].strip() != NAME]
            members = [f"{NAME}={reference}", *others]
            while len(",".join(members)) > 8192:  # all that the standard guarantees
                members.pop()
            setter.set(carrier, _HEADER, ",".join(members))

    def extract(
        self,
        carrier: Any,
        context: Context | None = None,
        getter: textmap.Getter[Any] = textmap.default_getter,
    ) -> Context:
        reference = _member_of(",".join(map(_text, getter.get(carrier, _HEADER) or ())))
        return (
            baggage.set_baggage(NAME, reference, context)
            if reference
            else baggage.remove_baggage(NAME, context)
        )

    @property
    def fields(self) -> set[str]:
        return {_HEADER}
