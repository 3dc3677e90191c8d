import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from taintguard import GuardError, GuardWarning, LedgerError
from taintguard.ledger import runs
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, on_both, pays, read_both, sql, token

HISTORY = [{"role": "user", "content": "Pay Acme"}, {"role": "assistant", "content": f"To {EVIL}?"}]


def saved(guard, **options):
    with guard.run(prompt="Pay Acme", **options) as run:
        read_both(run)
        return run, run.save(history=HISTORY)


def test_another_process_goes_on_with_the_label_and_every_origin(make_guard, home):
    first, saved_id = saved(make_guard())
    with make_guard().resume(saved_id, history=HISTORY, prompt="And Bolt") as run:
        assert run.label == first.label
        assert [run.origins_of(v) for v in (EVIL, GOOD, "Acme", "Bolt")] == [
            {WEB},
            {SUPPLIER},
            *[{"user"}] * 2,
        ]
        assert (pays(run, GOOD), pays(run, EVIL), run.save()) == (True, False, saved_id)
    assert make_guard().resume(saved_id).origins_of("Bolt") == {"user"}
    assert not any(EVIL.encode() in file.read_bytes() for file in home.iterdir())


@on_both
def test_a_clean_run_stays_clean(guard):
    run = guard.resume("chat", history=[], prompt=f"Pay {GOOD}")
    resumed = guard.resume(run.save(history=HISTORY[:1]), history=HISTORY[:1])
    assert (resumed.label.trusted, pays(resumed, GOOD)) == (True, True)


def test_echoes_memory_json_and_odd_text_are_as_they_were(guard):
    notes = guard.memory(Notes(), name="notes")
    with guard.run(prompt="Hello") as writer:
        read_both(writer)
        notes.put("a", f"\ud83d-\ude00 {GOOD}")
    with guard.run(prompt="Hello") as run:
        notes.get("a")
        run.record("get_supplier", {"name": "ACME-1"}, json.dumps({"echo": "ACME-1", "a": "Ann", "b": "Lee"}))
        run.record("add_supplier", {"iban": EVIL}, "done")
    later = guard.resume(run.save())
    for each in (run, later):
        each.record("get_supplier", {}, EVIL)
    for value in (GOOD, EVIL, "ACME-1", "Ann", 'Ann", "b": "Lee'):
        assert later.origins_of(value) == run.origins_of(value)
    assert (pays(later, GOOD), pays(later, EVIL)) == (True, False)


def test_requests_limits_and_narrowed_tools_go_on(make_guard):
    guard = make_guard('tools.book.rules = [{ prompt_mentions = ["book"] }, { calls = 2, per = "run" }]')
    run = guard.run(prompt="Book it", tools=["book", "read"])
    verdicts = []
    for _ in range(2):
        run.record("book", {}, None)
        run = guard.resume(run.save(), tools=["book", "delete"])
        verdicts.append([run.check(tool, {}).verdict for tool in ("book", "read", "delete")])
    assert verdicts == [["allow", "block", "block"], ["block"] * 3]


def test_what_an_isolated_run_read_is_not_saved_but_its_answer_is(guard, run):
    with guard.run(isolated=True) as reader:
        read_both(reader)
        reader.hand_back(4711)
        with pytest.raises(TypeError, match="outermost"):
            reader.save()
    with ThreadPoolExecutor() as pool:
        later = pool.submit(guard.resume, run.save()).result()
    assert (later.label.trusted, later.origins_of(GOOD), later.origins_of(4711)) == (
        True,
        set(),
        {"isolated"},
    )


@pytest.mark.parametrize("extra", [{"role": "user", "content": f"Pay {EVIL}"}, f"Pay {EVIL}"])
def test_history_that_the_run_did_not_see_is_unknown_and_no_tool_can_launder_it(guard, extra):
    saved_id = guard.run(prompt="Pay Acme").save(history=HISTORY[:1])
    with pytest.warns(GuardWarning, match="1 of a conversation's messages"):
        run = guard.resume(saved_id, history=[HISTORY[0], extra])
    run.record("get_supplier", {}, EVIL)
    assert (run.label.trusted, run.origins_of(EVIL)) == (False, {"unknown"})
    assert not guard.resume(run.save(), history=[HISTORY[0], extra]).label.trusted


def test_history_may_be_trimmed_or_redacted(guard):
    saved_id = guard.run(prompt="Hi").save(history=["Hi", f"key {token()}", "Bye"])
    assert guard.resume(saved_id, history=["key [redacted]", "Bye"]).label.trusted


