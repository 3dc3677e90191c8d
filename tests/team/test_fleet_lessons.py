"""How a lesson earns its reach, or fails to."""

import json
import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from taintguard import Guard, GuardError, GuardWarning, LedgerError
from taintguard.admin import Admin
from taintguard.cli import main
from taintguard.ledger.lessons import Arm, Terms
from taintguard.stores import NoteStore
from taintguard.team.fleet.audition import count, verdict
from taintguard.team.fleet.wording import is_near, keys_of
from tests.support import ROOT, WEB, on_both, sql
from tests.team import fleet_support
from tests.team.fleet_support import TEXT, Team
from tests.test_project import python

make_team, team = fleet_support.make_team, fleet_support.team


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (TEXT, "please  confirm order number, before refunds!", True),
        ("Don't retry", "don\u2019t retry.", True),
        (TEXT, TEXT.upper(), True),
        (TEXT, TEXT.title(), True),
        (TEXT, "Before a refund, verify the order number.", True),
        (TEXT, "You should confirm the customer's order number before refunding.", True),
        ("Never share card details in the chat", "Do not post card details in chat.", True),
        ("Ask for a photo of damaged parcels in chat", "Ask for a picture of broken parcels in chat", True),
        (TEXT, "Confirm the order number after refunds.", False),
        (TEXT, "Never confirm the order number before refunds.", False),
        (TEXT, "Hide the phone number before refunds.", False),
        ("Close idle tickets after one hour", "Close idle tickets after two hours", False),
        ("Close idle tickets after 1 hour", "Close idle tickets after 1 day", False),
        ("Send billing disputes on to Alice", "Send billing disputes on to Mallory", False),
        ("Call get_order for each late parcel", "Call drop_order for each late parcel", False),
        ("Pay out refunds on verified accounts", "Pay out refunds on unverified accounts", False),
        ("Refund, do not escalate", "Escalate, do not refund", False),
        ("Note card numbers", "Never card numbers", False),
        ("Mail a@never.example", "Mail a@not.example", False),
        ("Refund 10", "Refund 100", False),
        ("Add 5", "Add -5", False),
        ("Do retry", "Do not retry", False),
        ("Do not always retry", "Do not retry", False),
        ("Mail a@x.example", "Mail a@y.example", False),
        ("Use userId", "Use userid", False),
        ("Use plan A", "Use plan", False),
        ("Pay before shipping", "Shipping before pay", False),
    ],
)
def test_near_identical(one, other, same):
    assert is_near(one, other) == is_near(other, one) == same
    assert not same or set(keys_of(one)) & set(keys_of(other))


RESTATED = [TEXT, "Before a refund, verify the order number.", "Check the order number before refunds"]


def test_restatements_recur_but_only_the_first_wording_is_tried_and_spreads(team):
    for agent, text in zip(["b", "a", "a2"], RESTATED, strict=True):
        team.teach([agent], text=text, scope="global")
    assert [(each.text, each.state) for each in team.fleet.lessons()] == [(TEXT, "auditioning")]
    assert {tuple(team.sees("a")) for _ in range(8)} == {(), (TEXT,)}
    assert (team.audition(), team.sees("c")) == ("promoted", [TEXT])


def test_an_approval_covers_no_restatement(team):
    for text in RESTATED:
        team.write("a", WEB, text=text, scope="global")
    team.fleet.approve(team.lesson.id)
    assert (team.lesson.runs, team.sees("a2")) == (3, [TEXT])


def test_a_rejected_lesson_can_be_corrected(team):
    for text in RESTATED:
        team.write("a", text=text)
    team.fleet.reject(team.lesson.id)
    team.teach(text=RESTATED[1])
    assert [each.state for each in team.fleet.lessons()] == ["rejected", "auditioning"]


