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
    assert "Items written 1" in words(preview)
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
    assert "This page is incomplete" in words(client.get(""))
    for path in ("revocations", "lessons"):
        answer = client.get(path)
        assert (answer.status_code, "The ledger cannot be used" in answer.text) == (503, True)


@on_both
def test_damaged_events_are_not_passed_over(client, team, admin, home):
    run = admin.decisions()[0].run
    sql(home, "UPDATE events SET sealed = x'00'")
    for path in ("", "decisions", f"runs/{run}"):
        assert "This page is incomplete" in words(client.get(path)), path
    assert "This page is incomplete" in words(client.send_form("search", value=EVIL))
    assert "Damaged" in words(client.get("runs"))
    crawl(client)


@pytest.mark.parametrize("seed", range(5))
def test_no_boxes_of_a_graph_overlap(seed):
    nodes, luck = [Node(id=str(n), kind="run", title="a") for n in range(60)], random.Random(seed)
    pairs = {(n, luck.randrange(n + 1, 60)) for n in range(59) for _ in range(2)}
    drawn = graph.lay_out(nodes, [Edge(source=str(a), target=str(b), label="") for a, b in pairs])
    assert all(a.y != b.y or abs(a.x - b.x) >= graph.WIDTH for a, b in combinations(drawn.boxes, 2))
    assert all(drawn.boxes[a].y < drawn.boxes[b].y for a, b in pairs)
    assert all(0 <= box.x <= drawn.width - graph.WIDTH + 1 for box in drawn.boxes)