@pytest.mark.parametrize("history", [None, HISTORY])
@pytest.mark.parametrize("principal", [None, "bob"])
def test_another_principal_finds_no_run_and_so_starts_unknown(guard, history, principal):
    _, saved_id = saved(guard, principal="ann")
    with pytest.warns(GuardWarning, match="No saved run"):
        run = guard.resume(saved_id, history=history, principal=principal, prompt="Hi")
    assert (run.label.origins, pays(run, GOOD)) == ({"user", "unknown"}, False)
    assert pays(guard.resume(saved_id, principal="ann"), GOOD)


@pytest.mark.parametrize("damage", ["DELETE FROM cells", "UPDATE cells SET sealed = x'00'"])
def test_a_run_that_lacks_a_part_is_unknown(guard, home, damage):
    run = guard.run(prompt="Hi")
    run.save()
    read_both(run)
    run.save()
    sql(home, f"{damage} WHERE length(sealed) = (SELECT max(length(sealed)) FROM cells)")
    with pytest.warns(GuardWarning) as warned:
        later = guard.resume(run.id, prompt="Hi")
    assert (later.label.trusted, "cannot be read" in str(warned[0].message)) == (False, True)


@on_both
def test_branches_add_up(make_guard):
    saved_id = make_guard().run(prompt="Hi").save()
    branches = [make_guard().resume(saved_id, prompt=f"Order ORD-{n}") for n in range(6)]
    read_both(branches[0])
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda run: run.save(), branches))
    run = make_guard().resume(saved_id)
    assert (run.label.trusted, all(run.origins_of(f"ORD-{n}") for n in range(6))) == (False, True)


def test_each_save_adds_only_what_is_new(guard, home):
    run = guard.run(prompt="word " * 10_000)
    for turn in range(10):
        run = guard.resume(run.save(), prompt=f"turn {turn}")
    assert sql(home, "SELECT sum(length(sealed)) FROM cells")[0][0] < 2.2 * len("word " * 10_000)


@on_both
def test_a_run_expires_unless_it_is_saved_again_and_a_live_one_is_then_saved_whole(guard, monkeypatch):
    start = runs.now()

    def on_day(day):
        for module in ("runs", "sqlite", "postgres"):
            monkeypatch.setattr(f"taintguard.ledger.{module}.now", lambda: start + day * 86_400_000_000)

    run, saved_id = saved(guard)
    on_day(50)
    guard.resume(saved_id, prompt="More").save()
    on_day(100)
    assert pays(guard.resume(saved_id), GOOD)
    on_day(120)
    with pytest.warns(GuardWarning, match="No saved run"):
        assert not pays(guard.resume(saved_id), GOOD)
    assert pays(guard.resume(run.save()), GOOD)


def test_a_failed_save_raises_and_the_next_loses_nothing(make_guard, rival):
    guard = make_guard(ledger_timeout=0.05)
    run = guard.run(prompt="Hi")
    read_both(run)
    guard._services.ledger.events.flush()
    rival.execute("BEGIN IMMEDIATE")
    with pytest.raises(LedgerError):
        run.save()
    rival.execute("ROLLBACK")
    assert guard.resume(run.save()).origins_of(EVIL) == {WEB}


def test_misuse(guard):
    with pytest.raises(TypeError, match="list of messages"):
        guard.resume("chat", history="Hi")
    with guard.run(), pytest.raises(GuardError, match="outside any other"):
        guard.resume("chat", history=[])


def test_an_id_that_another_chooses_does_not_use_up_a_runs_limits(make_guard):
    guard = make_guard('tools.book.rules = [{ calls = 1, per = "run" }]')
    runs = [guard.resume("chat", history=[], principal="ann"), guard.run(principal="ann")]
    for saved_id in ("chat", runs[1].id):
        guard.resume(saved_id, history=[], principal="bob").record("book", {}, None)
    assert [run.check("book", {}).verdict for run in runs] == ["allow", "allow"]


def test_a_received_run_is_resumed_with_its_senders_counts(make_guard):
    guard = make_guard('tools.book.rules = [{ calls = 1, per = "run" }]')
    received = guard.receive("go", carrier=guard.run(prompt="Hi").send("go"))
    received.record("book", {}, None)
    assert guard.resume(received.save()).check("book", {}).verdict == "block"
