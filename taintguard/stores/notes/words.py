"""From text to the terms that are indexed and searched for."""

import re
import sqlite3
import unicodedata
from collections.abc import Mapping

# SQLite's tokenizer and stemmer can be reached only through a table.
SET_UP = (
    "PRAGMA temp_store = MEMORY",
    """CREATE VIRTUAL TABLE temp.scratch USING fts5 (text, content = '', detail = none, columnsize = 0,
        tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")""",
    "CREATE VIRTUAL TABLE temp.scratch_terms USING fts5vocab (scratch, row)",
)
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # Japanese and Chinese: each character is a term
_SYNONYMS = (
    "auth authentication login credential",
    "token password secret credential",
    "bug defect error fault failure",
    "fix repair patch",
    "config configuration setting",
    "db database",
    "delete remove erase",
    "deploy deployment release rollout",
    "doc documentation manual",
    "repo repository",
    "customer client",
    "supplier vendor",
    "invoice bill",
    "refund reimburse",
    "buy purchase",
    "email mail",
)

Synonyms = Mapping[str, frozenset[str]]


def terms_of(database: sqlite3.Connection, text: str) -> list[str]:
    spaced = _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
    database.execute("INSERT INTO scratch (rowid, text) VALUES (1, ?)", (spaced,))
    # The stemmer works on bytes, and can cut a character in two.
    stems = database.execute("SELECT CAST(term AS BLOB) FROM scratch_terms").fetchall()
    database.execute("INSERT INTO scratch (scratch) VALUES ('delete-all')")
    return list(dict.fromkeys(term for (stem,) in stems if stem and (term := stem.decode(errors="ignore"))))


def synonyms(database: sqlite3.Connection) -> Synonyms:
    table: dict[str, frozenset[str]] = {}
    for line in _SYNONYMS:
        group = frozenset(terms_of(database, line))
        table |= {term: group.union(table.get(term, ())) for term in group}
    return table
