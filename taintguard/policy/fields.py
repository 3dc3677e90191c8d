"""Giving the fields of a result origins of their own."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from taintguard.policy.criteria import Condition
from taintguard.policy.evidence import Evidence
from taintguard.policy.paths import ArgPath
from taintguard.values.content import leaves_judged, leaves_seen, looks_like_json
from taintguard.values.shapes import attributes_of, fields_of, is_collection, scalar_text


@dataclass(frozen=True, slots=True, kw_only=True)
class Field:
    path: ArgPath
    where: tuple[Condition, ...]
    origin: str
    is_text: bool


class Share(NamedTuple):
    """The part of a result that one field takes."""

    field: Field
    taken: list[str]  # the leaves that leave the tool's origin
    granted: list[str]  # those that gain the field's
    is_complete: bool  # False if the result has another shape, so that the field's text may be anywhere


def parsed(result: object) -> object:
    """Many tools, MCP's among them, return their records as JSON text."""
    if isinstance(result, str) and looks_like_json(result):
        with suppress(ValueError, RecursionError):
            return json.loads(result.removeprefix("\ufeff"), object_pairs_hook=_without_repeats)
    return result


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError  # the model reads both values, and a field would take only the last
    return record


def shares_of(result: object, fields: Sequence[Field], run: Evidence) -> list[Share]:
    result = parsed(result)
    entries = list(result) if is_collection(result) and attributes_of(result) is None else [result]
    return [_share(field, [entry for entry in entries if entry is not None], run) for field in fields]


def _share(field: Field, entries: list[Any], run: Evidence) -> Share:
    to_records, within = field.path.split()
    taken: list[str] = []
    granted: list[str] = []
    try:
        records = [each for entry in entries for each in to_records.nodes(entry, required=True)]
    except Exception:
        return Share(field, [], [], is_complete=False)
    misfits = sum(record is None for record in records)
    for record in (record for record in records if record is not None):
        try:
            nodes = within.nodes(record, required=True)
            if all(condition.holds(record, run, required=True) for condition in field.where):
                taken += (seen := leaves_seen(nodes))
                granted += seen if field.is_text else leaves_judged(nodes)
        except Exception:
            misfits += 1
        else:
            # The run also reads such an object's `str()`, from which no field can be taken.
            misfits += fields_of(record) is None and not is_collection(record) and scalar_text(record) is None
    return Share(field, taken, granted, is_complete=not misfits)