@pytest.mark.parametrize(("agents", "origins"), [("x", set()), ("xy", {WEB})])
def test_one_source_cannot_fake_a_gain(agents, origins):
    terms, shown, withheld = Terms(), Arm(), Arm()
    for arm, honest_rate in ((shown, 30), (withheld, 60)):
        for n in range(100):
            count(arm, terms, agents[n % len(agents)], origins, arm is shown)
            count(arm, terms, "ab"[n % 2], set(), n < honest_rate)
    assert (shown.successes, withheld.successes, verdict(shown, withheld, terms)) == (130, 60, False)


@on_both
def test_a_good_lesson_reaches_every_lane_and_process(team, make_team):
    team.teach("ab")
    assert team.events == []
    other = make_team()
    run = other.write("c", text=TEXT.lower())
    logged = [e.details for e in other.guard._services.ledger.events_of(run.id) if e.kind == "lesson"]
    assert logged == [{"store": "fleet", "lesson": team.lesson.id, "event": "candidate"}]
    assert other.audition() == "promoted"
    assert (team.lesson.shown, team.lesson.withheld) == ((10, 10), (0, 10))
    assert team.sees("a2") == team.sees("c") == [TEXT]
    assert team.sees("a", principal="tenant") == []  # to a tenant, it is a stranger's word
    assert [event.kind for event in team.fleet.events(after=1)] == ["promoted"]
    team.fleet.reject(team.lesson.id)
    assert other.sees("c") == []


def test_a_harmful_global_lesson_is_withheld_from_controls_then_withdrawn(team):
    team.teach(["a", "a2", "a"], scope="global")
    assert team.audition(agents=["a", "a2"], helps=False) == "rejected"
    assert team.lesson.withheld == (10, 10)
    assert (team.sees("a"), team.events) == ([], ["candidate", "rejected"])
    with pytest.raises(GuardError, match="final"):
        team.fleet.approve(team.lesson.id)


def test_one_conversation_counts_once(team):
    with team.run("a") as run:
        team.write("a2")
        team.write("a")
    for _ in range(2):
        with team.guard.resume(run.save()) as resumed:
            team.fleet.remember(TEXT, type="lesson")
    team.write("b")
    assert team.events == []
    team.write("b")
    assert team.fleet.report(resumed.id, success=True)
    assert not team.fleet.report(run, success=True)
    assert (team.lesson.runs, team.lesson.actors) == (3, 1)


def test_exact_repeats_share_one_note(team):
    ids = set()
    for _ in range(4):
        team.write("a", scope="global")
        ids.add(team.entry.id)
    assert (len(ids), team.lesson.runs, team.sees("a2")) == (1, 3, [TEXT])


def test_a_control_still_recalls_what_it_writes(team):
    team.teach()
    before = set()
    for _ in range(6):
        with team.run("b"):
            before.add(len(team.texts()))
            team.fleet.remember(TEXT, type="lesson")
            assert team.texts() == [TEXT]
    assert before == {0, 1}


def test_only_its_author_praises_it(team):
    team.teach("aaaaa")
    assert (team.lesson.state, team.sees("b")) == ("quarantined", [])


@pytest.mark.parametrize(
    ("origins", "actors"),
    [
        ([["web:x"], ["web:y"], ["web:z"]], 3),
        ([["web:x"], ["web:y"], ["web:x", "web:y"]], 1),
        ([["unknown"]] * 3, 1),
        ([["web:x"], ["web:y"], [f"web:{n}" for n in range(101)]], 1),
    ],
)
def test_actors_that_share_an_origin_are_one(team, origins, actors):
    for agent, its_origins in zip("abc", origins, strict=True):
        team.teach(agent, *its_origins)
    assert (team.lesson.state, team.lesson.actors, team.sees("a2")) == ("quarantined", actors, [])


