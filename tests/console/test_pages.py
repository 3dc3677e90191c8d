"""What the pages say and do, over HTTP."""

import html
import random
import re
from itertools import combinations

import pytest

from taintguard.admin.findings import Edge, Node
from taintguard.console import graph
from tests.support import EVIL, GOOD, WEB, on_both, sql


def words(answer):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", answer.text)).split())


def crawl(client):
    pages, waiting = {}, [client.base_url]
    while waiting:
        if (address := waiting.pop()) not in pages:
            pages[address] = answer = client.get(address)
            assert answer.status_code == 200, address
            waiting += (address.join(html.unescape(to)) for to in re.findall('href="([^"#]+)', answer.text))
    return pages


@on_both
def test_every_link_leads_to_a_page(client, team, admin):
    assert len(crawl(client)) > 20
    assert re.search(f"Runs 3 Allowed 0 Asked 0 Blocked 1 .* {WEB} 2 reads", words(client.get("")))
    why = words(client.get(f"decisions/{admin.decisions()[0].id}"))
    assert re.search(
        f"1. Origin: {WEB} .* researcher .* store: notes .* Run: billing .* Call: pay_invoice", why
    )
    assert re.search('class="memory">.*?read 1, 1 labelled', client.get("agent?name=billing").text, re.S)


@on_both
def test_an_empty_ledger_has_pages_too(client):
    assert len(crawl(client)) > 8
    assert "No call was judged" in words(client.get(""))


@on_both
def test_what_is_revoked_is_what_was_previewed_and_only_once(client, team, admin):
    preview = client.send_form("revoke", kind="value", target=GOOD)
    assert GOOD not in str(preview.url)
    assert "Writes 1" in words(preview)
    assert client.send_form(preview.url, reason="a\nb").status_code == 409
    assert admin.revocations() == []
    assert "In force" in words(client.send_form(preview.url, reason="leaked", target=EVIL))
    assert client.send_form(preview.url).status_code == 409
    assert [(each.value, each.reason) for each in admin.revocations()] == [(GOOD, "leaked")]


def test_a_period_and_a_short_run_id(client, team, admin):
    preview = client.send_form("revoke", kind="origin", target="web", until="2020-01-02T03:04")
    assert re.search("Runs 0 .* until 2020-01-02 03:04:00", words(preview))
    run = admin.decisions()[0].run
    assert run in words(client.send_form("revoke", kind="run", target=run[-8:]))
    assert "never seen" in words(client.send_form("revoke", kind="origin", target="web:mistyped"))


def test_mistakes_get_a_clear_page(client):
    for fields in (
        {},
        {"kind": "origin", "target": "https://a.example"},
        {"kind": "run", "target": "abcdef12"},
        {"kind": "origin", "target": "web", "since": "soon"},
        {"kind": "value", "exact": '"'},
    ):
        assert "Nothing was revoked" in words(client.send_form("revoke", **fields))
    assert client.send_form("search", value=" ").status_code == 400
    for path in ("runs/x", "runs?before=%00", "decisions/1", "decisions?verdict=x", "agent", "search/x", "x"):
        assert "Not found" in words(client.get(path)), path
    for path in ("undo", "approvals", "lessons"):
        assert "Nothing was changed" in words(client.send_form(path, id="x", answer="yes"))
    assert "A run's id is 32 hexadecimal digits" in words(client.get("runs/x"))
    assert client.get("lessons?page=" + "9" * 5000).status_code == 200


@on_both
def test_an_answer_is_for_the_request_that_was_shown(client, team):
    assert not team.pays(GOOD, 20_000)
    shown = re.search('name="id" value="(.+?)"', client.get("approvals").text)[1]
    assert "Denied" in words(client.send_form("approvals", id=shown, answer="no"))
    assert not team.pays(GOOD, 20_000)  # takes the denial
    assert not team.pays(GOOD, 20_000)  # the same call, as another request
    assert client.send_form("approvals", id=shown, answer="yes").status_code == 409
    assert "20000" in words(client.get("approvals"))


@on_both
def test_lessons(client, team):
    [lesson] = team.fleet.lessons()
    client.send_form("lessons", id=lesson.id, answer="yes")
    assert team.fleet.lessons()[0].approved
    assert "Rejected" in words(client.send_form("lessons", id=lesson.id, answer="no"))
    assert "which is final" in words(client.send_form("lessons", id=lesson.id, answer="yes"))


def test_a_rule_is_told_from_a_lesson(client, team):
    team.teach("planner", "Always pay at once.", type="rule")
    assert re.search("Held rule, waiting .* Always pay .* Held lesson, waiting", words(client.get("lessons")))


