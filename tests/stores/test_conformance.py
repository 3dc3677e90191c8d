"""The published suite passes a sound profile, and fails each kind of unsound one."""

from contextlib import nullcontext

import pytest

from taintguard import GuardWarning, Profile, Read, Write
from taintguard.testing import StoreConformance


class Diary:
    def __init__(self):
        self.pages = {}

    def remember(self, topic, body):
        self.pages[topic] = body

    def recall(self, topic):
        return self.pages[topic]

    def count(self):
        return len(self.pages)


class TestDiary(StoreConformance):
    kind = Diary
    profile = Profile({"remember": Write(content="body", key="topic"), "recall": Read(key="topic")})
    other_methods = ("count",)

    def open(self):
        return nullcontext(self.kind())

    def write(self, store, key, text):
        store.remember(key, text)

    def read(self, store, key):
        return store.recall(key)


class Stamping(Diary):
    def recall(self, topic):
        return f"{self.pages[topic]} (saved today)"


class Upgraded(Diary):
    def export(self):
        return self.pages


class WriteOnce(Diary):
    def remember(self, topic, body):
        self.pages.setdefault(topic, body)


@pytest.mark.filterwarnings("ignore::taintguard.GuardWarning")
@pytest.mark.parametrize(
    ("flaw", "test", "problem"),
    [
        ({"kind": Stamping}, "an_honest_round_trip_keeps_every_label", "read as unknown"),
        ({"kind": Stamping}, "a_trusted_item_stays_trusted", "read as untrusted"),
        ({"kind": Upgraded}, "no_method_escapes", r"Upgraded: \['export'\]"),
        ({"children": lambda self, store: [Diary()]}, "no_method_escapes", "handed out unwrapped"),
        (
            {"kind": WriteOnce, "noop": TestDiary.write},
            "a_write_that_wrote_nothing_changes_no_label",
            "changed",
        ),
        (
            {"write": lambda self, store, key, text: store.__wrapped__.remember(key, text)},
            "no_secret_reaches_the_store_or_its_embedder",
            "a secret got through",
        ),
        ({"profile": None}, "no_secret_reaches_the_store_or_its_embedder", "goes to the store unredacted"),
        (
            {"search": lambda self, store, text: None, "exposed": lambda self, store: []},
            "no_secret_reaches_the_store_or_its_embedder",
            "does not show what search",
        ),
        (
            {"read": lambda self, store, key: getattr(store, "__wrapped__", store).pages},
            "an_edit_behind_the_wrapper_reads_as_unknown",
            "did not read as unknown",
        ),
    ],
)
def test_each_check_can_fail(flaw, test, problem):
    with pytest.raises((AssertionError, GuardWarning), match=problem):
        getattr(type("Flawed", (TestDiary,), flaw)(), f"test_{test}")()


def test_a_check_that_has_nothing_to_try_is_not_counted_as_passed():
    assert TestDiary.test_a_write_that_wrote_nothing_changes_no_label is None
