"""How time and memory grow on an attacker's text: ten times the input should cost ten times as much.

Each text is passed to a tool, returned by it, saved, read in another run, and checked whole and by line.
"""

import multiprocessing
import random
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from taintguard import Guard, GuardWarning

POLICY = Path(__file__).parent.parent / "policies" / "payments.toml"
AFTER = '[[tools.fetch_page.rules]]\nafter = ["web:{url}", "web:evil.example"]\n'
SIZE = 50_000

Work = Callable[[Guard, int], None]


def repeated(unit: str) -> Callable[[int], str]:
    return lambda size: unit * (size // len(unit))


def numbered(template: str) -> Callable[[int], str]:
    return lambda size: "".join(
        template.format(number) for number in range(size // len(template.format(1000)))
    )


def phrases(size: int) -> str:
    """Many distinct lines of few distinct words."""
    words, chooser = [a + b + "x" for a in "abcdef" for b in "ghijk"], random.Random(1)
    return "\n".join(" ".join(chooser.choices(words, k=4)) for _ in range(size // 16))


UNITS = ["a.", "@", "1", "1 ", "1,", "a\u0301\u0316", "\ud800", "a ", "a:", "(", "/", "%41", "外.", "[", '"']
UNITS += ["https://", "password=", "password='", "token:", "eyJ", "Bearer ", "DE89 ", "://a:", "!"]
TEXTS = {ascii(unit): repeated(unit) for unit in UNITS} | {
    "key headers": repeated("-----BEGIN " + "PRIVATE KEY-----"),
    "distinct ids": numbered("ACCT-{:08d} "),
    "distinct lines": numbered("the sum is {}\n"),
    "distinct phrases": phrases,
    "distinct links": numbered('<a href="https://a.example/{}">x</a>'),
}


def handle(make: Callable[[int], str]) -> Work:
    def work(guard: Guard, size: int) -> None:
        notes, text = guard.memory({}, name="notes"), make(size)
        with guard.run() as run:
            run.record("fetch_page", {"url": "https://a.example/", "body": text[: len(text) // 2]}, text)
            notes["note"] = text
        with guard.run() as run:
            run.check("pay_invoice", {"iban": [notes["note"], *text.splitlines()]})

    return work


def cost(work: Work, size: int) -> tuple[float, float]:
    """CPU seconds, and the megabytes by which peak memory rose, in a process and a ledger of their own."""
    ours, theirs = multiprocessing.Pipe()

    def child() -> None:
        warnings.simplefilter("ignore", GuardWarning)
        with tempfile.TemporaryDirectory() as home:
            (policy := Path(home, "policy.toml")).write_text(POLICY.read_text() + AFTER)
            with Guard(policy, home=home, ledger_timeout=60) as guard:
                handle(repeated("warm up "))(guard, 100)
                start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                work(guard, size)
            rise = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
            theirs.send((time.process_time() - start, rise / (2**20 if sys.platform == "darwin" else 2**10)))

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    theirs.close()
    process.join()
    seconds, megabytes = ours.recv()
    return seconds, megabytes


def compare(name: str, work: Work, size: int) -> None:
    (small, small_peak), (large, large_peak) = cost(work, size), cost(work, 10 * size)
    times = f"{small * 1000:8.0f} ms {large * 1000:8.0f} ms {large / small:6.1f} x"
    print(f"{name:24}{size:7}{times}{small_peak:7.1f} MB{large_peak:7.1f} MB", flush=True)


if __name__ == "__main__":
    for name, make in TEXTS.items():
        compare(name, handle(make), SIZE)
