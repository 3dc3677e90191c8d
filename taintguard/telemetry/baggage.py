"""A message's reference as a plain carrier, and as a member of W3C baggage."""

import re
from collections.abc import Mapping
from contextvars import ContextVar, Token
from typing import Any, Self
from urllib.parse import unquote

from opentelemetry import baggage, context
from opentelemetry.context import Context, get_current
from opentelemetry.propagators import textmap

NAME = "taintguard"
_HEADER = "baggage"
_REFERENCE = re.compile(r"[\w-]{32}", re.ASCII)
_MEMBER = re.compile(rf"(?:^|,)[ \t]*+{NAME}[ \t]*+=[ \t]*+([\w%-]{{32,96}})[ \t]*+(?=[,;]|$)", re.ASCII)
_MAX_MEMBERS, _MAX_BYTES = 180, 8192  # the most that the standard allows, and all that it guarantees
# Not on the carrier, which tasks may share: only the context that made a token can use it.
_entered: ContextVar[tuple[tuple["Carrier", Token[Context]], ...]] = ContextVar(
    "taintguard.carriers", default=()
)


class Carrier(dict[str, str]):
    """``{"taintguard": <reference>}``, to send beside a message. In a ``with`` block, it is baggage too."""

    def __init__(self, reference: str) -> None:
        super().__init__({NAME: reference})

    def __enter__(self) -> Self:
        token = context.attach(baggage.set_baggage(NAME, self[NAME]))
        _entered.set(((self, token), *_entered.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        entered = _entered.get()
        for at, (carrier, token) in enumerate(entered):  # not there, if another task closes a generator
            if carrier is self:
                _entered.set(entered[at + 1 :])
                context.detach(token)
                break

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
    return _valid(unquote(member[1])) if (member := _MEMBER.search(header)) else None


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
            members = [f"{NAME}={reference}", *others][:_MAX_MEMBERS]
            while len(",".join(members)) > _MAX_BYTES:
                members.pop()
            setter.set(carrier, _HEADER, ",".join(members))

    def extract(
        self,
        carrier: Any,
        context: Context | None = None,
        getter: textmap.Getter[Any] = textmap.default_getter,
    ) -> Context:
        if reference := _member_of(",".join(map(_text, getter.get(carrier, _HEADER) or ()))):
            return baggage.set_baggage(NAME, reference, context)
        return get_current() if context is None else context

    @property
    def fields(self) -> set[str]:
        return {_HEADER}
