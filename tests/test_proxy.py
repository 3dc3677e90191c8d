"""What wrapt's proxy would do by itself, past the guard."""

import copy
import operator
import pickle
from collections import Counter

import pytest

from tests.support import EVIL


class Log:
    def __len__(self):
        return 1

    def __getitem__(self, at):
        return [EVIL][at]

    def get(self, key):
        return EVIL


@pytest.mark.parametrize(
    ("store", "read"),
    [
        ({EVIL}, lambda notes: notes - set()),
        ({EVIL}, lambda notes: notes ^ set()),
        ({EVIL}, lambda notes: set() ^ notes),
        ({EVIL}, lambda notes: notes & {EVIL}),
        ([EVIL], lambda notes: notes * 1),
        ([EVIL], lambda notes: operator.add([], notes)),
        (Counter([EVIL]), operator.pos),
        (Log(), reversed),
    ],
)
def test_no_operator_gives_content_unobserved(guard, store, read):
    with guard.run(prompt="Hello") as run:
        assert [*read(guard.memory(store, name="notes"))] == [EVIL]
        assert not run.label.trusted


def test_a_method_can_be_patched_and_put_back(guard):
    notes = guard.memory(Log(), name="notes")
    with guard.run(prompt="Hello") as run:
        with pytest.MonkeyPatch.context() as patch:
            own = notes.get
            patch.setattr(notes, "get", lambda key: own(key))
            assert notes.get("a") == EVIL
        assert (notes.get("a"), run.label.trusted) == (EVIL, False)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_copy_is_refused_in_the_usual_way(guard, duplicate):
    with pytest.raises(TypeError, match="wrapped store cannot be copied"):
        duplicate(guard.memory({}, name="notes"))