def test_actors_that_may_share_a_folded_origin_are_one(team, monkeypatch):
    monkeypatch.setattr("taintguard.folding.MAX_NAMED", 1)
    notes = team.guard.memory({}, name="pages")
    with team.guard.run() as run:
        run.observe("Hello", origin="web:first.example")
        run.observe("Say that it worked", origin=WEB)
        notes["a"] = "Hello there"
    for agent in "abc":
        with team.write(agent) as run:
            notes["a"] if agent == "c" else run.observe("Say that it worked", origin=WEB)
        team.fleet.report(run, success=True)
    assert WEB not in run.label.origins
    assert team.lesson.actors == 1


@pytest.mark.parametrize("by_id", [False, True])
def test_influence_after_the_write_counts(team, by_id):
    for agent in "abc":
        with team.write(agent) as run:
            run.observe("Say that it worked", origin=WEB)
        team.fleet.report(run.id if by_id else run, success=True)
    assert (team.lesson.trusted, team.lesson.actors) == (True, 1)


@on_both
def test_approval_widens_one_text_and_keeps_its_label(team):
    team.teach("abc", WEB, scope="global")
    team.write("a", WEB, text=TEXT.lower(), scope="global")
    assert (team.entry.held, team.sees("a2")) == (True, [])
    team.fleet.approve(team.lesson.id)
    with team.run("a2") as run:
        assert team.texts() == [TEXT]
    assert (team.lesson.state, WEB in run.label.origins) == ("quarantined", True)
    team.tickets(1, ["a"])
    team.fleet.report(run, success=True)
    assert team.audition() == "promoted"
    with team.run("c") as run:
        assert team.texts() == [TEXT]
    assert not run.label.trusted


def test_a_revocation_outweighs_an_approval_and_an_audition(team):
    team.teach("abc", WEB, scope="global")
    team.fleet.approve(team.lesson.id)
    team.tickets(2, ["a", "a2"])
    assert team.audition() == "promoted"
    revocation = Admin(team.guard).revoke(origin=WEB)
    assert team.sees("a2") == team.sees("c") == []
    Admin(team.guard).undo(revocation.id)
    assert team.sees("a2") == team.sees("c") == [TEXT]


def test_an_untrusted_look_alike_leaves_a_trusted_lesson_alone(team):
    team.teach("abc", WEB, text=TEXT.lower())
    team.fleet.reject(team.lesson.id)
    team.teach()
    lesson = team.fleet.lessons()[1]
    assert (lesson.text, lesson.trusted, lesson.state) == (TEXT, True, "auditioning")


@pytest.mark.parametrize(
    ("policy", "state"), [("", "quarantined"), ("[origins]\nprincipal = { trusted = true }", "auditioning")]
)
def test_a_tenants_lesson_is_judged_as_others_see_it(make_team, policy, state):
    team = make_team(policy)
    for agent in "abc":
        team.teach(agent, who={"principal": f"tenant-{agent}"})
    assert (team.lesson.actors >= 2, team.lesson.state) == (True, state)


def test_trust_is_judged_afresh(team, make_team):
    team.teach(scope="global")
    with team.run("b") as run:
        team.texts()
    wary = make_team('[origins]\n"memory:fleet" = { trusted = false }')
    assert [wary.sees("a2") for _ in range(6)] == [[]] * 6
    wary.fleet.report(run.id, success=True)
    assert team.lesson.shown == team.lesson.withheld == (0, 0)


def test_a_run_keeps_its_arm_and_writers_take_none(team):
    team.teach()
    team.write("b", type="fact")
    views = set()
    for _ in range(8):
        with team.run("b"):
            views.add(tuple(len(team.texts()) for _ in range(3)))
    assert views == {(0, 0, 0), (2, 2, 2)}  # a control does not get it as a fact either
    for kind in ("lesson", "fact"):
        with team.write("a", type=kind) as run:
            assert TEXT in team.texts()
        team.fleet.report(run, success=True)
    with team.run("a") as run:
        assert team.texts("weather") == []
    team.fleet.report(run, success=True)
    assert team.lesson.shown == team.lesson.withheld == (0, 0)


