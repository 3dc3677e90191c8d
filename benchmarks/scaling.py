"""How time grows on text that an attacker chose: ten times the input should cost about ten times as much.

Each text is passed to a tool, returned by it, saved, read in another run, and checked whole and by line.
"""

import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from taintguard import Guard

POLICY = Path(__file__).parent.parent / "policies" / "payments.toml"
SIZE = 50_000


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


def seconds(guard: Guard, text: str) -> float:
    notes = guard.memory({}, name="notes")
    start = time.perf_counter()
    with guard.run() as run:
        run.record("fetch_page", {"url": "https://a.example/", "body": text[: len(text) // 2]}, text)
        notes["note"] = text
    with guard.run() as run:
        run.check("pay_invoice", {"iban": [notes["note"], *text.splitlines()]})
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as home, Guard(POLICY, home=home) as guard:
        seconds(guard, "warm up")
        for name, make in TEXTS.items():
            small = min(seconds(guard, make(SIZE)) for _ in range(3))
            large = seconds(guard, make(10 * SIZE))
            print(
                f"{name:22}{small * 1000:8.0f} ms {large * 1000:8.0f} ms {large / small:6.1f} x", flush=True
            )


if __name__ == "__main__":
    main()
