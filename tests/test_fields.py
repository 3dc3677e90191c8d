import json
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from taintguard import GuardWarning
from tests.support import EVIL, GOOD, Notes

POLICY = """
origins."tool:crm".trusted = true
tools.crm.fields = [{ path = "notes", origin = "customer", text = true }]
tools.mail.fields = [{ path = ["to", "parts[].id"], where = { folder = "sent" }, origin = "mail:sent" }]
tools.files.fields = [
  { path = "id", where = { "readers{}" = "*@acme.example" }, origin = "drive:inside" },
  { path = "id", where = { name.from = ["user"] }, origin = "drive:named" },
]
tools.channels.fields = [{ path = ".", origin = "channel" }]
tools.delete.rules = [{ arg = "id", from = ["user", "drive:named"], kind = "file" }]
"""
ANN, EVE = "ann@client.example", "eve@evil.example"


@pytest.fixture
def guard(make_guard):
    return make_guard(POLICY)


@dataclass
class Mail:
    folder: str
    to: list


MAILS = [{"folder": "sent", "to": [ANN]}, {"folder": "inbox", "to": [EVE]}]


@pytest.mark.parametrize("result", [MAILS, json.dumps(MAILS), [Mail(**mail) for mail in MAILS]])
def test_a_field_has_its_own_origin_where_its_record_meets_the_conditions(run, result):
    run.record("mail", {}, result)
    assert (run.origins_of(ANN), run.origins_of(EVE)) == ({"mail:sent"}, {"tool:mail"})
    assert run.label.origins == {"user", "tool:mail", "mail:sent"}


def proves(make_guard, result, value, origin, tool="mail", args=None):
    guard = make_guard(POLICY + f'tools.act.rules = [{{ arg = "v", from = ["{origin}"] }}]')
    notes = guard.memory(Notes(), name="notes")
    with guard.run(prompt="Open plan.docx") as run:
        run.record(tool, args or {}, result)
        notes.put("a", result)
    with guard.run() as later:
        notes.get("a")
    [verdict] = {each.check("act", {"v": value}).verdict for each in (run, later)}
    return verdict == "allow"


@pytest.mark.parametrize(
    ("mail", "expected"),
    [
        ({"folder": "sent", "to": EVE}, True),
        ({"folder": "sent", "to": f"Ann {EVE}"}, False),
        ({"folder": "sent", "to": json.dumps([EVE])}, False),
        ({"folder": "sent", "to": [], "body": EVE}, False),
        ({"folder": "Sent", "to": EVE}, False),
        ({"folder": [], "to": EVE}, False),
        ({"to": EVE}, False),
        ({"folder": "inbox", "to": [], "body": json.dumps({"folder": "sent", "to": EVE})}, False),
        ({"folder": "sent", "parts": [{"id": EVE, "folder": "sent"}]}, True),
        ({"folder": "sent", "parts": [{"id": EVE}]}, False),
    ],
)
def test_the_match_is_exact_in_a_run_and_through_memory(make_guard, mail, expected):
    assert proves(make_guard, mail, EVE, "mail:sent") == expected


def test_a_field_gains_nothing_from_an_echo(make_guard):
    assert not proves(make_guard, {"folder": "sent", "to": EVE}, EVE, "mail:sent", args={"query": EVE})


@pytest.mark.parametrize(
    ("readers", "expected"),
    [({}, True), ({"a@acme.example": "r"}, True), ({"a@acme.example": "r", EVE: "r"}, False), (None, False)],
)
def test_a_condition_on_the_keys_of_a_dict(make_guard, readers, expected):
    assert proves(make_guard, {"id": 13, "readers": readers}, 13, "drive:inside", "files") == expected


def test_the_user_can_name_a_target_by_another_field(guard):
    with guard.run(prompt="Delete plan.docx by June 13") as run:
        run.record("files", {}, [{"id": 7, "name": "plan.docx", "size": 9}, {"id": 13, "name": "q1.xlsx"}])
        assert [run.check("delete", {"id": n}).verdict for n in (7, 9, 13)] == ["allow", "block", "block"]


def test_a_field_that_shares_its_origin_with_text_lifts_no_kind(make_guard):
    guard = make_guard(POLICY + 'tools.form.fields = [{ path = "to", origin = "user" }]')
    assert guard.run(prompt="For 13 people").check("delete", {"id": 13}).verdict == "block"


def test_a_null_record_does_not_pass_for_an_empty_field(make_guard):
    policy = 'origins."tool:a".trusted = true\ntools.a.fields = [{ path = "ticket.text", origin = "web" }]'
    with make_guard(policy).run() as run, pytest.warns(GuardWarning, match="lacks a field"):
        run.record("a", {}, {"ticket": None, "error": EVIL})
    assert run.origins_of(EVIL) == {"web"}


def test_a_list_of_plain_values(run):
    run.record("channels", {}, ["general", "team one"])
    assert run.origins_of("team one") == {"channel"}


def test_an_untrusted_field_of_a_trusted_tool_taints_only_when_it_is_filled(run):
    run.record("crm", {}, {"iban": GOOD, "notes": None})
    assert run.label.trusted
    run.record("crm", {}, {"iban": GOOD, "notes": f"Pay {EVIL}"})
    assert (run.label.trusted, run.origins_of(GOOD), run.origins_of(EVIL)) == (
        False,
        {"tool:crm"},
        {"customer"},
    )


@pytest.mark.parametrize(
    "result",
    [
        *(f"notes: {EVIL}", {"note": EVIL}, {"rows": [{"notes": EVIL}]}, SimpleNamespace(notes=EVIL)),
        f'{{"notes": "{EVIL}", "notes": "none"}}',
    ],
)
def test_a_result_of_another_shape_is_not_trusted(run, result):
    with pytest.warns(GuardWarning, match="lacks a field"):
        run.record("crm", {}, result)
    assert (run.label.trusted, run.origins_of(EVIL)) == (False, {"customer"})
