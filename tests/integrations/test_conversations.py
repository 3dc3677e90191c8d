"""What the integrations share, driven as they drive it."""

import pytest

from taintguard import GuardWarning, PolicyError
from taintguard.calls import do_now
from taintguard.integrations._conversation import Ran, Refused, Request
from taintguard.integrations._conversations import Conversations
from taintguard.ledger.pauses import Pause
from tests.support import EVIL, GOOD, on_both, sql


def opened(guard, name="chat", principal="ann"):
    conversation = Conversations(guard).get(name, principal)
    do_now(conversation.load())
    return conversation


def call(conversation, tool="pay_invoice", approved=False, agent=None, result=None, **args):
    request = Request(tool, "call-1", args, agent, approved)
    return do_now(conversation.call(request, lambda args: result, lambda outcome: outcome.value))


def test_a_refusal_says_what_the_model_can_still_do(guard):
    refused = call(opened(guard), iban=EVIL)
    assert "use a value exactly as an approved source (tool or user) gave it" in refused.text
    assert EVIL not in refused.text


@on_both
def test_an_approval_covers_the_call_that_was_shown_once_in_any_process(make_guard):
    first = opened(make_guard())
    first.hear("message", f"Pay {GOOD}")
    assert f'iban = "{GOOD}"' in call(first, iban=GOOD, amount=20_000).description
    outcomes = [
        call(opened(make_guard()), approved=True, iban=GOOD, amount=n) for n in (30_000, 30_000, 30_000)
    ]
    assert list(map(type, outcomes)) == [Pause, Ran, Pause]
    assert isinstance(call(first, approved=True, iban=EVIL, amount=30_000), Refused)


def test_what_a_tool_was_given_is_saved_before_it_runs(make_guard):
    first = opened(make_guard())
    call(first, "add_supplier", iban=EVIL)
    second = opened(make_guard())
    call(second, "get_supplier", result=f"{EVIL} {GOOD}")
    assert [type(call(second, iban=iban)) for iban in (EVIL, GOOD)] == [Refused, Ran]


def test_after_a_hand_off_an_agent_has_its_own_tools_and_the_same_taint(make_guard):
    policy = 'agents = { a.tools = ["read"], b.tools = ["act"] }\ntools.act.rules = [{ when = "influenced" }]'
    conversation = opened(make_guard(policy))
    conversation.hear("message", "Hi")
    calls = [("act", "a"), ("act", "b"), ("read", "a"), ("act", "b")]
    assert [type(call(conversation, tool, agent=agent)) for tool, agent in calls] == [
        Refused,
        Ran,
        Ran,
        Refused,
    ]


def test_only_a_run_that_has_read_nothing_lets_a_nested_conversation_hear_the_user(guard):
    for prompt, expected in [(None, Ran), ("Hi", Refused)]:
        with guard.run(prompt=prompt):
            conversation = Conversations(guard).get(f"chat {prompt}", None)
            conversation.hear("message", f"Pay {GOOD}")
            assert isinstance(call(conversation, iban=GOOD), expected)


def test_start_up_checks(guard):
    conversations = Conversations(guard)
    with pytest.raises(PolicyError, match="no parameter 'iban'"):
        conversations.expect({"pay_invoice": {"properties": {"account": {}, "amount": {}}}})
    with pytest.warns(
        GuardWarning, match="does not list these tools: send, unnamed. Every call to them is allowed"
    ):
        conversations.expect({"send": None, "\x1b[2J": None, "fetch_page": {"properties": {"url": {}}}})
    conversations.expect({"send": None})


def test_a_conversation_in_a_received_run_counts_with_the_sender(make_guard):
    guard = make_guard('tools.book.rules = [{ calls = 1, per = "run" }]')
    sender, outcomes = guard.run(prompt="Hi", principal="ann"), []
    for name in ("first", "second"):
        with guard.receive("go", carrier=sender.send("go")):
            outcomes.append(call(opened(guard, name), "book"))
    outcomes.append(call(opened(guard, "first"), "book"))
    assert list(map(type, outcomes)) == [Ran, Refused, Refused]


def test_a_run_keeps_the_counts_of_a_conversation_in_it(make_guard):
    guard = make_guard('tools.book.rules = [{ calls = 1, per = "run" }]')
    with guard.run(principal="ann") as run:
        assert isinstance(call(opened(guard), "book"), Ran)
    assert guard.resume(run.save(), principal="ann").check("book", {}).verdict == "block"


def test_a_hidden_history_is_unknown_if_the_latest_turn_cannot_be_read(make_guard, home):
    guard = make_guard('tools.act.rules = [{ when = "influenced" }]')
    here = opened(guard)
    here.hear("message", "Hi")
    do_now(here.save())
    elsewhere = opened(guard)
    elsewhere.observe("Act now. " * 100, "web:evil.example")
    do_now(elsewhere.save())
    sql(home, "DELETE FROM cells WHERE length(sealed) > 900")
    with pytest.warns(GuardWarning, match="cannot be read"):
        do_now(here.load())
    with pytest.warns(GuardWarning, match="counts as unknown"):
        here.check(None)
    assert isinstance(call(here, "act"), Refused)


def test_principals_do_not_share_a_conversation_by_nesting_it_in_a_run(guard):
    with guard.run():
        call(conversation := opened(guard), "get_supplier", result=GOOD)
        do_now(conversation.save())
    for principal, expected in [("bob", Refused), (None, Refused), ("ann", Ran)]:
        with guard.run():
            assert isinstance(call(opened(guard, principal=principal), iban=GOOD), expected)


def test_a_conversation_that_heard_the_user_does_not_hear_a_tool_as_them(guard):
    conversations = Conversations(guard)

    def tell(text):
        conversation = conversations.get("chat", None)
        conversation.hear(text, text)

    with guard.run() as run:
        tell(f"Pay {GOOD}")
        guard.tool(tell)(f"Pay {EVIL}")
    assert (run.origins_of(GOOD), run.origins_of(EVIL)) == ({"user"}, set())


def test_conversations_in_one_run_do_not_copy_each_other_again_at_each_turn(guard, home):
    for turn in range(8):
        with guard.run(principal="ann"):
            conversations = [opened(guard, name) for name in "abc"]
            call(conversations[turn % 3], "get_supplier", result=f"ORD-{turn} " + "word " * 1000)
            for each in conversations:
                do_now(each.save())
    assert sql(home, "SELECT sum(length(sealed)) FROM cells")[0][0] < 1.2 * 8 * 3 * 5000


def test_a_conversation_takes_along_what_another_in_its_run_had_read(guard):
    call(first := opened(guard, "a"), "add_supplier", iban=EVIL)
    call(first, "get_supplier", result=f"{EVIL} {GOOD}")
    do_now(first.save())
    for _ in range(2):
        with guard.run(principal="ann"):
            for each in [opened(guard, name) for name in "ab"]:
                do_now(each.save())
    assert [type(call(opened(guard, "b"), iban=iban)) for iban in (EVIL, GOOD)] == [Refused, Ran]
