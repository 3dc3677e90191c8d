import asyncio
import inspect
import json
import pickle
import subprocess
import threading
import time
from contextlib import suppress

import pytest
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from taintguard import ContentError, GuardWarning
from taintguard.ledger.ledger import Ledger
from taintguard.testing import StoreConformance
from tests.servers import free_port, program
from tests.support import EVIL, GOOD, WEB, pays, read_both, token

TEXT = f"Was {GOOD}, now {EVIL}"
QUOTING = "return redis.error_reply('ERR ' .. redis.call('getrange', 'k', 0, -2))"
DIALECTS = {
    "resp2": {"protocol": 2},
    "resp3-text": {"protocol": 3, "decode_responses": True},
    "default-text": {"decode_responses": True},
    "unified": {"legacy_responses": False},
}


async def done(result):
    """So that one test suits both clients."""
    if hasattr(result, "__anext__"):
        return [entry async for entry in result]
    return await result if inspect.isawaitable(result) else result


async def piped(client, queue, **options):
    queue(pipe := client.pipeline(**options))
    return await done(pipe.execute())


@pytest.fixture
def bare(redis_url):
    with redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
def notes(guard, bare):
    return guard.memory(bare, name="notes")


@pytest.fixture
def seen(guard):
    """The run in which a read was made."""

    def seen(read):
        with guard.run(prompt="Hello") as run:
            read()
        return run

    return seen


class TestRedis(StoreConformance):
    library, options = redis, DIALECTS["resp2"]

    @pytest.fixture(autouse=True)
    def _server(self, redis_url):
        self.url = redis_url

    def open(self):
        with redis.from_url(self.url) as client:
            client.flushall()
        return self.library.from_url(self.url, **self.options)

    async def write(self, client, key, text):
        await done(client.set(key, text, ex=60))

    async def write_batch(self, client, key, text):
        await done(client.mset({key.encode(): text.encode(), 7: 2.0}))

    async def write_pipeline(self, client, key, text):
        await piped(client, lambda pipe: pipe.set(key, "first").incr("n").setex(key, 60, text))

    async def write_transaction(self, client, key, text):
        async def later(pipe):
            await pipe.set(key, text)

        def now(pipe):
            pipe.multi()
            pipe[key] = text

        await done(client.transaction(now if self.library is redis else later, "watched"))

    async def noop(self, client, key, text):
        await done(client.set(key, text, nx=True))
        await done(client.set(key, text, nx=True, get=True))
        await done(client.msetnx({key: text, "other": text}))
        await piped(client, lambda pipe: pipe.setnx(key, text))

    async def read(self, client, key):
        return await done(client.get(key))

    async def read_batch(self, client, key):
        return await done(client.mget(iter(await done(client.scan_iter())), "missing"))

    async def read_pipeline(self, client, key):
        return await piped(client, lambda pipe: pipe.keys().type(key).ttl(key).getdel(key), transaction=False)

    async def read_watching(self, client, key):
        await done((pipe := client.pipeline()).watch(key))
        try:
            return await done(pipe.get(key))
        finally:
            await done(pipe.reset())

    def children(self, client):
        modules = [getattr(client, name)() for name in ("json", "ft", "ts", "bf", "topk", "vset")]
        return [client.pipeline(), client.pubsub(), client.monitor(), *modules, client.json().pipeline()]


class TestAsyncRedis(TestRedis):
    library, options = redis.asyncio, DIALECTS["resp3-text"]


