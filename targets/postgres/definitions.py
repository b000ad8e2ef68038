"""What a statement can reach without naming it, according to the server's catalogue.

A name stands for its definitions: a view for its query, a function for its body, and a table that
is written for its defaults, constraints and triggers. Following those from a statement's words
gives every word that may be run on its behalf. A word that only looks like a name adds too much,
which is safe.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..stepping.statements import ANY_TIME, TRANSACTION_TIME, ParsedSql
from .stored_code import CANNOT_BE_READ, FUNCTIONS

#: Stands for what any statement may use, since it has no name to look for: an operator or a cast.
_ANY = "*"
#: Stands for code whose effects the server's locks would not show.
_HIDDEN = "(hidden)"
#: The same, for code that may also change the definitions.
_MAY_DEFINE = "(may define)"
#: These stand for a definition's use of the clock.
USES_A_TIME, USES_TRANSACTION_TIME = "(a time)", "(the transaction's time)"
#: Changes with every definition, since each is a row of `pg_class` or has rows in `pg_depend`.
VERSION = """
SELECT count(*), sum(xmin::text::int8) FROM (
    SELECT xmin FROM pg_class WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_depend WHERE objid >= 16384
) AS entry
"""
_RELATIONS = "SELECT oid, relname, relkind FROM pg_class WHERE oid >= 16384"
_DEFINES = r"\m(execute|create|alter|drop)\M"
#: A block that catches an exception gives up the locks that it took.
_LEAVES_NO_LOCK = r"\m(grant|revoke|commit|rollback|copy|notify|listen|fetch|exception\s+when)\M"
#: A name, whether only writing to it runs the definition, and that definition.
_DEFINITIONS = f"""
SELECT proname, false, CASE WHEN {CANNOT_BE_READ} OR prosrc ~* '{_DEFINES}' THEN '{_MAY_DEFINE}'
    WHEN prosrc ~* '{_LEAVES_NO_LOCK}' THEN '{_HIDDEN}' ELSE pg_get_functiondef(pg_proc.oid) END
FROM {FUNCTIONS} AND prokind <> 'a'
UNION ALL SELECT proname, false, concat(aggtransfn, ' ', aggfinalfn)
    FROM pg_aggregate JOIN pg_proc ON oid = aggfnoid WHERE oid >= 16384
UNION ALL SELECT proname, false, '{_HIDDEN}' FROM pg_proc
    WHERE oid < 16384 AND (provolatile = 'v' OR proname ~ '^(pg|txid)_|_to_xml')
    AND prorettype::regtype::text !~ 'handler|trigger|internal'
    AND proname NOT IN ('clock_timestamp', 'timeofday', 'random', 'gen_random_uuid')
UNION ALL SELECT '{_ANY}', false, proname FROM {FUNCTIONS}
    AND (lanname NOT IN ('c', 'internal') OR provolatile = 'v') AND pg_proc.oid IN (
        SELECT oprcode FROM pg_operator UNION ALL SELECT castfunc FROM pg_cast)
