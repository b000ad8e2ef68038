"""What a run's journal amounts to: which refusals a request needed, and how to say so.

A service's own timer may call out at any moment, so a refusal during a request proves nothing.
So we compare with a control: one more instance of the service, which is sent no request. If the
control tries an address as often and as early, then no request needed that address.
"""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from .allow import EVERYTHING, Allow
from .guard import why_unguarded
from .journal import Journal

#: The control may take this many times as long, and this many seconds more.
_SLOWER, _LATER = 1.5, 0.7
#: So many attempts are matched one by one. Later ones are compared by their rate.
_MATCHED = 3
_SECONDS_FOR_A_RATE = 3.0
#: A control is watched for at most this many timeouts.
LONGEST_CONTROL = 8
_MOST_NAMED = 8


@dataclass
class Attempts:
    """One command's refused attempts to reach one address or file."""

    #: How many there were until it was up. For a command that is no service, that is all.
    starting: int = 0
    #: For each later one, how long the service had been up.
    ages: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        """Attempts a second, or 0 if there are too few to say that they repeat."""
        return len(self.ages) / self.ages[-1] if len(self.ages) >= _MATCHED else 0

    def first_unexplained(self, control: Attempts) -> float | None:
        """The age by which the control should have made an attempt that it has not made. None if
        it has matched all of ours."""
        # One that is made at start-up may come just before the service is up, or just after.
        ages = self.ages[max(control.starting - self.starting, 0) :]
        for index, age in enumerate(ages[:_MATCHED]):
            if index >= len(control.ages) or control.ages[index] > _at_latest(age):
                return _at_latest(age)
        expected = _SLOWER * control.rate * ages[-1] + _MATCHED if ages else 0
        return None if len(ages) <= max(len(control.ages), expected) else self.seconds_to_explain()

    def seconds_to_explain(self) -> float:
        """How long a control must be watched before its silence means something."""
        return _at_latest(max(self.ages[:_MATCHED][-1], min(self.ages[-1], _SECONDS_FOR_A_RATE)))


def _at_latest(age: float) -> float:
    return _SLOWER * age + _LATER


