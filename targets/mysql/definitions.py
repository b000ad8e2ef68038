"""Which tables a statement can reach, by the catalogue.

MariaDB keeps no list of what a session has touched. But a statement gets to a table only by naming
it, or through a view, a trigger or a foreign key, and the catalogue has all of those. Any word that
could be such a name is taken for one, so the answer may have too many tables, and never too few.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from .admin import Ask
from .dialect import NAMED_LOCKS, Sql, reads_clock, words_in

_TABLES = """
SELECT table_name, table_type, engine FROM information_schema.tables WHERE table_schema = DATABASE()
"""
_VIEWS = """
SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = DATABASE()
"""
_TRIGGERS = """
SELECT event_object_table, action_statement FROM information_schema.triggers
WHERE trigger_schema = DATABASE()
"""
_DEFAULTS = """
SELECT table_name, CONCAT_WS(' ', column_default, extra) FROM information_schema.columns
WHERE table_schema = DATABASE()
    AND CONCAT_WS(' ', column_default, extra) REGEXP '[(]|CURRENT_|current_'
"""
_ROUTINES = """
SELECT routine_name, routine_definition FROM information_schema.routines
WHERE routine_schema = DATABASE()
"""
_FOREIGN_KEYS = """
SELECT table_name, referenced_table_name, CONCAT(update_rule, delete_rule) REGEXP 'CASCADE|SET'
FROM information_schema.referential_constraints WHERE constraint_schema = DATABASE()
"""
#: These draw from a counter that all sessions share.
_COUNTERS = frozenset(("nextval", "setval", "uuid_short"))
#: What a statement with one of these does or sees is in no table of the database.
_HIDDEN = NAMED_LOCKS | _COUNTERS | {"information_schema", "performance_schema", "outfile"}


class Reach(NamedTuple):
    #: The tables that it may read or write, in lower case.
    tables: frozenset[str] = frozenset()
    #: Those in which InnoDB may lock rows to check a foreign key.
    checked: frozenset[str] = frozenset()
    #: The words of the statement, and of all that it may run.
    words: frozenset[str] = frozenset()
    reads_clock: bool = False
    #: Whether it may lock or write even if it looks like a plain read, as through a function.
    may_write: bool = False
    #: Whether it may do something that `tables` does not tell of.
    is_hidden: bool = False


class Definitions:
    def __init__(self, ask: Ask) -> None:
        #: By name, the texts that are run when it is read or called, and when it is written.
        self._on_use: dict[str, list[str]] = defaultdict(list)
        self._on_write: dict[str, list[str]] = defaultdict(list)
        self._cascades: dict[str, set[str]] = defaultdict(set)
        self._ties: dict[str, set[str]] = defaultdict(set)
        self.tables: set[str] = set()
        #: Sequences, tables that take no part in transactions, and code that we may not read.
        self._hidden: set[str] = set()
        self._routines: set[str] = set()
        self._sequences: set[str] = set()
        for name, kind, engine in ask(_TABLES):
            if kind != "VIEW":
                self.tables.add(name.lower())
                if kind != "BASE TABLE" or engine != "InnoDB":
                    self._hidden.add(name.lower())
                if kind == "SEQUENCE":
                    self._sequences.add(name.lower())
        routines = ask(_ROUTINES)
        self._routines.update(name.lower() for name, _ in routines)
        for texts, rows in (
            (self._on_use, [*ask(_VIEWS), *routines]),
            (self._on_write, [*ask(_TRIGGERS), *ask(_DEFAULTS)]),
        ):
            for name, text in rows:
                texts[name.lower()].append(text or "")
                if not text:
                    self._hidden.add(name.lower())
        for child, parent, cascades in ask(_FOREIGN_KEYS):
            self._ties[child.lower()].add(parent.lower())
            self._ties[parent.lower()].add(child.lower())
            if cascades:
                self._cascades[parent.lower()].add(child.lower())
        #: A name such as `order-line` is among a text's words if each of its parts is.
        self._parts = {name: words_in(name) for name in (*self.tables, *self._on_use)}
        self.routine_words = words_in(" ".join(text or "" for _, text in routines))
        self._known: dict[tuple[frozenset[str], bool], Reach] = {}

    def reach(self, sql: Sql) -> Reach:
        key = sql.parsed.words, not sql.is_query
        if key not in self._known:
            self._known[key] = self._follow(*key)
        return self._known[key]

    def _follow(self, words: frozenset[str], writes: bool) -> Reach:
        names: set[str] = set()
        clock = False
        while more := {it for it, parts in self._parts.items() if parts <= words} - names:
            names |= more
            if not (writes or more.isdisjoint(self._routines)):
                return self._follow(words, True)._replace(may_write=True)
            texts = [text for name in more for text in self._on_use.get(name, ())]
            for name in more if writes else ():
                texts += [*self._on_write.get(name, ()), *self._cascades.get(name, ())]
            clock |= any(map(reads_clock, texts))
            words = words.union(*map(words_in, texts))
        tables = frozenset(names & self.tables)
        checked = frozenset(it for name in tables if writes for it in self._ties.get(name, ()))
        calls = not names.isdisjoint(self._routines)
        draws = not (words.isdisjoint(_COUNTERS) and names.isdisjoint(self._sequences))
        # A view may have FOR UPDATE or LOCK IN SHARE MODE in it.
        views = (text for name in names - tables for text in self._on_use[name])
        locks = any(not words_in(text).isdisjoint(("update", "share")) for text in views)
        is_hidden = calls or not (words.isdisjoint(_HIDDEN) and names.isdisjoint(self._hidden))
        return Reach(tables, checked, words, clock, calls or draws or locks, is_hidden)