UNION ALL SELECT '{_ANY}', true, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE oid >= 16384 AND contypid <> 0
UNION ALL SELECT '{_ANY}', true, typdefault FROM pg_type WHERE oid >= 16384
UNION ALL SELECT relname, on_write, definition FROM pg_class JOIN (
    SELECT ev_class, ev_type <> '1', pg_get_ruledef(oid) FROM pg_rewrite WHERE oid >= 16384
    UNION ALL SELECT ftrelid, false, '{_HIDDEN}' FROM pg_foreign_table
    UNION ALL SELECT polrelid, false, concat(
        pg_get_expr(polqual, polrelid), ' ', pg_get_expr(polwithcheck, polrelid)) FROM pg_policy
    UNION ALL SELECT inhparent, false, inhrelid::regclass::text FROM pg_inherits
    -- A sequence that a default draws from shows in the locks, as a table does.
    UNION ALL SELECT adrelid, true, replace(pg_get_expr(adbin, adrelid), 'nextval(', '(')
        FROM pg_attrdef
    UNION ALL SELECT refobjid, true, objid::regclass::text FROM pg_depend
        JOIN pg_sequence ON seqrelid = objid AND classid = 'pg_class'::regclass
    UNION ALL SELECT conrelid, true, pg_get_constraintdef(oid) FROM pg_constraint
        WHERE oid >= 16384 AND contype = 'c'
    UNION ALL SELECT tgrelid, true,
        CASE WHEN tgdeferrable THEN '{_HIDDEN}' ELSE pg_get_triggerdef(oid) END
        FROM pg_trigger WHERE NOT tgisinternal
) AS part (owner, on_write, definition) ON owner = oid
"""
#: The last column says whether a change of the parent's row changes the rows that refer to it.
_FOREIGN_KEYS = """
SELECT conrelid, confrelid, concat(confupdtype, confdeltype) ~ '[^ar]'
FROM pg_constraint WHERE contype = 'f'
"""
#: Indexes and the tables that hold long values are locked along with their own tables.
_PARTS_OF_TABLES = "iIt"


class Reach(NamedTuple):
    #: The statement's words, and those of every definition that it may run.
    words: frozenset[str]
    #: The tables, views and sequences among those.
    relations: frozenset[str]
    #: Whether it can do nothing but read the rows of those tables.
    only_reads: bool
    #: Whether it may do something that leaves no lock to tell of it.
    is_hidden: bool = False
    may_define: bool = False


class Definitions:
    """As they were at one `VERSION`."""

    def __init__(self, ask: Callable[[str], list[Any]]) -> None:
        #: By its id, the name of each of the user's relations. None for an index.
        self.names: dict[int, str | None] = {}
        self._on_use: dict[str, set[str]] = defaultdict(set)
        self._on_write: dict[str, set[str]] = defaultdict(set)
        self._tied: dict[str, set[str]] = defaultdict(set)
        self._cascades: dict[str, set[str]] = defaultdict(set)
        self._reaches: dict[tuple[frozenset[str], bool], Reach] = {}
        relations, definitions = ask(_RELATIONS), ask(_DEFINITIONS)
        for oid, name, kind in relations:
            self.names[oid] = None if kind in _PARTS_OF_TABLES else self._word_for(name)
        self._relations = set(self.names.values())
        self.sequences = {self._word_for(name) for _, name, kind in relations if kind == "S"}
        for name, on_write, text in definitions:
            words = {_HIDDEN, text} if text in (_HIDDEN, _MAY_DEFINE) else _words_in(text or "")
            word = name if name == _ANY else self._word_for(name)
            (self._on_write if on_write else self._on_use)[word] |= words
        for *oids, cascades in ask(_FOREIGN_KEYS):
            child, parent = (self.names.get(oid) or "" for oid in oids)
            self._tied[child].add(parent)
            self._tied[parent].add(child)
            self._cascades[parent].update([child] * cascades)
        tables = {self.names[oid] for oid, _, kind in relations if kind in "rpm"}
        #: Reading one of these can do more than give rows.
        self._active = self.sequences | {
            name for name, words in self._on_use.items() if name != _ANY and not words <= tables
        }

    def reach(self, parsed: ParsedSql) -> Reach:
        # In a name of the form U&"…", the letters may be given as numbers.
        words = parsed.words | {_HIDDEN} if 'u&"' in parsed.shape else parsed.words
        if (key := (words, parsed.kind == "read")) not in self._reaches:
            self._reaches[key] = self._reach(*key)
        return self._reaches[key]

    def tied_to(self, tables: Iterable[str]) -> set[str]:
        """The tables at the other ends of their foreign keys."""
        return {it for each in tables for it in self._tied.get(each, ())}

    def _reach(self, own: frozenset[str], is_read: bool) -> Reach:
        if is_read:
            words = _closure({_ANY, *own}, lambda word: self._on_use.get(word, ()))
            is_system = any(word.startswith(("pg_", "information_schema")) for word in words)
            if not is_system and words.isdisjoint(self._active | {_HIDDEN}):
                return Reach(words, words & self._relations, only_reads=True)
        words = _closure({_ANY, *own}, self._run_by)
        if not words.isdisjoint(("update", "delete")):
            words = _closure(words, lambda it: {*self._run_by(it), *self._cascades.get(it, ())})
        return Reach(words, words & self._relations, False, _HIDDEN in words, _MAY_DEFINE in words)

    def _run_by(self, word: str) -> set[str]:
        return {*self._on_use.get(word, ()), *self._on_write.get(word, ())}

    def _word_for(self, name: str) -> str:
        word = re.sub(r"\W", "_", name).lower()
        # A statement may spell such a name as several words, or at more than the 63 bytes that the
        # server keeps of it.
        if re.search('[$"]', name) or len(name.encode()) >= 60:
            self._on_use[_ANY].add(word)
        return word


def _words_in(definition: str) -> set[str]:
    quoted = (re.sub(r"\W", "_", name) for name in re.findall(r'"([^"]*)"', definition))
    words = {word.lower() for word in (*re.findall(r"\w+", definition), *quoted)}
    times = {USES_A_TIME: ANY_TIME, USES_TRANSACTION_TIME: TRANSACTION_TIME}
    return words | {word for word, pattern in times.items() if pattern.search(definition)}


def _closure(start: Iterable[str], leads_to: Callable[[str], Iterable[str]]) -> frozenset[str]:
    found = set(start)
    new = found
    while new := {other for word in new for other in leads_to(word)} - found:
        found |= new
    return frozenset(found)
