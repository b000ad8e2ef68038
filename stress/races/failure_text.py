"""A failed race, put into words."""

from __future__ import annotations

import functools
import shutil
import traceback
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ...models.scenario import actor_name
from ...models.user_code import summary, users_line
from ...reports.lanes import lanes
from ...reports.text import printable
from ...targets.secrets import hide
from ...targets.stepping.scheduler import Entry
from ..explore.exploration import steps_of
from ..explore.search import preemptions
from .runner import Race, RaceRun

_MOST_ORDERS, _MOST_ROWS, _MOST_TEXT = 6, 6, 200


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        values = [*map(_brief, function.args)]
        values += [f"{key}={_brief(value)}" for key, value in function.keywords.items()]
        return f"{name_of(function.func)}({', '.join(values)})"
    return str(getattr(function, "__name__", type(function).__name__))


def letters(run: RaceRun) -> str:
    return "".join(map(actor_name, run.schedule))


def hang(run: RaceRun) -> str:
    return "\n".join(f"{name} never ended. {why}" for name, why in run.stuck.items())


def raised(index: int, error: BaseException) -> str:
    return f"{actor_name(index)} raised {summary(error)}."


def check_failure(value: Any) -> str:
    if not isinstance(value, BaseException):
        return f"The check returned {value!r}."
    if not isinstance(value, AssertionError):
        return f"The check raised {summary(value)}."
    frames = traceback.extract_tb(value.__traceback__)
    place = users_line((frame.filename, frame.lineno) for frame in reversed(frames))
    text = str(value).strip()[:2000] or frames[-1].line
    return f"The check failed{f' at {place}' * bool(place)}: {text}"


def no_serial_order(
    run: RaceRun,
    serial: Mapping[tuple[int, ...], RaceRun],
    differences: Callable[[RaceRun, RaceRun], list[str]],
) -> str:
    others = list(serial.items())[:_MOST_ORDERS]
    differing = [differences(run, each) for _, each in others]
    # If no table differs by itself, it is the ids that tie them together that do.
    tables = sorted(set().union(*differing)) or sorted(run.changes)
    lines = ["No serial order gives this outcome."]
    for title, each in [("this schedule", run), *((_order(order), it) for order, it in others)]:
        results = (f"{actor_name(n)} ⇒ {_result(each, n)}" for n in range(len(each.results)))
        lines.append(f"  {title}: {', '.join(results)}")
        for table in tables:
            added, removed = each.changes.get(table, ([], []))
            rows = [f"- {_row(row)}" for row in removed] + [f"+ {_row(row)}" for row in added]
            if len(rows) > _MOST_ROWS:
                rows[_MOST_ROWS - 1 :] = [f"and {len(rows) - _MOST_ROWS + 1} more"]
            lines += [f"      {table} {row}" for row in rows or ["unchanged"]]
    return "\n".join(lines)


def failure(
    run: RaceRun, race: Race, where: str, fault: str, repeated: tuple[int, int] | None
) -> str:
    def returned(entry: Entry) -> str:
        if entry.actor in run.cut_off:
            return "stuck" if entry.actor in run.stuck else "stopped"
        return hide(_result(run, _index(entry.actor)))

    steps = steps_of(
        run.log,
        lambda entry: name_of(race.functions[_index(entry.actor)]),
        returned,
        hide,
    )
    count = preemptions(run.played.turns)
    # pytest puts a margin before each line.
    width = max(shutil.get_terminal_size((120, 24)).columns - 8, 100)
    lines = [f"FAIL race  ({where}, {count} preemption{'s' * (count != 1)})", fault]
    lines += [run.cycle] if run.cycle else []
    lines += [_SERIAL_FAILURE] if where.endswith("a serial order") else []
    lines += ["", *lanes(steps, width), ""]
    again = "Repeated {} of {} times.  ".format(*repeated) if repeated else ""
    lines.append(f'{again}To play it first: race(…, schedule="{letters(run)}")')
    text = printable(hide("\n".join(lines)), lines=True)
    return "\n".join(line.rstrip() for line in text.split("\n"))


_SERIAL_FAILURE = (
    "That took no race. If state is kept in Python between schedules, clear it in reset=."
)


def _index(actor: str) -> int:
    return ord(actor) - ord("a")


def _order(order: Sequence[int]) -> str:
    return " then ".join(map(actor_name, order))


def _brief(value: Any) -> str:
    try:
        text = hide(str(value) if isinstance(value, Decimal) else repr(value))
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= _MOST_TEXT else f"{text[:_MOST_TEXT]}…"


def _result(run: RaceRun, index: int) -> str:
    value = run.results[index]
    if not run.raised[index]:
        return _brief(value)
    first = hide(str(value)).strip().partition("\n")[0][:_MOST_TEXT]
    return f"raised {type(value).__name__}{f': {first}' * bool(first)}"


def _row(row: Mapping[str, Any]) -> str:
    return ", ".join(f"{column}={_brief(value)}" for column, value in row.items())[:400]
