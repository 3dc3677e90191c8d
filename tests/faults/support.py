"""What the tests of faults share."""

import multiprocessing
import traceback
import warnings
from contextlib import contextmanager

import pytest

from taintguard import GuardWarning
from tests.support import GOOD, SUPPLIER, pays

FORK = multiprocessing.get_context("fork")
forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def write(guard, store, key, origin=SUPPLIER, text=None):
    """By a run that read the text from `origin`. Returns its id."""
    text = text or f"{key} pays to {GOOD}"
    with guard.run() as run:
        run.observe(text, origin=origin)
        guard.memory(store, name="notes").put(key, text)
    return run.id


def standing(guard, store, key):
    """How a new run finds the note. It must be able to pay to the account in it only if it is trusted."""
    with guard.run() as run:
        assert GOOD in guard.memory(store, name="notes").get(key)
        assert pays(run, GOOD) == run.label.trusted
    marks = [mark for mark in ("unknown", "revoked") if mark in run.label.origins]
    return "trusted" if run.label.trusted else marks[0] if marks else "untrusted"


@contextmanager
def warned():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", GuardWarning)
        yield caught


def in_child(work):
    """What `work` returns in a fork, which may take on limits that cannot be lifted."""
    ours, theirs = FORK.Pipe(duplex=False)

    def main():
        try:
            theirs.send((work(), None))
        except BaseException:
            theirs.send((None, traceback.format_exc()))

    child = FORK.Process(target=main, daemon=True)
    child.start()
    theirs.close()
    with ours:
        result, failure = ours.recv()
    child.join()
    assert failure is None, failure
    return result
