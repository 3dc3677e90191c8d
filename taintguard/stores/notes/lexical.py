"""Search by words. The work is bounded by what is returned, not by how many notes match."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable

from taintguard.stores.notes.note import Match
from taintguard.stores.notes.rows import Rows, digest_of
from taintguard.stores.notes.words import Synonyms, terms_of

_SAMPLE = 200  # of the newest notes that match, for each question put to the index
_SYNONYM_WORTH = 0.7


class Query:
    def __init__(self, rows: Rows, text: str, synonyms: Synonyms) -> None:
        self._rows, self._text = rows, text
        self._spellings = {term: synonyms.get(term, {term}) for term in terms_of(rows.database, text)}

    def with_every_term(self, limit: int) -> dict[int, float]:
        """Distances by place, for the newest that match."""
        if not self._spellings:
            return {}
        places = self._matching(self._spellings, most := max(limit, _SAMPLE))
        if len(places) == most and any(len(group) > 1 for group in self._spellings.values()):
            places += self._matching(self._spellings, most, synonyms=False)
        return self._scored(places, dict.fromkeys(self._spellings, 1.0))

    def _matching(self, terms: Iterable[str], limit: int, *, synonyms: bool = True) -> list[int]:
        spellings = (self._spellings[term] if synonyms else {term} for term in terms)
        # A term holds only letters, digits and marks, so nothing in it can end its quotes.
        groups = (" OR ".join(f'"{spelling}"' for spelling in group) for group in spellings)
        rows = self._rows.database.execute(
            "SELECT rowid FROM search(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?",
            (" AND ".join(f"({group})" for group in groups), *self._rows.range, limit),
        )
        return [place for (place,) in rows]

    def best(self, distances: dict[int, float], limit: int) -> list[Match]:
        """The nearest, with identical bodies before others at 0, and the newest first among equals."""
        identical = self._rows.database.execute(
            "SELECT place FROM notes WHERE digest = ? AND place BETWEEN ? AND ? ORDER BY place DESC LIMIT ?",
            (digest_of(self._text), *self._rows.range, limit),
        )
        distances = distances | {place: -1.0 for (place,) in identical}
        notes = self._rows.at(sorted(distances, key=lambda place: (distances[place], -place))[:limit])
        return [Match(note=note, distance=max(0.0, distances[place])) for place, note in notes.items()]

    def distances(self, limit: int) -> dict[int, float]:
        """By place, for the notes that are likely to be the nearest `limit`."""
        most, last = max(limit, _SAMPLE), self._rows.last_place()
        samples = {term: self._matching([term], most) for term in self._spellings}
        weights = {term: self._rarity(sample, most, last) for term, sample in samples.items()}
        return self._scored(self._candidates(samples, weights, most), weights)

    def _scored(self, places: Iterable[int], weights: dict[str, float]) -> dict[int, float]:
        rows = self._rows.database.execute(
            "SELECT place, CAST(terms AS TEXT) FROM notes WHERE place IN (SELECT value FROM json_each(?))",
            (json.dumps(list(places)),),
        )
        return {place: self._distance(set(terms.split(" ")), weights) for place, terms in rows}

    def _rarity(self, sample: list[int], most: int, last: int) -> float:
        """A full sample shows how common a term is by how far back it reaches."""
        among = last - (sample[-1] - 1 if len(sample) == most else self._rows.range[0])
        return math.log(2 + among / max(1, len(sample)))

    def _candidates(self, samples: dict[str, list[int]], weights: dict[str, float], most: int) -> set[int]:
        votes: defaultdict[int, float] = defaultdict(float)
        for term, sample in samples.items():
            for place in sample:
                votes[place] += weights[term]
        places = set(sorted(votes, key=votes.__getitem__, reverse=True)[: 2 * most])
        if any(len(sample) == most for sample in samples.values()):  # so older notes may match better
            terms = sorted(filter(samples.get, samples), key=weights.__getitem__, reverse=True)
            for count in {len(terms), len(terms) - 1, len(terms) // 2, 3, 2}:
                places.update(self._matching(terms[:count], most) if count > 1 else ())
        return places

    def _distance(self, terms: set[str], weights: dict[str, float]) -> float:
        """Mostly how much of the query the note lacks, and a little how much else it holds."""
        shared = {
            term: weight if term in terms else weight * _SYNONYM_WORTH
            for term, weight in weights.items()
            if not terms.isdisjoint(self._spellings[term])
        }
        focus = min(1.0, len(shared) / len(terms))
        return 1 - sum(shared.values()) / sum(weights.values()) * math.pow(focus, 0.25)
