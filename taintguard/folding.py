"""Keeping very many origins in bounds: a stored label names some, and folds the rest into a mark."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Set

from taintguard.labels import Provenance, folded

MAX_NAMED = 256  # origins of one kind

KeysOf = Callable[[str], Iterable[Hashable]]


class Origins:
    """Those of one run. A step costs the same however many there are. Its family holds the lock."""

    def __init__(self, origins: Iterable[str] = ()) -> None:
        self.all: set[str] = set()
        self.named: set[str] = set()  # the first of each kind, and those that have no name
        self.marks: set[str] = set()  # which stand for the rest
        self.rest: list[str] = []  # in the order in which they came
        self._counts: Counter[str] = Counter()
        self._indexes: dict[KeysOf, tuple[int, defaultdict[Hashable, list[str]]]] = {}
        self.add(origins)

    def add(self, new: Iterable[str]) -> None:
        for origin in new:
            self.all.add(origin)
            kind, _, name = origin.partition(":")
            self._counts[kind] += bool(name)
            if name and self._counts[kind] > MAX_NAMED:
                self.rest.append(origin)
                self.marks.add(folded(kind))
            else:
                self.named.add(origin)

    def among_the_rest(self, keys_of: KeysOf, keys: Iterable[Hashable]) -> set[str]:
        """Some of those that have one of `keys`, if any has. `keys_of` is asked once about each."""
        if not self.rest:
            return set()
        done, index = self._indexes.get(keys_of) or (0, defaultdict(list))
        for origin in self.rest[done:]:
            for key in keys_of(origin):
                if len(index[key]) < MAX_NAMED:
                    index[key].append(origin)
        self._indexes[keys_of] = len(self.rest), index
        return {origin for key in keys for origin in index.get(key, ())}


def fold(origins: Set[str]) -> frozenset[str]:
    kept = Origins(sorted(origins))
    return frozenset(kept.named | kept.marks)


def fold_provenance(provenance: Provenance) -> Provenance:
    """A mark proves nothing, so proof is dropped: first that of untrusted origins."""
    proven, suspected = provenance
    if len(proven) <= MAX_NAMED and len(suspected) <= MAX_NAMED:
        return provenance
    kept = Origins([*sorted(proven - suspected), *sorted(proven & suspected)]).named
    return Provenance(frozenset(kept), fold(suspected) | (suspected & kept))


def fold_via(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    tools: defaultdict[str, set[str]] = defaultdict(set)
    for origin, tool in pairs:
        tools[origin].add(tool)
    return sorted((origin, tool) for origin in tools for tool in fold(tools[origin]))
