"""A schedule as text: a column for each actor, a row for each step."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from ..models.result import Finding, Step
from .sqltext import abridged, with_values
from .text import both_ends, clipped, printable

_MOST_STEPS = 60
#: A failed statement is always shown if it is among so many of the first key steps.
_FAILED = 4
_NARROWEST, _WIDEST, _GAP = 32, 100, 3
#: For a result such as `  → 0 rows`, to the right of the SQL.
_RESULT = 10
_BOUNDS = re.compile(r"([a-z ]+: )?(begin|commit|rollback)\b|\(goes on\)", re.IGNORECASE)
_AFTERWARDS = re.compile(r"([a-z ]+: )?(rollback|select)\b", re.IGNORECASE)
_MOST_RETURNED = 50


class Row(NamedTuple):
    number: int
    step: Step
    #: Whether it is the first step of an operation other than the one at the head of its lane.
    opens: bool


def heads(steps: Sequence[Step]) -> dict[str, str]:
    """Each actor, in the order of the lanes, with its first operation."""
    return dict(sorted({step.actor: step.operation for step in reversed(steps)}.items()))


def rows(steps: Sequence[Step]) -> list[Row]:
    """Without empty transactions, as an ORM's pool sends. The other steps keep their numbers."""
    current, found, empty = heads(steps), [], _in_empty_transactions(steps)
    for number, step in enumerate(steps, 1):
        if number not in empty:
            found.append(Row(number, step, current[step.actor] != step.operation))
            current[step.actor] = "" if step.returned else step.operation
    return found


def _in_empty_transactions(steps: Sequence[Step]) -> set[int]:
    empty: set[int] = set()
    begun: dict[str, int] = {}
    for number, step in enumerate(steps, 1):
        plain = not (step.waits_for or step.returned or step.result)
        word = step.sql.lower().rstrip("; ") if plain else ""
        if (start := begun.pop(step.actor, None)) and word in ("commit", "rollback"):
            empty |= {start, number}
        elif word == "begin":
            begun[step.actor] = number
    return empty