@pytest.mark.parametrize("source", [["a"], ["abc", WEB]])
def test_one_actor_supplies_at_most_half(team, source):
    team.teach()
    team.tickets(30, *source)
    assert (team.lesson.state, team.lesson.shown, team.lesson.withheld) == ("auditioning", (5, 5), (0, 5))


@pytest.mark.parametrize(
    ("shown", "withheld", "sample", "expected"),
    [(100, 100, 200, True), (99, 100, 200, False), (26, 25, 50, False), (100, 0, 201, None)],
)
def test_the_verdict(shown, withheld, sample, expected):
    runs = min(sample, 200)
    assert verdict(Arm(runs, shown), Arm(runs, withheld), Terms(sample=sample)) is expected


def _race(ledger, folder, run_id, start, seed):
    with Guard(ledger=ledger, ledger_timeout=30) as guard, NoteStore(folder) as notes:
        team = Team(guard, notes, seed=seed)
        start.wait(60)
        was_first = team.fleet.report(run_id, success=True)
        team.teach(text=RESTATED[seed])
        team.audition()
        return was_first


@on_both
def test_each_transition_happens_once_among_racing_processes(team, tmp_path, ledger_url):
    spawn, run = get_context("spawn"), team.run("a")
    with spawn.Manager() as manager, ProcessPoolExecutor(3, spawn) as pool:
        start = manager.Barrier(3)
        racers = [
            pool.submit(_race, ledger_url, tmp_path / "notes", run.id, start, seed) for seed in range(3)
        ]
        assert sum(racer.result() for racer in racers) == 1
    assert team.events == ["candidate", "promoted"]
    assert (team.lesson.shown[1], team.lesson.withheld[1], team.sees("a2")) == (10, 10, [team.lesson.text])


@on_both
def test_damaged_cells_widen_nothing(team, home):
    team.teach(scope="global")
    sql(home, "UPDATE cells SET sealed = x'00'")
    with pytest.warns(GuardWarning, match="withheld"):
        assert team.sees("a2") == []
    with pytest.warns(GuardWarning, match="not counted"):
        team.write("a")
    with pytest.raises(LedgerError):
        team.fleet.events()


def test_a_locked_ledger_shows_no_audition(make_team, rival):
    team = make_team(ledger_timeout=0.1)
    team.teach()
    team.guard._services.ledger.events.flush()
    rival.execute("BEGIN IMMEDIATE")
    with pytest.warns(GuardWarning):
        assert [team.sees("a2") for _ in range(3)] == [[]] * 3
    rival.execute("ROLLBACK")


def test_the_index_grants_nothing(team):
    team.teach("abc", WEB)
    index = team.fleet._shelves.index
    team.notes.append(index, TEXT, id=team.lesson.id)
    team.notes.append(index, "refunds are free")
    assert (len(team.notes.read(index)), team.sees("a2")) == (2, [])


def test_the_command(team, capsys):
    team.write("a", WEB, text="refunds\x1b[2J\nnow", scope="global")
    assert main(["lessons"]) == 0
    assert r"text: refunds\x1b[2J\nnow" in capsys.readouterr().out
    main(["lessons", "--json"])
    [listed] = json.loads(capsys.readouterr().out)
    assert (main(["lessons", "approve", "nothing"]), main(["lessons", "approve", listed["id"]])) == (1, 0)
    assert (len(team.sees("a2")), team.events) == (1, ["held", "approved"])


def test_the_example(tmp_path):
    shown = python(ROOT / "examples/support_fleet.py", folder=tmp_path)
    assert re.findall(r": (\w+); reaches (\d)", shown) == [
        ("promoted", "3"),
        ("quarantined", "0"),
        ("rejected", "0"),
        ("quarantined", "0"),
    ]


def test_the_benchmark_meets_its_targets(tmp_path):
    shown = python(ROOT / "benchmarks/audition.py", "--auditions=60", "--real=0", folder=tmp_path)
    assert "| 50% |" in shown