class Refusals:
    def __init__(self, journal: Journal, allow: Allow, in_race_file: bool) -> None:
        self._journal, self._allow, self._in_race_file = journal, allow, in_race_file
        self._events_read = 0
        #: By the name of an address or a file, and then by command.
        self._attempts: dict[str, dict[str, Attempts]] = {}
        #: By name: how it was to be used, for what was refused and for what was reached.
        self._refused: dict[str, str] = {}
        self._reached: dict[str, str] = {}
        self._up_since: dict[str, float] = {}
        #: The places at which the run itself listens, and for each name that was refused only
        #: while nothing listened there, its place.
        self._own: set[str] = set()
        self._vacant: dict[str, str] = {}
        #: The SQLite databases that the run has made as temporary files.
        self.temporary_files: list[str] = []
        self._controls: list[str] = []
        self._watched = 0.0
        self._dismissed: set[str] = set()

    def names(self, commands: Collection[str] | None = None) -> list[str]:
        """What was refused to these commands, or to any.

        It is no refusal to try the run's own port before it is open, or on ::1 before 127.0.0.1.
        """
        self._catch_up()
        return [
            name
            for name, by_command in self._attempts.items()
            if self._vacant[name] not in self._own
            and (commands is None or any(each in commands for each in by_command))
        ]

    def counts(self) -> dict[str, int]:
        """How often each has been refused to a service that was up."""
        return {
            name: sum(len(each.ages) for each in self._attempts[name].values())
            for name in self.names()
        }

    def background_rate(self, name: str) -> float:
        """How often a second the service tries it with no request."""
        return self._of_control(name).rate

    def doubts(self) -> list[tuple[str, Attempts, float]]:
        """What a request may have needed, each with the result of `first_unexplained`."""
        return [
            (name, attempts, age)
            for name in self.names()
            for command, attempts in self._attempts[name].items()
            if command not in self._controls
            and (age := attempts.first_unexplained(self._of_control(name))) is not None
        ]

    def needed(self, run_control: Callable[[float], str | None]) -> list[str]:
        """What requests needed. `run_control` starts a control, leaves it alone for so many
        seconds and stops it. It returns its name in the journal, or None if it did not start."""
        while doubts := self.doubts():
            proved = [it for it, _, age in doubts if age <= self._watched or it in self._dismissed]
            if proved:
                return [*dict.fromkeys(proved)]
            self._watched = max(max(each.seconds_to_explain(), age) for _, each, age in doubts)
            if (control := run_control(self._watched)) is not None:
                self._controls.append(control)
        return []

    def dismiss(self, names: Collection[str]) -> None:
        """A request has needed these, and has been given up. Only a new attempt counts from now on,
        and it needs no control."""
        self._catch_up()
        self._dismissed.update(names)
        for name in names:
            self._attempts.pop(name, None)

    def why_needed(self, names: Collection[str]) -> str:
        return f"A request needs something outside the run. {self._refusal(names)}"

    def explaining(self, error: str) -> str:
        """The message of an error, with what the guard knows of its possible causes."""
        first, newline, rest = error.partition("\n")
        more = [self._refusal(names)] if (names := self.names()) else []
        if self._reached:
            more.append(f"It was allowed {self._listed(self._reached)}, and may have changed that.")
        elif why_unguarded():
            more.append("It was not guarded, and may have changed another database.")
        return "\n".join([first, *more]) + newline + rest

    def notes(self, with_refusals: bool = True) -> list[str]:
        notes = []
        if (names := self.names()) and with_refusals:
            refused = self._listed({name: self._refused[name] for name in names})
            notes.append(
                f"deadheat refused {refused}, which no request needed. To let it through, "
                f"{self._how_to_allow(names)}"
            )
        if self._reached:
            notes.append(
                f"The run was allowed {self._listed(self._reached)}. What it changed there was "
                "neither restored nor compared."
            )
        if why_unguarded():
            notes.append(
                "The run could not be guarded here. Whatever it reached besides the scratch "
                "database was neither restored nor compared."
            )
        return notes

    def _refusal(self, names: Collection[str]) -> str:
        return (
            f"deadheat refused {self._listed({name: self._refused[name] for name in names})}, "
            "since a run reaches only what it started. The application must use the database in "
            "$DATABASE_URL, and stand-ins for other services. Or, if that is safe to use and "
            f"change many times over, {self._how_to_allow(names)}"
        )

    def _listed(self, uses: dict[str, str]) -> str:
        each = [how if name == EVERYTHING else f"{how} {name}" for name, how in uses.items()]
        rest = [f"{len(each) - _MOST_NAMED} more"] * (len(each) > _MOST_NAMED)
        return " and ".join(each[:_MOST_NAMED] + rest)

    def _how_to_allow(self, names: Collection[str]) -> str:
        new = [*map(self._allow.entry_for, names)][:_MOST_NAMED]
        line = f"allow = {json.dumps([*self._allow.entries, *new], ensure_ascii=False)}"
        if self._in_race_file:
            return f"put this at the top of the race file: {line}"
        flags = shlex.join(word for entry in new for word in ("--allow", entry))
        return f"pass {flags}, or put this in [tool.deadheat]: {line}"

    def _of_control(self, name: str) -> Attempts:
        latest = self._controls[-1] if self._controls else ""
        return self._attempts.get(name, {}).get(latest, Attempts())

    def _catch_up(self) -> None:
        for event in self._journal.events(self._events_read):
            self._events_read += 1
            if event.kind == "refused":
                self._refused[event.name] = event.detail
                self._vacant[event.name] = self._vacant.get(event.name, event.place) and event.place
                by_command = self._attempts.setdefault(event.name, {})
                attempts = by_command.setdefault(event.command, Attempts())
                if event.command in self._up_since:
                    attempts.ages.append(max(event.time - self._up_since[event.command], 1e-6))
                else:
                    attempts.starting += 1
            elif event.kind == "reached":
                self._reached[event.name] = event.detail
            elif event.kind == "up":
                self._up_since[event.command] = event.time
            elif event.kind == "own":
                self._own.add(event.place)
            elif event.kind == "temporary":
                self.temporary_files.append(event.name)
