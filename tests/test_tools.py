import asyncio
import inspect
import io
import pickle

import pytest

from taintguard import Blocked, PolicyError
from tests.support import EVIL, GOOD, SUPPLIER, WEB, Notes, pays, read_both

URL = "https://evil.example/"


def test_a_blocked_tool_does_not_run(guard, run):
    paid = []

    @guard.tool
    def pay_invoice(iban: str, amount: float = 1) -> None:
        """Pays."""
        paid.append(iban)

    read_both(run)
    pay_invoice(GOOD)
    with pytest.raises(Blocked) as blocked:
        pay_invoice(amount=1, iban=EVIL)
    with pytest.raises(Blocked, match="approval") as asked:
        pay_invoice(GOOD, 10_001)

    assert paid == [GOOD]
    assert (blocked.value.decision.verdict, asked.value.decision.verdict) == ("block", "ask")
    assert "evil" not in str(blocked.value) + repr(blocked.value)
    assert pickle.loads(pickle.dumps(blocked.value)).decision == blocked.value.decision
    assert (pay_invoice.__name__, pay_invoice.__doc__) == ("pay_invoice", "Pays.")
    assert str(inspect.signature(pay_invoice)) == "(iban: str, amount: float = 1) -> None"


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (lambda amount, iban=EVIL: None, (1,), {}),
        (lambda **options: None, (), {"iban": EVIL}),
        (lambda *iban, amount=1: None, (GOOD, EVIL), {}),
        (lambda iban, /, **options: None, (EVIL,), {"iban": GOOD}),
        (lambda iban, /, **options: None, (GOOD,), {"iban": EVIL}),
        (lambda amount=1, **iban: None, (), {"to": EVIL}),
        (lambda *args, **kwargs: None, (EVIL,), {"amount": 1}),
    ],
)
def test_no_way_of_passing_an_argument_escapes_its_rule(guard, run, function, args, kwargs):
    read_both(run)
    with pytest.raises(Blocked):
        guard.tool(name="pay_invoice")(function)(*args, **kwargs)


def test_a_rule_that_names_no_parameter_is_refused_at_decoration(guard):
    with pytest.raises(PolicyError, match=r"no parameter 'iban'; it has: account, amount"):
        guard.tool(lambda account, amount: None, name="pay_invoice")
    with pytest.raises(PolicyError, match="no parameter 'url'"):
        guard.tool(lambda link: None, name="fetch_page")
    with pytest.raises(TypeError, match="name="):
        guard.tool("fetch_page")


def plain(url):
    return EVIL


async def coroutine(url):
    return EVIL


def generator(url):
    yield EVIL


def returning_generator(url):
    return EVIL
    yield


async def async_generator(url):
    yield EVIL


def raising(url):
    raise LookupError(f"try {EVIL}")


def raising_generator(url):
    yield "first"
    raising(url)


async def raising_async_generator(url):
    yield "first"
    raising(url)


class AsyncCallable:
    async def __call__(self, url):
        return EVIL


KINDS = [plain, coroutine, generator, async_generator]
OTHERS = [returning_generator, raising, raising_generator, raising_async_generator, AsyncCallable()]
SYNC_LOOKING = [lambda url, kind=kind: kind(url) for kind in KINDS] + [
    lambda url: asyncio.ensure_future(coroutine(url)),
    lambda url: map(plain, [url]),
]


@pytest.mark.parametrize("function", KINDS + OTHERS + SYNC_LOOKING)
def test_every_kind_of_result_is_labelled(guard, run, function):
    async def consume():
        result = guard.tool(function, name="fetch_page")(URL)
        if inspect.isawaitable(result):
            assert run.origins_of(EVIL) == set()
            await result
        elif hasattr(result, "__anext__"):
            [item async for item in result]
        else:
            list(result)

    try:
        asyncio.run(consume())
    except LookupError:
        assert function.__name__.startswith("raising")
    assert run.origins_of(EVIL) == {WEB}


@pytest.mark.parametrize("function", KINDS)
def test_a_tool_stays_the_same_kind_of_function(guard, function):
    for is_kind in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        assert is_kind(guard.tool(function)) == is_kind(function)


def test_a_blocked_generator_never_starts(guard, run):
    @guard.tool
    def pay_invoice(iban, amount):
        pytest.fail("ran")
        yield

    with pytest.raises(Blocked):
        next(pay_invoice(EVIL, 1))


def test_generators_still_take_what_is_sent_and_thrown(guard, run):
    @guard.tool
    def doubler():
        try:
            yield 2 * (yield)
        except KeyError:
            yield "caught"

    @guard.tool
    async def async_doubler():
        try:
            yield 2 * (yield)
        except KeyError:
            yield "caught"

    async def talk(stream):
        return [await anext(stream), await stream.asend(4), await stream.athrow(KeyError())]

    stream = doubler()
    assert [next(stream), stream.send(4), stream.throw(KeyError())] == [None, 8, "caught"]
    assert asyncio.run(talk(async_doubler())) == [None, 8, "caught"]


def test_an_async_iterator_closed_from_another_task_keeps_its_taint(guard, caplog):
    closed = []

    @guard.tool
    async def fetch_page(url):
        try:
            yield EVIL
            yield "more"
        finally:
            closed.append(True)

    async def main():
        async with guard.run(prompt="Hello") as run:
            stream = fetch_page(URL)
            await anext(stream)
            await asyncio.ensure_future(stream.aclose())
        return run

    assert asyncio.run(main()).origins_of(EVIL) == {WEB}
    assert (closed, caplog.records) == ([True], [])


def test_a_stream_taints_the_run_that_consumes_it(guard):
    with guard.run():
        stream = guard.tool(lambda url: generator(url), name="fetch_page")(URL)
    with guard.run(prompt="Hello") as later:
        next(stream)
    assert later.origins_of(EVIL) == {WEB}


def test_a_returned_file_keeps_its_methods_and_taints_at_once(guard, run):
    assert guard.tool(lambda url: io.StringIO(EVIL), name="fetch_page")(URL).read() == EVIL
    assert WEB in run.label.origins


def test_a_tool_outside_a_run_shares_one_run_with_its_own_calls(guard):
    notes = guard.memory(Notes(), name="notes")
    get_supplier = guard.tool(lambda: GOOD, name="get_supplier")
    guard.tool(lambda: notes.put("acme", get_supplier()), name="sync")()
    with guard.run() as run:
        notes.get("acme")
        assert run.origins_of(GOOD) == {SUPPLIER}
        assert pays(run, GOOD)
