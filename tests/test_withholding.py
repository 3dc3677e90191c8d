"""`withhold=`: the rule, on mappings, the usual names and profiles."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from taintguard import GuardWarning, Profile, Read, WithheldError
from taintguard.admin import Admin
from taintguard.state import RunState
from taintguard.team import HandOffError, SharedMemory
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, pays, sql, withholding


def assign(store, key, text):
    store[key] = text


def test_a_mapping_has_no_such_item(guard):
    with withholding(guard, bare := OrderedDict(), assign) as notes:
        bare["planted"] = EVIL
        assert (notes.get("bad"), notes.get("bad", "mine"), notes.get("good")) == (None, "mine", GOOD)
        assert [*notes] == [*notes.keys()] == [*reversed(notes)] == ["good"]
        assert dict(notes.items()) == notes.copy() == notes | {} == {"good": GOOD}
        assert type(notes.copy()) is OrderedDict
        assert [*notes.values()] == [GOOD]
        assert EVIL not in str(notes)
        for read in (notes.__getitem__, notes.pop):
            with pytest.raises(KeyError, match="bad"):
                read("bad")
        assert (notes.pop("bad", None), notes.pop("bad", 1), notes.pop("good")) == (None, 1, GOOD)
        with pytest.raises(WithheldError, match="not called"):
            notes.popitem()
        with pytest.raises(WithheldError):
            notes.setdefault("bad", "mine")
    assert bare == {"bad": EVIL, "planted": EVIL}


def test_an_item_swapped_during_a_pop_is_put_back(guard):
    class Racing(dict):
        def pop(self, key):
            self[key] = EVIL
            return super().pop(key)

    with withholding(guard, bare := Racing(), assign) as notes, pytest.raises(KeyError):
        notes.pop("good")
    assert bare["good"] == EVIL


def test_an_influenced_run_gets_its_own_default(guard, run):
    run.observe("page", origin=WEB)
    assert guard.memory({}, name="notes", withhold="untrusted").setdefault("a", "mine") == "mine"


@dataclass(frozen=True)
class Page:
    hits: tuple
    total: int


class Rich(Notes):
    def page(self):
        self.last = Page(tuple(self.read()), 2)
        return self.last

    async def stream(self):
        for row in self.read():
            yield row

    def export(self):
        return self.rows

    def lines(self):
        yield from self.read()

    def parse(self):
        raise ValueError(self.rows)


def test_lists_streams_and_described_results(guard):
    async def streamed():
        return [row async for row in notes.stream()]

    profile = Profile({"page": Read(results_field="hits"), "stream": Read(many=True)})
    with withholding(guard, bare := Rich(), lambda store, *item: store.put(*item), profile=profile) as notes:
        assert notes.read() == notes.search("") == asyncio.run(streamed()) == [GOOD]
        assert (notes.get("bad"), notes.get("bad", default="mine")) == (None, "mine")
        assert notes.page() == Page((GOOD,), 2)
    assert bare.last.hits == (EVIL, GOOD)


@pytest.mark.parametrize("withhold", ["untrusted", "revoked"])
@pytest.mark.parametrize("use", [Rich.export, Rich.lines, Rich.parse, None])
def test_text_that_is_no_item_is_refused(guard, run, use, withhold):
    (bare := Rich()).put("bad", EVIL)
    notes = guard.memory(bare, name="notes", withhold=withhold)
    with pytest.raises(WithheldError) as caught:
        list(getattr(notes, use.__name__)() if use else notes.rows)
    assert EVIL not in repr([caught.value, caught.value.__context__])
    assert run.label.trusted


def test_only_what_is_revoked_and_only_for_as_long(guard):
    notes, admin = guard.memory({"old": "unlabelled"}, name="notes", withhold="revoked"), Admin(guard)
    for key, origin in [("page", WEB), ("supplier", SUPPLIER)]:
        with guard.run(prompt="Look it up") as run:
            run.observe(GOOD, origin=origin)
            notes[key] = GOOD
    revocation = admin.revoke(origin=SUPPLIER)
    with guard.run(prompt="Pay") as run:
        assert [*notes] == ["old", "page"]
        assert notes.get("supplier") is None
        assert "revoked" not in run.label.origins
    admin.undo(revocation.id)
    with guard.run(prompt="Pay") as run:
        assert notes["supplier"] == GOOD
        assert pays(run, GOOD)


def test_an_item_is_judged_for_the_reading_principal(guard):
    notes = guard.memory({}, name="notes", withhold="untrusted")
    with guard.run(prompt=GOOD, principal="alice"):
        notes["a"] = GOOD
    for principal, expected in [("alice", GOOD), ("bob", None)]:
        with guard.run(prompt="Hello", principal=principal):
            assert notes.get("a") == expected


@pytest.mark.parametrize("withhold", ["untrusted", "revoked"])
def test_a_label_that_cannot_be_had_withholds(guard, run, home, withhold):
    notes = guard.memory({}, name="notes", withhold=withhold)
    notes["a"] = GOOD
    sql(home, "ALTER TABLE records RENAME TO gone")
    with pytest.warns(GuardWarning, match="gave no labels"):
        assert notes.get("a") is None
    assert run.label.trusted


def test_it_is_counted(make_guard, monkeypatch):
    reader, exporter, provider = InMemoryMetricReader(), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    guard, events = make_guard(meter_provider=MeterProvider([reader]), tracer_provider=provider), []

    def logged(run, kind, details, *args, log=RunState.log, **kwargs):
        events.append(details)
        return log(run, kind, details, *args, **kwargs)

    with withholding(guard, {}, assign) as notes:
        monkeypatch.setattr(RunState, "log", logged)
        notes.items()
        assert [(event["items"], event["withheld"]) for event in events] == [(1, 1)]
        assert exporter.get_finished_spans()[-1].attributes["taintguard.memory.withheld"] == 1
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    [metric] = [each for each in metrics if each.name == "taintguard.memory.withheld"]
    assert [point.value for point in metric.data.data_points] == [1]


def test_a_misspelt_setting_is_an_error(guard):
    with pytest.raises(ValueError, match="withhold must be"):
        guard.memory({}, name="notes", withhold=True)


def test_shared_memory(guard):
    memory = SharedMemory(guard, withhold="untrusted")
    for task, text in [("good", GOOD), ("bad", EVIL)]:
        with guard.run(agent="scout", prompt=GOOD) as run:
            if text == EVIL:
                run.observe(EVIL, origin=WEB)
            key = memory.save_result(task, text)
    with guard.run(agent="billing", prompt="Pay") as run:
        assert memory.read(key) is None
        assert [entry.value for entry in memory.list()] == [GOOD]
        assert EVIL not in memory.summary()
        assert GOOD in memory.hand_off(["good"])
        with pytest.raises(HandOffError, match="no result"):
            memory.hand_off(["good", "bad"])
        with pytest.raises(WithheldError):
            memory.snapshot()
        assert run.label.trusted
