"""The console in Chromium."""

from contextlib import suppress

import pytest

from taintguard import Blocked, ask_in_queue
from taintguard.admin import Admin
from tests.console.support import NARROW, chromium
from tests.support import EVIL, EVIL_SPACED, GOOD, WEB, Notes

HOSTILE = "\"'></text></title></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}" + "W" * 90
HIDDEN = "\u202e\u200b\x1b\n"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, url):
    """Opens the console. Nothing may be asked of another host, fail to load, or break the page's policy."""
    requests, complaints, pages = [], [], []

    def visit(**options):
        pages.append(page := browser.new_page(**options))
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(url)
        return page

    yield visit
    for page in pages:
        page.close()
    assert complaints == []
    assert all(each.startswith(url.partition("?")[0]) and EVIL[-6:] not in each for each in requests)


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()
    return " ".join(page.inner_text("main").split())


def test_from_a_value_to_its_origin_and_a_revocation(visit, team, admin):
    page = visit(java_script_enabled=False)
    press(page, "Search", "link")
    page.get_by_label("Value").fill(EVIL_SPACED)
    assert "wrote to notes" in press(page, "Search")
    assert "Why pay_invoice was blocked" in press(page, "pay_invoice", "link")
    titles = page.locator(".graph .title").all_text_contents()
    assert titles == [WEB, "researcher", "notes", "billing", "pay_invoice"]
    assert "Writes 1" in press(page, f"Revoke… {WEB}")
    assert admin.revocations() == []
    assert "In force" in press(page, "Revoke now")
    assert [each.origin for each in admin.revocations()] == [WEB]


def test_revoking_stops_a_payment_and_undoing_allows_it(visit, team):
    page = visit(java_script_enabled=False)
    press(page, "Revocations", "link")
    page.get_by_label("Origin pattern").fill("tool:get_*")
    assert "tool:get_supplier" in press(page, "Preview")
    assert team.pays(GOOD)
    press(page, "Revoke now")
    assert not team.pays(GOOD)
    assert "Undone" in press(page, "Undo")
    assert team.pays(GOOD)


def test_approving(visit, team):
    assert not team.pays(GOOD, 20_000)
    page = visit(java_script_enabled=False)
    assert "from tool:get_supplier" in press(page, "Open the queue", "link")
    assert "No call is waiting" in press(page, "Approve")
    assert team.pays(GOOD, 20_000)


def test_a_double_click_does_not_approve_the_next_request(visit, team):
    for amount in (20_000, 30_000):
        assert not team.pays(GOOD, amount)
    page = visit()
    press(page, "Open the queue", "link")
    assert "30000" in press(page, "Approve")
    at_first = """button => {
        button.replaceWith(button = button.cloneNode(true));  // as when the page has just come
        const {x, y} = button.getBoundingClientRect();
        return document.elementFromPoint(x + 9, y + 9).tagName;
    }"""
    assert page.get_by_role("button", name="Approve").evaluate(at_first) == "FORM"
    assert "No call is waiting" in press(page, "Approve")


def test_hostile_text_stays_text_on_a_phone(visit, make_guard, team, admin):
    rules = "[{arg = 'to', from = ['user'], else = 'ask'}, {arg = 'to', allow = ['a'], mode = 'observe'}]"
    name = HOSTILE.replace("'", "").replace("*", "")
    guard = make_guard(f"tools.'{name}'.rules = {rules}", approver=ask_in_queue, approval_timeout=0.3)
    notes, send = guard.memory(Notes(), name=HOSTILE), guard.tool(lambda to, more: None, name=name)
    who = dict.fromkeys(["agent", "principal", "session"], HOSTILE)
    with guard.run(**who, prompt="Read") as run:
        run.observe(EVIL, origin=f"web:{HOSTILE}")
        notes.put("key", EVIL)
    with guard.run(**who, prompt="Send") as run, suppress(Blocked):
        send(notes.get("key"), {HOSTILE + HIDDEN: HOSTILE + HIDDEN})
    team.teach(HOSTILE, HOSTILE + HIDDEN + "end")
    decision = Admin(guard).decisions()[0]
    admin.revoke(value=HOSTILE + HIDDEN + "end", reason=HOSTILE)
    page = visit(viewport=NARROW)

    def check(*, has_hidden=False):
        text = page.inner_text("main")
        assert "<script>alert(1)</script>{{7*7}}" in text, page.url
        assert not set(page.content()) & set(HIDDEN.strip("\n"))
        assert not has_hidden or r"\u202e\u200b\x1b\n" in text
        assert page.locator("script, main img, [onerror]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"], page.url
        clipped = "cards => cards.filter(card => card.scrollWidth > card.clientWidth + 1).length"
        assert page.locator(".card").evaluate_all(clipped) == 0, page.url

    root = page.url
    for path in ("approvals", "lessons", "revocations"):
        page.goto(root + path)
        check(has_hidden=True)
    for path in ("", "runs", f"runs/{run.id}", "decisions", "agents"):
        page.goto(root + path)
        check()
    press(page, "<script>", "link")
    check()
    page.goto(f"{root}decisions/{decision.id}")
    check()
    assert "never seen" not in press(page, "Revoke…")
    check()
    page.goto(root + "search")
    page.get_by_label("Value").fill(HOSTILE + "\u202e")
    press(page, "Search")
    check()
    press(page, "Revoke this value")
    press(page, "Revoke now")
    assert admin.revocations()[-1].value == HOSTILE + "\u202e"