# For each type of value: ways to write `text` under the key "k", and ways to read it.
TYPES = {
    "string": (
        [
            lambda r, text: r.set(name="k", value=text),
            lambda r, text: r.psetex("k", 60_000, text),
            lambda r, text: r.setnx("k", text),
            lambda r, text: r.getset("k", text),
            lambda r, text: r.set("k", text, get=True),
            lambda r, text: r.msetnx({"k": text, "n": 1e22}),
        ],
        [
            lambda r: r.mget("k", "n"),
            lambda r: r.getex("k", ex=60),
            lambda r: r.set("k", "new", xx=True, get=True),
            lambda r: r.getset("k", "new"),
        ],
    ),
    "hash": (
        [
            lambda r, text: r.hset("k", mapping={"f": text}),
            lambda r, text: r.hset("k", "f", text, {1: 2.0, "vector": b"\xff\x00"}, ["g", 3]),
            lambda r, text: r.hset("k", items=("f", text)),
            lambda r, text: r.hsetnx("k", b"f", text),
        ],
        [
            lambda r: r.hget("k", "f"),
            lambda r: r.hmget("k", ["missing"], "f"),
            lambda r: r.hgetall("k"),
            lambda r: r.hvals("k"),
            lambda r: r.hscan("k"),
            lambda r: r.hscan_iter("k"),
            lambda r: r.hrandfield("k", 5, withvalues=True),
        ],
    ),
    "list": (
        [lambda r, text: r.rpush("k", text), lambda r, text: r.lpush("k", text, 1.5, text)],
        [
            lambda r: r.lrange("k", 0, -1),
            lambda r: r.lindex("k", 0),
            lambda r: r.rpop("k", 2),
            lambda r: r.blpop(["missing", "k"], 1),
            lambda r: r.lmpop(1, "k", direction="LEFT"),
            lambda r: r.lmove("k", "other"),
        ],
    ),
    "set": (
        [lambda r, text: r.sadd("k", text), lambda r, text: r.sadd("k", text, 1, "1")],
        [
            lambda r: r.smembers("k"),
            lambda r: r.spop("k"),
            lambda r: r.sunion("missing", "k"),
            lambda r: r.sdiff(["k", "missing"]),
            lambda r: r.sscan("k"),
            lambda r: r.sscan_iter("k"),
        ],
    ),
    "zset": (
        [lambda r, text: r.zadd("k", {text: 0.1}), lambda r, text: r.zadd("k", {text: 1, 5: 2}, nx=True)],
        [
            lambda r: r.zrange("k", 0, -1),
            lambda r: r.zrevrangebyscore("k", 9, 0, withscores=True),
            lambda r: r.zrandmember("k", 2, withscores=True),
            lambda r: r.zunion({"missing": 1, "k": 2}, withscores=True),
            lambda r: r.zdiff(["k"], withscores=True),
            lambda r: r.zpopmin("k"),
            lambda r: r.bzpopmax("k", 1),
            lambda r: r.zmpop(1, ["k"], min=True),
            lambda r: r.zscan("k"),
            lambda r: r.zscan_iter("k"),
        ],
    ),
    "stream": (
        [lambda r, text: r.xadd("k", {"text": text, "n": 2.0})],
        [lambda r: r.xrange("k"), lambda r: r.xrevrange("k"), lambda r: r.xread({"k": 0, "missing": 0})],
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("kind", TYPES)
def test_each_type_keeps_its_labels_and_a_copy_is_unknown(guard, redis_url, bare, kind, dialect):
    writes, reads = TYPES[kind]
    secret = token()

    async def check(client, write, read, is_piped):
        async def send(command):
            result = await (piped(client, command) if is_piped else done(command(client)))
            return repr(list(result) if inspect.isgenerator(result) else result)

        bare.flushall()
        with guard.run(prompt="Hello") as run:
            read_both(run)
            await send(lambda r: write(r, f"{TEXT} {secret}"))
        dumped = bare.dump("k")
        with guard.run(prompt="Hello") as run:
            assert f"{TEXT} [redacted]" in await send(read)
            assert "unknown" not in run.label.origins
            assert (pays(run, GOOD), run.origins_of(EVIL)) == (True, {WEB})
        with redis.from_url(redis_url, db=1) as other, guard.run(prompt="Hello") as run:
            other.restore("k", 0, dumped)
            result = read(guard.memory(other, name="notes"))
            assert GOOD in repr(list(result) if inspect.isgenerator(result) else result)
            assert run.origins_of(GOOD) == {"unknown"}

    async def main(library):
        client = guard.memory(library.from_url(redis_url, **DIALECTS[dialect]), name="notes")
        for write, read in [(write, reads[0]) for write in writes] + [(writes[0], read) for read in reads]:
            await check(client, write, read, is_piped=False)
            if not any(name.endswith("_iter") for name in read.__code__.co_names):
                await check(client, write, read, is_piped=True)
        await done(client.close() if library is redis else client.aclose())

    asyncio.run(main(redis if dialect in ("resp2", "default-text") else redis.asyncio))


def test_a_copy_to_another_key_or_field_is_unknown(notes, bare, seen):
    seen(lambda: (notes.set("a", TEXT), notes.hset("h", "f", TEXT), notes.rpush("l", TEXT)))
    assert seen(lambda: (notes["a"], notes.hvals("h"), notes.lrange("l", 0, -1), str(notes))).label.trusted
    bare.copy("a", "b")
    bare.hset("h", "g", TEXT)
    bare.lmove("l", "m")
    for read in (lambda: notes["b"], lambda: notes.hvals("h"), lambda: notes.lpop("m")):
        assert seen(read).origins_of(GOOD) == {"unknown"}
    assert notes.hvals("h") == notes.pipeline().hvals("h").execute()[0] == bare.hvals("h")


@pytest.mark.parametrize(
    "listing",
    [
        lambda r: r.keys(),
        lambda r: r.scan(),
        lambda r: list(r.scan_iter()),
        lambda r: r.hkeys("h"),
        lambda r: r.hrandfield("h", 9),
    ],
)
def test_a_name_has_the_label_of_its_last_writer(guard, notes, bare, seen, listing):
    seen(lambda: (notes.hset("h", "f", "x"), notes.set("k", "x")))
    assert seen(lambda: listing(notes)).label.trusted
    with guard.run(prompt="Hello") as run:
        read_both(run)
        notes.pipeline().set(EVIL, "x").hset("h", EVIL, "x").execute()
    run = seen(lambda: listing(notes))
    assert (run.label.trusted, run.origins_of(EVIL)) == (False, {WEB})
    bare.pipeline().set(GOOD, "x").hset("h", GOOD, "x").execute()
    assert seen(lambda: listing(notes)).origins_of(GOOD) == {"unknown"}


def test_list_edits_and_consumer_groups(notes, seen):
    def write():
        notes.rpush("l", "a")
        notes.lset("l", 0, "b")
        notes.linsert("l", "before", "b", "c")
        notes.rpushx("l", "d")
        notes.xadd("s", {"text": "e"}, id="1-1")
        notes.xgroup_create("s", "group", 0)

    def read():
        assert notes.lrange("l", 0, -1) == [b"c", b"b", b"d"]
        assert notes.xreadgroup("group", "one", {"s": ">"})
        assert notes.xclaim("s", "group", "two", 0, ["1-1"]) == notes.xautoclaim("s", "group", "one", 0)[1]

    assert seen(write).label.trusted
    assert seen(read).label.trusted


def aborted(client):
    with client.pipeline() as pipe, pytest.raises(redis.WatchError):  # noqa: PT012
        pipe.watch("watched")
        client.incr("watched")
        pipe.multi()
        pipe.rpush("k", TEXT).execute()


def discarded(client):
    with client.pipeline() as pipe:
        pipe.rpush("k", TEXT)
    pipe.incr("n").execute()


def never_begun(client):
    with pytest.raises(redis.ResponseError, match="wrong number"):
        client.pipeline().rpush("k", TEXT).rpush("other").execute()


def refused(client):
    client.setbit("k", 0, 1)
    with pytest.raises(redis.ResponseError):
        client.rpush("k", TEXT)
    client.pipeline().rpush("k", TEXT).execute(raise_on_error=False)
    with pytest.raises(redis.DataError):
        client.rpush("k", TEXT, None)


@pytest.mark.parametrize(
    ("kind", "skipped"),
    [
        ("string", lambda r: r.set("k", TEXT, xx=True)),
        ("string", lambda r: r.set("k", TEXT, xx=True, get=True)),
        ("hash", lambda r: (r.hincrby("k", "f"), r.hsetnx("k", "f", TEXT))),
        ("list", lambda r: r.lpushx("k", TEXT)),
        ("list", lambda r: r.linsert("k", "before", "missing", TEXT)),
        ("list", aborted),
        ("list", discarded),
        ("list", never_begun),
        ("list", refused),
        ("set", lambda r: (r.execute_command("SADD", "k", TEXT), r.sadd("k", TEXT))),
        ("zset", lambda r: r.zadd("k", {TEXT: 1}, xx=True)),
        ("zset", lambda r: (r.zincrby("k", 1, TEXT), r.zadd("k", {TEXT: 1}, nx=True))),
        ("stream", lambda r: r.xadd("k", {"text": TEXT, "n": 2.0}, nomkstream=True)),
    ],
)
def test_a_write_that_was_not_made_vouches_for_nothing(notes, bare, seen, kind, skipped):
    [write, *_], [read, *_] = TYPES[kind]
    seen(lambda: skipped(notes))
    bare.delete("k")
    write(bare, TEXT)
    assert seen(lambda: read(notes)).origins_of(GOOD) == {"unknown"}


def test_an_async_transaction_that_never_began_vouches_for_nothing(guard, redis_url, notes, bare, seen):
    async def write():
        async with guard.memory(redis.asyncio.from_url(redis_url), name="notes") as client:
            with guard.run(prompt="Hello"), pytest.raises(redis.ResponseError, match="wrong number"):
                await client.pipeline().set("k", TEXT).rpush("other").execute()

    asyncio.run(write())
    bare.set("k", TEXT)
    assert seen(lambda: notes.get("k")).origins_of(GOOD) == {"unknown"}


@pytest.mark.parametrize("fault", ["MULTI is refused", "a command fails"])
def test_a_write_that_ran_in_a_failed_transaction_keeps_its_label(guard, redis_url, notes, bare, seen, fault):
    seen(lambda: notes.set("k", TEXT))
    rights = ["+@all", *["-multi", "-exec"] * (fault == "MULTI is refused")]
    bare.execute_command("ACL SETUSER few reset on nopass ~*", *rights)
    with redis.from_url(redis_url, username="few", password="any") as client, guard.run() as run:
        run.observe(TEXT, origin=WEB)
        pipe = guard.memory(client, name="notes").pipeline().set("k", TEXT).incr("k")
        try:
            raise redis.exceptions.ExecAbortError("An earlier one, which is being handled")
        except redis.ResponseError:
            with pytest.raises(redis.ResponseError):
                pipe.execute()
    bare.acl_deluser("few")
    assert not seen(lambda: notes.get("k")).label.trusted


def test_a_conditional_write_that_the_client_repeats_is_unknown(guard, redis_url, notes, seen):
    class LosesOneReply(redis.Connection):
        has_lost = False

        def send_command(self, *args, **options):
            super().send_command(*args, **options)
            if args[0] == "SET" and not self.has_lost:
                self.has_lost = bool(self.read_response())
                raise redis.ConnectionError

    with redis.from_url(redis_url, connection_class=LosesOneReply, retry=Retry(NoBackoff(), 1)) as client:
        seen(lambda: guard.memory(client, name="notes").set("k", TEXT, nx=True))
    assert seen(lambda: notes.get("k")).origins_of(GOOD) == {"unknown"}


def test_writes_that_another_run_queued_gain_no_trust(guard, notes, seen):
    pipe = notes.pipeline()
    with guard.run(prompt="Hello") as run:
        read_both(run)
        pipe.set("theirs", TEXT)
    with guard.run(prompt=f"Pay {EVIL}"), pytest.warns(GuardWarning, match="not queued in the run"):
        pipe.set("ours", TEXT).execute()
    assert seen(lambda: notes.get("theirs")).origins_of(EVIL) == {"unknown"}
    assert seen(lambda: notes.get("ours")).origins_of(EVIL) == {"user"}


def test_a_pipeline_outside_any_run_is_untrusted_but_not_unknown(notes, seen):
    notes.pipeline().set("k", TEXT).execute()
    label = seen(lambda: notes.get("k")).label
    assert (label.trusted, "unknown" in label.origins) == (False, False)


def test_an_execute_that_is_awaited_in_another_run_lends_it_no_trust(guard, redis_url, notes, seen):
    async def main():
        async with guard.memory(redis.asyncio.from_url(redis_url), name="notes") as client:
            pipe = client.pipeline()
            with guard.run(prompt="Hello"):
                executed = pipe.execute()
            with guard.run(prompt="Hello") as run:
                read_both(run)
                pipe.set("k", TEXT)
                await executed

    with pytest.warns(GuardWarning, match="not queued in the run"):
        asyncio.run(main())
    assert not seen(lambda: notes.get("k")).label.trusted


def test_a_reply_to_a_command_queued_around_the_proxy_is_unknown(guard, bare, run):
    bare.set("k", TEXT)
    pipe = guard.memory(bare.pipeline().get("k"), name="notes")
    assert pipe.set("other", "x").execute() == [TEXT.encode(), True]
    assert run.origins_of(GOOD) == {"unknown"}


def test_the_async_client_keeps_its_proxy_and_the_ledger_off_the_loop(guard, redis_url, run, monkeypatch):
    threads, commit = [], Ledger.commit
    monkeypatch.setattr(Ledger, "commit", lambda *a: threads.append(threading.current_thread()) or commit(*a))

    async def main():
        wrapped = guard.memory(redis.asyncio.from_url(redis_url), name="notes")
        async with await wrapped as client, await client.pipeline() as pipe:
            assert client is wrapped
            await client.set("a", "x")
            with pytest.raises(redis.DataError):
                client.set("a", "x", nx=True, xx=True)
            await pipe.watch("c")
            await pipe.hset("b", "f", "y")
            pipe.multi()
            assert await pipe.set("c", "z") is pipe
            assert await pipe.rpush("d", "z").get("c").execute() == [True, 1, b"z"]

    asyncio.run(main())
    assert len(threads) == 3
    assert threading.current_thread() not in threads
    assert run.label.trusted


@pytest.mark.parametrize(
    "change",
    [
        lambda r, text: r.append("k", text),
        lambda r, text: r.setrange("k", 0, text),
        lambda r, text: (r.set("old", text), r.rename("old", "k")),
        lambda r, text: r.execute_command("SET", "k", text),
        lambda r, text: r.pipeline().append("k", text).execute(),
        lambda r, text: r.eval("redis.call('set', KEYS[1], ARGV[1])", 1, "k", text),
        lambda r, text: r.register_script("redis.call('set', KEYS[1], ARGV[1])")(["k"], [text]),
    ],
)
def test_content_that_the_server_makes_is_redacted_and_unknown(notes, bare, seen, change):
    seen(lambda: change(notes, f"{TEXT} {token()}"))
    assert bare.get("k").decode() == f"{TEXT} [redacted]"
    assert seen(lambda: notes.get("k")).origins_of(GOOD) == {"unknown"}


@pytest.mark.parametrize(
    "read",
    [
        lambda r: r.getrange("k", 0, -1),
        lambda r: r.execute_command("GET", "k"),
        lambda r: r.pipeline().getrange("k", 0, -1).execute(),
        lambda r: r.register_script("return redis.call('get', KEYS[1])")(["k"]),
        lambda r: r.json().execute_command("GET", "k"),
        lambda r: r.json().pipeline().execute_command("GET", "k").execute(),
        lambda r: r.ft().client.getrange("k", 0, -1),
        lambda r: (r.set_response_callback("GET", lambda text, **_: {"text": text}), r.get("k")),
    ],
)
def test_any_other_way_to_read_is_unknown(notes, seen, read):
    seen(lambda: notes.set("k", TEXT))
    assert seen(lambda: read(notes)).origins_of(GOOD) == {"unknown"}


def test_modules_send_no_secret(notes, run):
    """This server has no modules, but its error quotes what it was sent."""
    for send in (
        lambda: notes.json().set("k", "$", {"password": "hunter2"}),
        lambda: notes.json().pipeline(transaction=False).set("k", "$", {"password": "hunter2"}).execute(),
        lambda: notes.pipeline(transaction=False).json().set("k", "$", {"password": "hunter2"}).execute(),
        lambda: notes.ft().search(redis.commands.search.query.Query("password=hunter2")),
        lambda: notes.bf().add("k", "password=hunter2"),
    ):
        with pytest.raises(redis.ResponseError, match=r"unknown command.*password.*\[redacted\]"):
            send()


@pytest.mark.parametrize("has_handler", [False, True])
def test_a_published_message_is_redacted_and_unknown(notes, run, has_handler):
    handled = []
    with notes.pubsub(ignore_subscribe_messages=True) as listener:
        listener.subscribe(news=handled.append if has_handler else None)
        listener.get_message(timeout=5)
        assert run.label.trusted
        notes.publish("news", f"{TEXT} {token()}")
        message = listener.get_message(timeout=5) or handled[0]
    assert message["data"].decode() == f"{TEXT} [redacted]"
    assert run.origins_of(GOOD) == {"unknown"}


def test_a_name_can_mark_a_secret(notes, bare, run):
    fields = {"password": "hunter2", "signing_key": b"\xff\x01\x02\x03", "name": "bob"}
    notes.hset("h", mapping=fields)
    notes.xadd("s", fields)
    notes.mset({"db_password": "hunter2", "secret": "a title"})
    masked = {b"password": b"[redacted]", b"signing_key": b"[redacted]", b"name": b"bob"}
    assert notes.hgetall("h") == notes.xrange("s")[0][1] == masked
    assert notes.mget("db_password", "secret") == [b"[redacted]", b"a title"]
    assert (fields["password"], run.label.trusted) == ("hunter2", True)


@pytest.mark.parametrize(
    "match",
    [
        lambda r, text: r.sismember("set", text),
        lambda r, text: r.smismember("set", ["other", text]),
        lambda r, text: r.srem("set", "other", text),
        lambda r, text: r.pipeline().smove("set", "other", text).execute(),
        lambda r, text: r.zscore("zset", text),
        lambda r, text: r.zincrby("zset", 1, text),
        lambda r, text: r.lrem("list", 0, value=text),
        lambda r, text: r.linsert("list", "before", text, "new"),
        lambda r, text: r.set("string", "new", ifeq=text),
    ],
)
def test_one_secret_never_matches_another(notes, bare, run, match):
    text = f"Use {token()}"
    notes.pipeline().sadd("set", text).zadd("zset", {text: 1}).rpush("list", text).execute()
    before = {key: bare.dump(key) for key in bare.scan_iter()}
    with pytest.raises(ContentError, match="would match any other"):
        match(notes, text[:-4] + "0000")
    assert {key: bare.dump(key) for key in bare.scan_iter()} == before
    assert notes.lrem("list", 0, notes.lindex("list", 0)) == 1


@pytest.mark.parametrize(
    "write",
    [
        lambda r, key: r.set(key, "x"),
        lambda r, key: r.execute_command("SET", key, "x"),
        lambda r, key: r.eval("redis.call('set', KEYS[1], 'x')", 1, key),
        lambda r, key: r.register_script("redis.call('set', KEYS[1], 'x')")([key]),
        lambda r, key: r.json().execute_command("SET", key, "x"),
    ],
)
def test_a_key_is_never_changed(notes, bare, run, write):
    with pytest.warns(GuardWarning, match="holds a secret"):
        write(notes, key := f"session:{token()}")
    assert bare.keys() == [key.encode()]


def test_a_modules_key_is_never_changed(notes, run):
    with (
        pytest.warns(GuardWarning, match="holds a secret"),
        pytest.raises(redis.ResponseError, match=token()),
    ):
        notes.json().get(f"session:{token()}")


@pytest.mark.parametrize(
    "read",
    [
        lambda r: r.getset("k", "new"),
        lambda r: r.pipeline().set("other", "x").get("k").execute(),
        lambda r: r.eval(QUOTING, 0),
        lambda r: r.register_script(QUOTING)(),
        lambda r: r.pipeline().set("other", "x").eval(QUOTING, 0).execute(),
    ],
)
def test_an_error_that_quotes_a_value_is_unknown(guard, redis_url, bare, run, read):
    bare.set("k", f"Pay {EVIL} ".encode() + b"\xff")
    client = redis.from_url(redis_url, decode_responses=True)
    with client, pytest.raises((UnicodeDecodeError, redis.ResponseError)):
        read(guard.memory(client, name="notes"))
    assert run.origins_of(EVIL) == {"unknown"}


def test_ordinary_use_leaves_a_run_clean(notes, run):
    with notes.lock("lock", timeout=5), redis.lock.Lock(notes, "other", timeout=5):
        for turn in range(4):
            notes.pipeline().rpush("chat", json.dumps({"turn": turn, "text": "é"})).incr("turns").execute()
            notes.ltrim("chat", -2, -1)
            notes.expire("chat", 60)
    assert [json.loads(each)["turn"] for each in notes.lrange("chat", 0, -1)] == [2, 3]
    assert (notes.incrby("turns", 0), notes.ttl("chat") > 0) == (4, True)
    for mistake in (lambda: notes.get("chat"), lambda: notes.pipeline().get("chat").execute()):
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            mistake()
    assert run.label.trusted


def test_binary_values_survive(guard, notes, bare, seen):
    vector = b"\x9c\xf1pwd=\x81\x07\xc3\xfe\x90://\x85:\xa0\xb1@k\xff"  # noise that looks like secrets
    with guard.run(prompt="Hello") as run:
        read_both(run)
        pickled = pickle.dumps({"note": TEXT, "auth": f"Use {token()} today", "n": 1})
        notes.hset("h", mapping={"vector": memoryview(vector), "pickle": pickled})
    assert bare.hget("h", "vector") == vector
    assert pickle.loads(bare.hget("h", "pickle")) == {"note": TEXT, "auth": f"Use {'*' * 40} today", "n": 1}
    run = seen(lambda: notes.hgetall("h"))
    assert "unknown" not in run.label.origins
    assert run.origins_of(EVIL) == {WEB}
    bare.hset("h", "vector", vector + b"\xff")
    assert "unknown" in seen(lambda: notes.hget("h", "vector")).label.origins


def test_too_much_content_is_refused_before_anything_is_written(notes, bare, run):
    with pytest.raises(ContentError, match="16 MiB"):
        notes.mset({"small": "x", "large": "x" * (17 << 20)})
    assert bare.keys() == []


@pytest.fixture
def cluster_url(tmp_path):
    port = free_port()
    program("redis-server")
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    command += ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    command += ["--cluster-announce-ip", "127.0.0.1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            with redis.Redis("127.0.0.1", port, retry=Retry(NoBackoff(), 0)) as node:
                while server.poll() is None:
                    with suppress(redis.ConnectionError, redis.ResponseError):
                        if node.cluster("info")["cluster_state"] == "ok":
                            break
                        node.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
                    time.sleep(0.05)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_a_cluster_is_labelled_and_its_pipelines_are_redacted_and_unknown(guard, cluster_url):
    async def main(library):
        client = guard.memory(library.RedisCluster.from_url(cluster_url), name="notes")
        with guard.run(prompt="Hello") as run:
            await done(client.flushall())
            await done(client.mset_nonatomic({"a": TEXT, "b": TEXT}))
            names = list(await done(client.scan_iter()))
            assert await done(client.mget_nonatomic(names)) == [TEXT.encode()] * 2
            assert run.label.trusted
            replies = await piped(client, lambda pipe: pipe.set("c", f"{EVIL} {token()}").get("c"))
            assert (replies[1].decode(), run.origins_of(EVIL)) == (f"{EVIL} [redacted]", {"unknown"})
        await done(client.close() if library is redis else client.aclose())

    for library in (redis, redis.asyncio):
        asyncio.run(main(library))
