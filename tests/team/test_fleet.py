"""Who may remember and recall what."""

import asyncio

import pytest

from taintguard import GuardWarning
from taintguard.team import AccessDenied, Fleet
from taintguard.team.fleet.trials import Participant
from tests.support import WEB, token
from tests.team import fleet_support
from tests.team.fleet_support import TEXT

make_team, team = fleet_support.make_team, fleet_support.team


def test_types_and_lanes_are_enforced(team):
    team.fleet.register("reader", role="r", reads=["lesson"], writes=[], lanes=["one"])
    team.write("a", type="fact")
    assert (team.sees("a2"), team.sees("b"), team.sees("reader")) == ([TEXT], [], [])
    with team.run("reader"):
        for refused in (
            lambda: team.fleet.remember(TEXT, type="lesson"),
            lambda: team.texts(types=["fact"]),
            lambda: team.texts(lane="two"),
        ):
            with pytest.raises(AccessDenied):
                refused()
    with pytest.raises(AccessDenied, match="lane"):
        team.write("a", lane="two")
    with pytest.raises(AccessDenied, match="only be earned"):
        team.write("a", scope="org")
    for stranger in ("nobody", None):
        with pytest.raises(AccessDenied, match="registered"):
            team.sees(stranger)


def test_a_nested_agent_has_only_what_those_around_it_have(team):
    team.write("a", type="fact", roles=["role-a2"])
    assert (team.sees("a2"), team.sees("a")) == ([TEXT], [])
    with team.run("a"):
        assert team.sees("a2") == []
        assert team.write(None, type="fact")
        assert team.entry.agent == "a"
        with pytest.raises(AccessDenied):
            team.sees("b")


def test_scopes_and_their_ranking(team):
    ann = {"principal": "ann", "session": "s"}
    team.write("a", text="refunds wait", scope="global")
    team.write("a", text="refunds cost", scope="session", who=ann)
    team.write("a", text="refunds stay")
    assert team.sees("a2") == ["refunds wait"]
    assert team.sees("a2", **ann) == ["refunds cost"]
    assert team.sees("a2", principal="bob", session="s") == []
    with team.run("a", session="t"):
        team.fleet.remember("refunds vary", type="lesson", scope="session")
        team.fleet.remember("refunds help", type="lesson")
        assert [entry.scope for entry in team.fleet.recall("refunds")] == ["global", "session", "run"]


def test_hidden_entries_neither_taint_nor_crowd_out(team):
    team.write("a", type="fact", text="Refunds take a long week to arrive")
    for number in range(12):
        team.write("a", WEB, text=f"refunds {number}", scope="global")
        team.write("a", WEB, text="refunds", type="fact", roles=["other"])
    with team.run("a2") as run:
        assert team.texts(limit=1) == ["Refunds take a long week to arrive"]
    assert run.label.trusted


def test_recall_proves_nothing_that_is_hidden(team, monkeypatch):
    team.write("a", type="fact", text="Refunds take a long week to arrive")
    for number in range(3):
        team.write("a", WEB, text="refunds", scope="global")
        team.write("a", text=f"refunds {number}", type="fact", roles=["other"])
    ledger, asked = team.guard._services.ledger, []
    look_up = ledger.look_up
    monkeypatch.setattr(ledger, "look_up", lambda items, *rest: asked.extend(items) or look_up(items, *rest))
    assert (len(team.sees("a2")), len(asked)) == (1, 5)  # the fields of one note


def test_an_untrusted_rule_is_held_and_never_auditions(team, make_team):
    team.write("a", type="rule", text="Refunds need a receipt")
    team.teach("abc", WEB, type="rule")
    assert team.entry.held
    assert team.sees("a2") == team.sees("a2", principal="ann") == ["Refunds need a receipt"]
    team.write("a", WEB, scope="global")
    make_team().fleet.approve(team.lesson.id)
    with team.run("a2"):
        assert (team.texts(types=["lesson"]), TEXT in team.texts(types=["rule"])) == ([], True)
    assert (team.sees("b"), set(team.events)) == ([], {"held", "approved"})
    team.fleet.reject(team.lesson.id)
    assert TEXT not in team.sees("a2")


def test_facts_stay_with_their_principal(team):
    team.write("a", type="fact", text="Ann wants refunds in cash", who={"principal": "ann", "session": "s"})
    team.write("a", type="fact")
    assert len(team.sees("a2", principal="ann")) == 2
    assert team.sees("a2", principal="bob") == team.sees("a2") == [TEXT]


def test_what_is_returned_taints_and_is_redacted(team):
    team.write("a", WEB, type="fact", text=f"refunds use {token()}")
    with team.run("a2") as run:
        [entry] = team.fleet.recall("refunds")
    assert token() not in entry.text
    assert (entry.label.trusted, run.label.trusted, WEB in run.label.origins) == (False, False, True)


def test_remembering_does_not_make_a_blank_run_trusted(team):
    with team.guard.run(agent="a") as run:
        assert team.fleet.remember(TEXT, type="lesson", scope="global").held
    assert not run.label.trusted


@pytest.mark.parametrize("change", ["body", "metadata", "copy"])
def test_an_entry_without_a_record_is_withheld(team, change):
    team.write("a", type="fact", roles=["role-a"])
    [note] = team.notes.read(
        team.fleet._shelves.shelf("one", "global", team.run("a")._state, Participant("", ""))
    )
    if change == "copy":
        team.notes.append(note.scope, note.body, metadata=note.metadata | {"roles": []})
    else:
        edit = {"body": "refunds are free", "metadata": note.metadata | {"roles": []}}[change]
        team.notes.update(note.scope, note.id, **{change: edit})
    with team.run("a" if change == "body" else "a2") as run, pytest.warns(GuardWarning, match="withheld"):
        assert team.texts() == []
    assert run.label.trusted


@pytest.mark.parametrize(
    "options",
    [
        *({"text": text} for text in (None, " ", "x" * 2001, "a\0b", "\ud800")),
        *({"type": "poem"}, {"scope": "world"}, {"scope": "session"}, {"roles": "admin"}, {"lane": 1}),
    ],
)
def test_bad_entries_write_nothing(team, tmp_path, options):
    with pytest.raises((TypeError, ValueError)):
        team.write("a", **options)
    assert list(tmp_path.glob("notes/**/MEMORY.md")) == []


@pytest.mark.parametrize(
    "options", [{"sample": True}, {"sample": 9}, {"actors": 1}, {"margin": float("nan")}, {"confidence": 1}]
)
def test_bad_terms(team, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Fleet(team.guard, team.notes, **options)


def test_async(team):
    async def work():
        async with team.run("a", WEB) as run:
            await team.fleet.aremember(TEXT, type="lesson", scope="global")
        assert await team.fleet.areport(run, success=True)
        [lesson] = await team.fleet.alessons()
        await team.fleet.aapprove(lesson.id)
        async with team.run("a2") as run:
            return await team.fleet.arecall("refunds"), run.label

    [entry], label = asyncio.run(work())
    assert (entry.text, label.trusted) == (TEXT, False)


def test_a_tool_may_remember_but_not_judge(team):
    run = team.write("a", WEB, scope="global")
    id, fleet = team.lesson.id, team.fleet

    @team.guard.tool
    def act(number):
        actions = [lambda: fleet.report(run, success=True), lambda: fleet.approve(id), fleet.lessons]
        with team.run("a2"), pytest.raises(AccessDenied, match="application code"):
            actions[number]()
        fleet.remember("refunds", type="fact")

    with team.run("a"):
        for number in range(3):
            act(number)
    assert team.events == ["held"]
