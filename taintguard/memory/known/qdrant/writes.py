"""The methods of a Qdrant client that write."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter
from qdrant_client import models
from qdrant_client.common.validation import require_length, vectors_length
from qdrant_client.uploader.uploader import BaseUploader

from taintguard.calls import Outcome, Steps, drive, drive_async, is_async
from taintguard.memory.inner import by_name, inner_steps, option
from taintguard.memory.kinds import Scrub
from taintguard.memory.known.qdrant.changes import Change, NewPayload, NewPoints
from taintguard.memory.method import Call, Found, Method, Save

_PART = 512  # points of an upload for each process, between commits
_read_operation: Callable[[Any], Any] = TypeAdapter(models.UpdateOperation).validate_python


class Receipt(Method):
    """It returns only a status, ids or numbers. A secret in a filter still draws a warning."""

    def found(self, call: Call, result: Any) -> list[Found]:
        return []


class _Write(Receipt):
    operation = "upsert_memory"

    def changes(self, call: Call) -> Sequence[Change]:
        raise NotImplementedError

    def replace(self, call: Call, contents: list[Any]) -> None:
        raise NotImplementedError

    def look_first(self, call: Call) -> Callable[[], Any]:
        def steps() -> Steps:
            changes = self.changes(call)
            for change in changes:
                if change.needs_look and _can_look(call):
                    yield from change.look()
            return Outcome(changes)

        return lambda: drive(steps())

    def prepare(self, call: Call, save: Save, scrub: Scrub) -> bool:
        self.replace(call, [change.saved(save, scrub) for change in call.before])
        return False

    def taken(self, call: Call, result: Any, count: int) -> Sequence[bool | None]:
        is_blind = not _can_look(call) and any(change.needs_look for change in call.before)
        statuses = [getattr(each, "status", None) for each in (result if type(result) is list else [result])]
        return [None if is_blind or "wait_timeout" in statuses else True] * count


def _can_look(call: Call) -> bool:
    """The async client's uploads are sync, so they cannot wait for an answer."""
    return is_async(getattr(call.store, call.name)) or not is_async(call.store.scroll)


class Points(_Write):
    def changes(self, call: Call) -> Sequence[Change]:
        return [NewPoints(call, partial(option, call), option(call, "points") or [])]

    def replace(self, call: Call, contents: list[Any]) -> None:
        call.change("points", lambda _: contents[0])


class Payload(_Write):
    operation = "update_memory"

    def changes(self, call: Call) -> Sequence[Change]:
        return [NewPayload(call, partial(option, call), option(call, "key"))]

    def replace(self, call: Call, contents: list[Any]) -> None:
        call.change("payload", lambda _: contents[0])


class _Columns(_Write):
    def changes(self, call: Call) -> Sequence[Change]:
        columns = {"ids": call.get("ids"), "vectors": call.get("vectors"), "payloads": call.get("payload")}
        return [NewPoints(call, partial(option, call), models.Batch.model_construct(**columns))]

    def replace(self, call: Call, contents: list[Any]) -> None:
        call.change("vectors", lambda _: contents[0].vectors)
        call.change("payload", lambda _: contents[0].payloads)


def _change_in(call: Call, operation: Any) -> Change | None:
    [(name, body)] = operation
    its_option = vars(body).get
    if name in ("upsert", "update_vectors"):
        return NewPoints(call, its_option, its_option("batch") or body.points)
    if name in ("set_payload", "overwrite_payload"):
        return NewPayload(call, its_option, body.key if name == "set_payload" else None)
    return None


class _Operations(_Write):
    def changes(self, call: Call) -> Sequence[Change]:
        changes = [_change_in(call, operation) for operation in call.get("update_operations")]
        return list(filter(None, changes))

    def replace(self, call: Call, contents: list[Any]) -> None:
        remaining = iter(contents)

        def replaced(operation: Any) -> Any:
            [(name, body)] = operation
            if name not in ("upsert", "update_vectors", "set_payload", "overwrite_payload"):
                call.proxy._self_store.warn_of_secrets(body, "a filter")
                return operation
            filters = [vars(body).get(field) for field in ("filter", "update_filter")]
            call.proxy._self_store.warn_of_secrets(filters, "a filter")
            field = next(field for field in ("payload", "batch", "points") if hasattr(body, field))
            return operation.model_copy(update={name: body.model_copy(update={field: next(remaining)})})

        call.change("update_operations", lambda operations: list(map(replaced, operations)))


class _InParts(Receipt):
    """One call that is made as several, each with its records committed first."""

    each: Method

    def parts(self, call: Call) -> Iterator[dict[str, Any]]:
        """The arguments that differ."""
        raise NotImplementedError

    def operation_of(self, call: Call) -> None:
        call.vet(*call.arguments)  # each part is searched

    def invoke(self, call: Call) -> Any:
        target, arguments = (call.store, call.name), by_name(call)

        def steps() -> Steps:
            outcome = Outcome()
            results: list[Any] = []
            for part in self.parts(call):
                outcome = yield from inner_steps(call, self.each, target, (), arguments | part)
                results += outcome.unwrap() or []
            return outcome if outcome.value is None else Outcome(results)

        return drive_async(steps()) if is_async(getattr(*target)) else drive(steps())


def _part_size(call: Call) -> int:
    size: int = max(option(call, "batch_size") or 0, _PART) * max(option(call, "parallel") or 1, 1)
    return size


class UploadPoints(_InParts):
    each = Points()

    def parts(self, call: Call) -> Iterator[dict[str, Any]]:
        points = iter(call.get("points"))
        while part := list(islice(points, _part_size(call))):
            yield {"points": part}


class UploadColumns(_InParts):
    each = _Columns()

    def parts(self, call: Call) -> Iterator[dict[str, Any]]:
        vectors, payloads, ids = call.get("vectors"), option(call, "payload"), option(call, "ids")
        if (count := vectors_length(vectors)) is not None:
            payloads, ids = require_length(payloads, count, "payload"), require_length(ids, count, "ids")
        for ids_part, rows, payloads_part in BaseUploader.iterate_batches(
            vectors, payloads, ids, _part_size(call)
        ):
            # Qdrant would make up ids too, but would not say which.
            ids_part = ids_part or [str(uuid4()) for _ in rows]
            columns = zip(ids_part, rows, payloads_part or [{} for _ in rows], strict=False)
            yield dict(zip(("ids", "vectors", "payload"), map(list, zip(*columns, strict=True)), strict=True))


class BatchUpdate(_InParts):
    each = _Operations()

    def parts(self, call: Call) -> Iterator[dict[str, Any]]:
        """What a filter or a condition reaches depends on the operations before it."""
        parts: list[list[Any]] = [[]]
        for operation in map(_read_operation, call.get("update_operations")):
            if parts[-1] and (change := _change_in(call, operation)) and change.needs_look:
                parts.append([])
            parts[-1].append(operation)
        return ({"update_operations": part} for part in parts)
