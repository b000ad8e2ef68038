"""Requests that a test made in process, as a subject. Each actor is a fork of that process."""

from __future__ import annotations

import shutil
import socket
import time
from contextlib import ExitStack, closing
from typing import Any

from ....targets.actor import Actor, Reply
from ....targets.database_source import DatabaseSource
from ....targets.launcher import launch
from ....targets.recording.instance import Opening, Outcome
from ....targets.rows import Rows
from ....targets.scratch_database import Database
from ....targets.secrets import remember_credentials
from ....targets.snapshot import Change
from ....targets.stepping.stepped_actor import Script
from ...oracles.serial.answers import Answer, reply
from ...search.schedule import Schedule
from ...search.subject import Act
from ..calls.settings import RaceSettings, Terms
from ..calls.trial import CallsTrial
from ..calls.verdicts import Inconclusive
from ..service.client import Failure, parsed
from ..service.group_subject import ACTORS, GroupSubject
from ..service.race_file import Call
from ..service.refused import NeedsOutside
from .request import RecordedRequest

TERMS = Terms(
    call="request",
    give_a_check="Race it with the fixture race, and a check",
    in_reset="in a test of your own with the fixture race",
    use_the_url="Have the application connect only through Python's drivers",
)
_MAIL = "(outside mail)"


class InProcessSubject(GroupSubject):
    may_send_late_sql = False

    def __init__(
        self,
        settings: RaceSettings,
        source: DatabaseSource,
        stack: ExitStack,
        forked_test: socket.socket,
        opening: Opening,
        rows: Rows,
    ) -> None:
        """The database of `opening` has its tables, and is given the rows."""
        self._forked_test, self._opening = forked_test, opening
        with closing(source.sql_session(opening.database)) as sql:
            sql.load_rows(rows)
        super().__init__(settings, source, opening.database, stack)
        self.snapshot.sessions = [*self.snapshot.sessions, *sql.sessions]
        self.snapshot.take()
        self.scheduler.reuse_sessions()
        self._actors = self.scheduler.ensure_actors(ACTORS)
        self.keep_gaps_so_far()

    def end_of_log(self) -> str:
        return ""

    def remedy_for_memory(self, call: Call) -> str:
        return "It may be a cache, a rate limit, or a mock with a list of answers."

    def _start_actor(self, name: str, database: Database, stepped: bool) -> Actor:
        actor = _Instance(name, *launch(self._forked_test))
        actor.what = "The copy of the test's process"
        actor.tell(self._opening._replace(database=database))
        return actor

    def _set_up(self) -> None:
        raise Inconclusive("It changes the schema in a way that cannot be undone.")

    def _check(self, trial: CallsTrial) -> None:
        """Only the serial orders judge."""

    def _restore(self, shift: int) -> None:
        if self._keeps_rows:
            return
        super()._restore(shift)
        for each in self._opening.folder.iterdir():
            shutil.rmtree(each) if each.is_dir() else each.unlink()
        if self.group.repeats:
            script = [*_script_of(self.group.calls[0])] * self.group.repeats
            self.scheduler.call_freely(self._actors[0], script)

    def _make_calls(self, act: Act) -> Schedule:
        self.scheduler.reset(list(map(_script_of, self.calls.values())))
        return act(self.scheduler)

    def _outcomes(self) -> dict[str, Outcome]:
        replies = ((it.name, each.ok) for it in self.scheduler.actors for each in it.replies)
        return {actor: outcome for actor, outcome in replies if outcome is not None}

    def _results(self) -> tuple[dict[str, Any], dict[str, BaseException]]:
        results: dict[str, Answer | Failure | None] = dict.fromkeys(self.calls)
        for actor, outcome in self._outcomes().items():
            if outcome.refused:
                raise NeedsOutside(outcome.refused)
            results[actor] = answer = reply(outcome.status, outcome.headers, outcome.body)
            remember_credentials([parsed(answer), *({k: v} for k, v in outcome.headers)])
            if answer.is_crash:
                results[actor] = Failure(f"HTTP {answer.status}", outcome.error)
        return results, {actor: it for actor, it in results.items() if isinstance(it, Failure)}

    def _sent_outside(self) -> dict[str, Change]:
        mails = [mail for each in self._outcomes().values() for mail in each.mails]
        return {_MAIL: Change(mails, [])} if mails else {}

    def refuse_unstepped_sql(self) -> None:
        self.scheduler.catch_up()
        if (stray := self.scheduler.unseen.first_stray) is not None:
            raise NeedsOutside(
                f"It sends `{stray[1]}` from a thread that outlasts its reply, which cannot be "
                "stepped in process. A race file with record can."
            )

    def run(
        self, act: Act, shift: int = 0, trusted: bool = True, logged: bool = True
    ) -> CallsTrial:
        trial = super().run(act, shift, trusted, logged)
        log = "\n".join(each.log for each in self._outcomes().values())
        trial.service_log = lambda: log
        return trial


class _Instance(Actor):
    def reply(self, message: tuple[Any, ...]) -> Reply:
        """By our own clock, since the test may have stopped the instance's."""
        start = self._since
        return super().reply(message)._replace(start=start, end=time.monotonic_ns())


def _script_of(call: Call) -> Script:
    assert isinstance(call, RecordedRequest)
    return [("run", {"number": call.number})]