def chosen(finding: Finding, most: int) -> list[Row | int]:
    """Of too many rows, both ends and the key steps. A number stands for so many left out."""
    every = rows(finding.steps)
    kept = {row.number for row in both_ends(every, most) if isinstance(row, Row)}
    kept |= {*_cited(finding), *finding.key_steps[: most // 6]}
    shown: list[Row | int] = []
    for is_kept, group in groupby(every, lambda row: row.number in kept):
        run = list(group)
        shown += run if is_kept else [len(run)]
    return shown


def _cited(finding: Finding) -> set[int]:
    """The steps that are marked, that the cause names or that failed."""
    return {*map(int, re.findall(r"\bstep (\d+)", finding.cause))} | {
        number
        for number, step in list(enumerate(finding.steps, 1))
        if step.mark or (step.result.startswith("error") and number in finding.key_steps[:_FAILED])
    }


def lanes(finding: Finding, width: int, most_lines: int | None = None) -> list[str]:
    """If all steps take more than `most_lines`, it has only as many of the key steps as fit."""
    if not finding.steps:
        return []
    first, every = heads(finding.steps), rows(finding.steps)
    whole = _lines(chosen(finding, _MOST_STEPS), first, width)
    if most_lines is None or len(whole) <= most_lines or not finding.key_steps:
        return whole

    def with_only(numbers: set[int]) -> list[str]:
        shown = [_briefly(row) for row in every if row.number in numbers]
        left = sum(map(_has_a_statement, every)) - sum(map(_has_a_statement, shown))
        rest = "1 other statement is" if left == 1 else f"{left:,} other statements are"
        return [*_lines(shown, first, width), *[f"  ({rest} in the report)"] * bool(left)]

    numbers = _cited(finding)
    for number in finding.key_steps[:_MOST_STEPS]:
        if len(with_only(numbers | {number})) > most_lines and numbers:
            break
        numbers.add(number)
    return with_only(numbers)


def _has_a_statement(row: Row) -> bool:
    return row.step.sql not in ("", "(goes on)")


def _briefly(row: Row) -> Row:
    """A call's last statement is often a pool's ROLLBACK, which misleads without the COMMIT."""
    step = replace(row.step, returned=clipped(row.step.returned, _MOST_RETURNED))
    is_aside = _AFTERWARDS.match(step.sql) and not (step.mark or step.result.startswith("error"))
    if step.returned and is_aside:
        step = Step(step.actor, step.operation, returned=step.returned)
    return row._replace(step=step)


def _lines(shown: Sequence[Row | int], first: dict[str, str], width: int) -> list[str]:
    room = min(max((width - 5 + _GAP) // len(first), _NARROWEST), _WIDEST) - _GAP
    statements = {row.number: _sql(row.step, room) for row in shown if isinstance(row, Row)}
    ends = [len(lines[-1]) for lines in statements.values()]
    column = max((end for end in ends if end <= room - _RESULT), default=0)

    cells: list[tuple[str, str, str]] = []
    sources = dict.fromkeys(first, "")
    for row in shown:
        if isinstance(row, int):
            cells.append(("…", next(iter(first)), f"({row:,} steps left out)"))
            continue
        step = row.step
        if row.opens:
            title = _fit(f"{step.actor}: {step.operation}", room)
            cells += [("", step.actor, line) for line in title]
        lines = _with_results(statements[row.number], step, column, room)
        lines += [f"  ◄ {step.mark}"] if step.mark else []
        # A store that sends everything through one function would repeat that line at every step.
        moved = step.source not in ("", sources[step.actor])
        if moved and not _BOUNDS.match(step.sql):
            sources[step.actor] = step.source
            source = f"  at {printable(step.source)}"
            fits = 5 + (room + _GAP) * list(first).index(step.actor) + len(source) <= width
            lines += [source] if fits else source.replace(", from ", ",\n  from ").split("\n")
        cells += [("" if at else str(row.number), step.actor, t) for at, t in enumerate(lines)]

    titles = [_fit(f"{actor}: {operation}", room) for actor, operation in first.items()]
    texts = [*(text for _, _, text in cells), *(line for title in titles for line in title)]
    size = min(max(map(len, texts)), room) + _GAP
    indents = {actor: " " * size * index for index, actor in enumerate(first)}
    top = [
        " " * 5 + "".join(f"{title[at] if at < len(title) else '':{size}}" for title in titles)
        for at in range(max(map(len, titles)))
    ]
    body = [f"{number:>3}  {indents[actor]}{text}" for number, actor, text in cells]
    return [line.rstrip() for line in top + body]


def _fit(text: str, room: int, most: int | None = 3) -> list[str]:
    return textwrap.wrap(
        printable(" ".join(text.split())),
        room,
        subsequent_indent="  ",
        max_lines=most,
        placeholder=" …",
        break_on_hyphens=False,
    )


def _sql(step: Step, room: int) -> list[str]:
    """Aims at two lines at most, with space left on the last for the result."""
    sql, others = with_values(step.sql, step.parameters)
    sql = abridged(sql, max(2 * (room - 4) - _RESULT, 80), 200)
    values = _fit(f"[{', '.join(others)}]", room - 2, 2) if others else []
    lines = _fit(sql, room, None)
    if step.result and lines and len(lines[-1]) > room - _RESULT:
        lines = _fit(abridged(sql, len(sql) - len(lines[-1]) + room - _RESULT, 200), room, None)
    return [*lines, *(f"  {line}" for line in values)] or [""]


def _with_results(sql: list[str], step: Step, column: int, room: int) -> list[str]:
    lines = [*sql]
    effect = f"waits for {', '.join(step.waits_for)}" if step.waits_for else ""
    effect = effect or (step.result and f"→ {step.result}")
    for tail in filter(None, (effect, step.returned and f"⇒ {step.returned}")):
        tail, last = printable(" ".join(tail.split())), lines[-1]
        if not last:
            lines[-1:] = _fit(tail, room)
        elif len(last) + 2 + len(tail) <= room:
            lines[-1] = f"{last:{min(column, room - 2 - len(tail))}}  {tail}"
        elif 2 + len(tail) <= room:
            lines.append(f"{'':{min(column + 2, room - len(tail))}}{tail}")
        else:
            lines += [f"  {line}" for line in _fit(tail, room - 2)]
    return lines
