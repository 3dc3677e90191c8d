"""Where a run has seen each value.

Reading only queues a text. It is indexed once, when a value is next looked up, so a look-up costs the same
however much was read before, and a run that never asks pays nothing.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial

from taintguard.labels import UNSEEN, Provenance, unite
from taintguard.values.content import JsonText
from taintguard.values.disguises import RUN, squash, unveil
from taintguard.values.echo import is_echo
from taintguard.values.forms import inner_values, normal_form, number_form, read_form
from taintguard.values.kinds import kinded_values
from taintguard.values.phrases import Phrases
from taintguard.values.sightings import Sightings, granted
from taintguard.values.sources import Source
from taintguard.values.words import MAX_PHRASE_WORDS, Line, identifiers, is_ordinary, is_surely_one_word

_COMPOUND = re.compile(r"[/?&=#:@\\]")
_MAX_REMEMBERED = 4096
_MAX_SIMILAR = 200  # characters of a leaf for which a likeness is kept in memory


class ValueIndex:
    """Not thread-safe: its run holds the lock."""

    def __init__(self) -> None:
        self._queue: deque[Callable[[ValueIndex], None]] = deque()
        self._exact = Sightings()  # by normal form
        self._similar = Sightings()  # by letters and digits
        self._suspects: set[str] = set()  # the untrusted origins of all that is indexed
        self._phrases = Phrases()
        self._answered: dict[str, tuple[int, Provenance]] = {}  # so a common name is searched for once
        self._kinded: defaultdict[tuple[str, str], list[Provenance]] = defaultdict(list)  # by kind and form
        self._windows_kinded = 0

    def add(self, leaves: Sequence[str], source: Source) -> None:
        """Every value in `leaves` was seen in `source`."""
        self.later(partial(ValueIndex._index_leaves, leaves=leaves, source=source))

    def add_whole(self, leaves: Sequence[str], source: Source) -> None:
        """Each of `leaves` was seen in `source`. A value inside one is only suspected."""
        self.later(partial(ValueIndex._index_whole, leaves=leaves, source=source))
        if source.provenance.suspected:
            self.add(leaves, Source(source.provenance.as_suspicion(), source.echo))

    def later(self, step: "Callable[[ValueIndex], None]") -> None:
        self._queue.append(step)

    def add_value(self, text: str, provenance: Provenance) -> None:
        """This value was seen, and none inside it."""
        form = read_form(text)
        self._exact.add([form], Source(provenance))
        self._suspects |= provenance.suspected
        if provenance.suspected and len(form) <= _MAX_SIMILAR and number_form(form) is None:
            self._similar.add([squash(form)], Source(provenance.as_suspicion()))

    def phrases(self) -> Phrases:
        """With every line indexed."""
        self._phrases.index_all()
        self._catch_up()
        return self._phrases

    def add_phrases(self, line: str, source: Source) -> None:
        """The names and phrases in this line were seen, but not its identifiers."""
        self._phrases.add(Line(line), source)
        self._suspects |= source.provenance.suspected

    def trace(self, value: str) -> Provenance:
        """Where one leaf of an argument was seen."""
        return self.trace_form(value if value in self._exact else normal_form(value))

    def trace_written(self, text: str) -> Provenance:
        """Where a word or a leaf was seen as one value. As a phrase, it is found with its line."""
        if self._queue:
            self._catch_up()
        if text in self._exact and text.isascii():  # so it is in normal form
            return self._find(text, False)
        form = read_form(text)
        if len(form) > _MAX_SIMILAR and " " in form and form not in self._exact:
            return UNSEEN
        return self.trace_form(form, as_phrase=False)

    def trace_as(self, kind: str, value: str) -> Provenance:
        """Where a text introduced `value` as one of `kind`."""
        for parts, (provenance, echo) in self.phrases().since(self._windows_kinded):
            for its_kind, form, word in kinded_values(parts) if provenance.proven else ():
                if provenance not in self._kinded[its_kind, form][-1:] and not is_echo([word], echo):
                    self._kinded[its_kind, form].append(provenance)
        self._windows_kinded = len(self._phrases)
        return unite(self._kinded.get((kind, normal_form(value)), ()))

    def trace_form(self, form: str, *, as_phrase: bool = True) -> Provenance:
        self._catch_up()
        found = self._find(form, as_phrase)
        if not form.isascii() and (plain := normal_form(unveil(form))) != form:
            return found.plus(self._find(plain, as_phrase).as_suspicion())
        return found

    def _find(self, form: str, as_phrase: bool) -> Provenance:
        line = None if is_surely_one_word(form) else Line(form)
        if line and len(line.keys()) > MAX_PHRASE_WORDS:
            return self._exact.settle(form, line.words()) if form in self._exact else UNSEEN
        words = line.words() if line else [form]
        found = self._exact.settle(form, words or [form])
        is_identifier = words == [form] and not is_ordinary(form)
        if as_phrase and not is_identifier:
            found = found.plus(self._find_phrase(line or Line(form)))
        if self._suspects <= found.suspected:  # the rest can only add those
            return found
        runs = RUN.findall(form.lower()) if form.isascii() else None
        spelling = (squash(form) if runs is None else "".join(runs)) or form
        is_named = form[:1].isalpha()
        if spelling in self._similar and (is_named or number_form(form) is None):
            found = found.plus(self._similar.settle(spelling, words))
        # `ACCT EVIL 7731` on a page
        if is_identifier and is_named and (runs is None or self._phrases.may_hold(runs)):
            apart = RUN.findall(form)
            if 1 < len(apart) <= MAX_PHRASE_WORDS or form.isalpha():
                found = found.plus(self._find_phrase(Line(" ".join(apart))).as_suspicion())
        return found

    def _find_phrase(self, phrase: Line) -> Provenance:
        self._phrases.index_for(phrase)
        since, known = self._answered.get(phrase.text, (0, UNSEEN))
        if since < len(self._phrases):
            known = known.plus(granted(self._phrases.find(phrase, since=since), phrase.words()))
            if len(self._answered) >= _MAX_REMEMBERED:
                self._answered.clear()
            self._answered[phrase.text] = (len(self._phrases), known)
        return known

    def _catch_up(self) -> None:
        while self._queue:
            self._queue.popleft()(self)

    def _index_whole(self, leaves: Sequence[str], source: Source) -> None:
        self._exact.add({normal_form(leaf) for leaf in leaves if leaf}, source)

    def _index_leaves(self, leaves: Sequence[str], source: Source) -> None:
        suspicion = Source(source.provenance.as_suspicion(), source.echo)
        self._suspects |= source.provenance.suspected
        if not source.provenance.suspected:
            self._index_text(leaves, source, None)
            return
        lines = self._index_text(leaves, source, suspicion)
        self._index_text([plain for line in lines if (plain := unveil(line)) != line], suspicion, suspicion)

    def _index_text(self, leaves: Sequence[str], source: Source, suspicion: Source | None) -> list[str]:
        forms = {normal_form(leaf) for leaf in leaves if leaf}
        lines = dict.fromkeys(
            line for leaf in leaves if not isinstance(leaf, JsonText) for line in leaf.splitlines()
        )
        words: set[str] = set()
        for line in map(Line, filter(None, lines)):
            words.update(line.identifiers)
            if not _is_one_plain_value(line.text):
                self._phrases.add(line, source)
        similar: set[str] = set()
        for word in words:
            forms.add(form := read_form(word))
            for start, end in inner_values(word):
                forms.add(read_form(word[start:end]))
            if suspicion and number_form(form) is None:
                similar.add(squash(form))
                if len(pieces := _COMPOUND.split(form)) > 1:
                    similar.update([squash(piece) for piece in identifiers(pieces) if len(piece) > 5])
        self._exact.add(forms, source)
        if suspicion:
            self._similar.add(similar, suspicion)
        return list(lines)


def _is_one_plain_value(line: str) -> bool:
    """As most fields of JSON are. It holds no name or phrase, and no currency that makes it an amount."""
    return bool(is_surely_one_word(line)) and not line.isalpha() and not any(inner_values(line))
