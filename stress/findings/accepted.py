"""The file of accepted findings, with which only a new race fails a run.

An entry names routes and harms, and no line, so it holds while the code moves. The user edits the
file too, so it is changed only by adding and removing whole entries.
"""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...models.errors import UsageError
from ...models.files import versioned
from ...models.result import Finding
from ...reports.files import write_file
from ...reports.text import grouped_by, printable
from .faults import Blame, folded_by_fault
from .flaws import Rank

FORMAT = 1
_KIND = "file of accepted findings"
_START = f"""\
# The races that are known. deadheat lists these, and fails on any other. Commit this file.
format = {FORMAT}

# Tables and columns that are left out of the comparison, such as "audit_log" or "users.seen_at".
ignore = []
"""
#: An entry begins with the comments that stand directly above it.
_ENTRY = re.compile(r"^(?:[ \t]*#.*\n)*[ \t]*\[\[finding\]\]", re.MULTILINE)


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    #: A route alone is one that is at fault, whatever it is raced with. Two are a pair.
    routes: list[str]
    harms: list[str]
    reason: str = ""

    def covers(self, blame: Blame) -> bool:
        names = {blame.pair, blame.reader}
        return not names.isdisjoint(self.routes) and set(blame.finding.harms) <= set(self.harms)

    def __str__(self) -> str:
        return f"{', '.join(self.routes[:1])} ({', '.join(self.harms)})"


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    ignore: list[str] = []
    finding: list[_Entry] = []


class Sorted(NamedTuple):
    new: list[Finding]
    accepted: list[Finding]
    notes: list[str]


class AcceptedFile:
    def __init__(self, path: Path) -> None:
        """While there is no such file, nothing is accepted."""
        self._path, self._text = path, _START
        try:
            if path.exists():
                self._text = path.read_text(encoding="utf-8-sig")
            self._document = self._parsed()
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}. Make it readable.") from None
        except UnicodeError:
            raise UsageError(f"Cannot read {path}. Save it as UTF-8.") from None
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise UsageError(f"{path} is not a valid {_KIND}: {error}. Correct it.") from None

    def _parsed(self) -> _Document:
        document = tomllib.loads(self._text)
        if "format" not in document:
            raise ValueError(f"its first key must be format = {FORMAT}")
        return msgspec.convert(versioned(document, str(self._path), _KIND, FORMAT), _Document)

    @property
    def ignored(self) -> tuple[str, ...]:
        return tuple(self._document.ignore)

    def sort(self, findings: Sequence[Finding], raced: Collection[str], accept: bool) -> Sorted:
        """`findings` have the worst first. `raced` names the pairs whose search has ended, as
        `pair_name` does. With `accept`, the file is first brought up to date."""
        notes = self._update(findings, raced) if accept else []
        entries = self._entries_of(findings)
        for finding, entry in zip(findings, entries, strict=True):
            finding.reason = entry.reason if entry else ""
        new, known = (
            [it for it, entry in zip(findings, entries, strict=True) if (entry is None) is is_new]
            for is_new in (True, False)
        )
        notes += [*self._notes_on_unused(entries, raced), *self._note_on_ignored()]
        return Sorted(folded_by_fault(new), folded_by_fault(known), notes)

    def none_of(self, findings: Sequence[Finding]) -> Sorted:
        """As `sort` would if the file had no entry."""
        return Sorted(folded_by_fault(findings), [], self._note_on_ignored())

    def _note_on_ignored(self) -> list[str]:
        names = ", ".join(self.ignored)
        return [f"{self._path} leaves {names} out of the comparison."] * bool(names)

    def _entries_of(self, findings: Sequence[Finding]) -> list[_Entry | None]:
        blames, every = list(map(Blame, findings)), self._document.finding
        direct = [next((it for it in every if it.covers(blame)), None) for blame in blames]

        def of_the_same_read(blame: Blame) -> _Entry | None:
            """Which answers a stale read spoils depends on the rows of the test that was raced."""
            same = (it for it, of in zip(direct, blames, strict=True) if of.places & blame.places)
            return next(filter(None, same), None) if blame.finding.rank == Rank.ANSWERS else None

        return [it or of_the_same_read(of) for it, of in zip(direct, blames, strict=True)]

    def _unused(self, entries: Sequence[_Entry | None]) -> list[_Entry]:
        return [it for it in self._document.finding if all(it is not used for used in entries)]

    def _notes_on_unused(
        self, entries: Sequence[_Entry | None], raced: Collection[str]
    ) -> Iterator[str]:
        for entry in self._unused(entries):
            if _is_stale(entry, raced):
                yield f"Stale: {entry} is accepted in {self._path}, and is gone. Remove it there."
            else:
                yield (
                    f"{entry} is accepted in {self._path}, and was not raced in this run. If its "
                    "route or its test is gone, the entry is stale: remove it."
                )

    def _update(self, findings: Sequence[Finding], raced: Collection[str]) -> list[str]:
        entries, before = self._entries_of(findings), self._document.finding
        stale = [each for each in self._unused(entries) if _is_stale(each, raced)]
        new = folded_by_fault(
            [it for it, known in zip(findings, entries, strict=True) if not known]
        )
        faults = grouped_by(new, lambda each: each.folded_under or each.name)
        starts = [each.start() for each in _ENTRY.finditer(self._text)]
        if len(starts) != len(before):
            # The entries are written in some other way, so none can be cut out safely.
            starts, stale = [], []
        head, *texts = map(self._text.__getitem__, map(slice, [0, *starts], [*starts, None]))
        kept = (text for text, entry in zip(texts, before, strict=False) if entry not in stale)
        self._text = "".join([head, *kept]).rstrip() + "\n" + "".join(map(_entry_text, faults))
        try:
            self._document = self._parsed()
        except ValueError:
            raise UsageError(
                f"Cannot add to {self._path}. Begin each of its entries with the line [[finding]]."
            ) from None
        write_file(self._path, self._text)
        return [
            f"{self._path} has {len(faults)} more accepted, and {len(stale)} stale removed. Give "
            "each entry its reason, and commit the file."
        ]


def _is_stale(unused: _Entry, raced: Collection[str]) -> bool:
    return all(each in raced for each in unused.routes)


def _entry_text(fault: Sequence[Finding]) -> str:
    entry = _Entry([], sorted({harm for each in fault for harm in each.harms}))
    for blame in map(Blame, fault):
        if not entry.covers(blame):
            entry.routes += dict.fromkeys([blame.culprit or blame.pair, blame.pair])
    lines = [f"{key} = {_toml(value)}" for key, value in msgspec.structs.asdict(entry).items()]
    return "\n".join(
        ["", f"# {printable(fault[0].summary.splitlines()[0])}", "[[finding]]", *lines, ""]
    )


def _toml(value: str | list[str]) -> str:
    """JSON's strings and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