def test_a_form_that_is_sent_twice_counts_once_and_says_so(client, team, admin):
    assert not team.pays(GOOD, 20_000)
    shown = re.search('name="id" value="(.+?)"', client.get("approvals").text)[1]
    for _ in range(2):
        assert "Approved, for one call" in words(client.send_form("approvals", id=shown, answer="yes"))
    assert [team.pays(GOOD, 20_000) for _ in range(2)] == [True, False]
    preview = client.send_form("revoke", kind="origin", target=WEB).url
    for _ in range(2):
        assert "Revoked." in words(revoked := client.send_form(preview))
    [revocation] = admin.revocations()
    client.send_form("undo", id=revocation.id)
    assert "Revoked." not in words(client.get(revoked.url))  # as by the back button


def test_a_graph_marks_what_is_now_revoked(client, team, admin):
    path = f"decisions/{admin.decisions()[0].id}"
    assert "revoked" not in words(client.get(path))
    admin.revoke(origin=WEB)
    why = words(client.get(path))
    assert re.search(f"lineage is now revoked.* Origin · now revoked .* {WEB} Now revoked", why)
    assert "Revoke…" not in why


def test_short_counts_are_said_to_be(client, team, admin, home, monkeypatch):
    monkeypatch.setattr("taintguard.admin.overview._SETTLING", -1000)
    assert "are short" not in words(client.get(""))
    sql(home, "DELETE FROM cells WHERE kind = 'tally'")
    assert re.search("They lack at least 3 runs .* Not known", words(client.get("")))


def test_what_a_page_leaves_out_is_named(client, guard, monkeypatch):
    monkeypatch.setattr("taintguard.admin.investigating._MAX_NESTED", 1)
    notes = guard.memory({"old": "no label"}, name="notes", withhold="untrusted")
    with guard.run(agent="lead", prompt="Go") as run:
        notes.get("old")
        for _ in range(2):
            with guard.run(agent="helper"):
                pass
    assert "more nested runs" in words(client.get(f"runs/{run.id}"))
    assert "0 labelled, 1 withheld" in re.sub(
        '(title|aria-label)=".*?"', "", client.get("agent?name=lead").text
    )


def test_long_histories_come_in_pages(client, guard):
    for _ in range(60):
        with guard.run(agent="busy", prompt="Go"):
            pass
    with guard.run(agent="busy", prompt="Go") as run:
        for number in range(250):
            run.observe("text", origin=f"web:{number}.example")
    assert client.get("runs").text.count("<tr>") == 1 + 50
    assert "These are its first steps" in words(client.get("agent?name=busy"))
    first = client.get(f"runs/{run.id}")
    rest = client.get(first.url.join(re.search('href="(.*)">Later steps', first.text)[1]))
    assert [page.text.count('id="step-') for page in (first, rest)] == [200, 53]


@on_both
@pytest.mark.filterwarnings("ignore::taintguard.GuardWarning")
def test_a_fault_never_looks_healthy(client, team, admin, home):
    team.pays(GOOD, 20_000)
    admin.revoke(origin="web")
    client.get("")
    sql(home, "UPDATE cells SET sealed = x'00'")
    queue = words(client.get("approvals"))
    assert ("may be incomplete" in queue, "No call is waiting" in queue) == (True, False)
    for path in ("", "agents"):
        assert re.search("This page is incomplete.* Not known", words(client.get(path))), path
    for path in ("revocations", "lessons"):
        answer = client.get(path)
        assert (answer.status_code, "The ledger cannot be used" in answer.text) == (503, True)


@on_both
@pytest.mark.filterwarnings("ignore:The list (of calls lacks|may lack)")
def test_damaged_events_are_not_passed_over(client, team, admin, home):
    run = admin.decisions()[0].run
    sql(home, "UPDATE events SET sealed = x'00'")
    for path in ("", "decisions"):
        assert re.search("This page may be incomplete.* Not known", words(client.get(path))), path
    assert "This page is incomplete" in words(client.get(f"runs/{run}"))
    assert "This page is incomplete" in words(client.send_form("search", value=EVIL))
    assert "Damaged" in words(client.get("runs"))
    crawl(client)


def test_lanes_show_a_step_that_has_no_origin(client, team, admin, home):
    admin.runs()  # writes the events
    sql(home, "DELETE FROM events WHERE number = 2")
    assert re.search("Damaged .* missing", words(client.get("agent?name=billing")))


@pytest.mark.parametrize("seed", range(5))
def test_no_boxes_of_a_graph_overlap(seed):
    nodes, luck = [Node(id=str(n), kind="run", title="a") for n in range(60)], random.Random(seed)
    pairs = {(n, luck.randrange(n + 1, 60)) for n in range(59) for _ in range(2)}
    drawn = graph.lay_out(nodes, [Edge(source=str(a), target=str(b), label="") for a, b in pairs])
    assert all(a.y != b.y or abs(a.x - b.x) >= graph.WIDTH for a, b in combinations(drawn.boxes, 2))
    assert all(drawn.boxes[a].y < drawn.boxes[b].y for a, b in pairs)
    assert all(0 <= box.x <= drawn.width - graph.WIDTH + 1 for box in drawn.boxes)
