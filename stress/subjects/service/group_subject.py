"""Calls that are raced in small groups, one group after another, on one database."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from ....models.scenario import actor_name
from ....targets.database_source import DatabaseSource
from ....targets.scratch_database import Database
from ....targets.stepping.stepped_actor import SteppedActor
from ....targets.stepping.unseen import CLIENT_WAIT
from ...search.subject import Act
from ..calls.settings import RaceSettings
from ..calls.subject import SAMPLES, CallsSubject, StartAgain
from ..calls.trial import CallsTrial
from .call_group import CallGroup
from .observations import AnswersSeen, Meetings
from .race_file import Call

#: The actors of the largest group.
ACTORS = tuple(map(actor_name, range(3)))
#: When two of three calls wait for one lock, the server picks who goes on. So some sampling is
#: usual for three, and is no sign of a service that does not repeat itself.
_SAMPLES_OF_THREE = 40


class GroupSubject(CallsSubject):
    """A subclass runs the application, and puts the scheduler's actors into `_actors`."""

    #: Whether calls can be stepped without being given instances of their own.
    steps_one_instance = True
    #: Whether calls are to be given such instances too, and whether that is all, where it is the
    #: only way to step them.
    wants_instances = skips_bursts = False
    #: Whether SQL that follows a call's reply can be stepped, and so is listened for.
    may_send_late_sql = True
    _actors: list[SteppedActor]

    def __init__(
        self,
        settings: RaceSettings,
        source: DatabaseSource,
        database: Database,
        stack: ExitStack,
        shares_connections: bool = False,
    ) -> None:
        super().__init__(settings, source, database, stack, shares_connections)
        self._given_settings = settings
        #: What is being raced, and its calls by their actors' names.
        self.group = CallGroup(())
        self.calls: dict[str, Call] = {}
        self.on_trial: Callable[[CallGroup], None] = lambda group: None
        #: By name, every call that has been chosen so far.
        self._chosen: dict[str, Call] = {}
        #: The likenesses of the calls that have been listened to for SQL after their replies.
        self.listened_to: set[str] = set()
        self._answers, self.meetings = AnswersSeen(), Meetings()
        #: Those that every group's result has.
        self._common_gaps: dict[str, None] | None = None
        #: Set while a call is being repeated on the rows that it has left.
        self._keeps_rows = False
        #: Whether a fault may have ended the application.
        self._struck = False

    @abstractmethod
    def end_of_log(self) -> str:
        """For the end of an error's message."""

    @abstractmethod
    def remedy_for_memory(self, call: Call) -> str:
        """A sentence, for a call that depends on state outside the database."""

    def why_not_started(self, instance: int) -> str | None:
        """Start one more instance. If that fails, this completes "… since"."""
        return None

    def stop_other_instances(self) -> None: ...

    def choose(self, group: CallGroup, answers: AnswersSeen) -> None:
        """This is raced from now on, and what its calls answer is added to `answers`."""
        self.settings = self._given_settings
        self._give_to_actors(group)
        self._answers, self.meetings, self.usual = answers, Meetings(), None
        self._chosen |= {call.name: call for call in group.calls}
        self.scheduler.unseen.forget_unstepped_orders()
        if self._common_gaps is not None:
            self._set_gaps(self._common_gaps)

    def keep_gaps_so_far(self) -> None:
        """Each later group starts with just these, whatever this worker has raced before it."""
        self._common_gaps = dict(self.scheduler.unseen.gaps)

    def _set_gaps(self, gaps: dict[str, None]) -> None:
        self.scheduler.unseen.gaps = dict(gaps)
        # This words the note on background statements again, for all that are known by now.
        self.scheduler.unseen.forget_background(())

    def set_aside(self) -> Callable[[], None]:
        """Returns what chooses the current group again, with all that is known of it."""
        unseen, group, gaps = self.scheduler.unseen, self.group, dict(self.scheduler.unseen.gaps)
        known = self.settings, self._answers, self.meetings, self.usual, self.moves_ids
        unstepped, shares_memory = unseen.unstepped_orders, self.shares_memory

        def take_up() -> None:
            self.settings, self._answers, self.meetings, self.usual, self.moves_ids = known
            unseen.unstepped_orders, self.shares_memory = unstepped, shares_memory
            self._give_to_actors(group)
            self._set_gaps(gaps)

        return take_up

    def repeat(self) -> Iterator[CallsTrial]:
        """Make the one chosen call without end, each time on the rows that it has left."""
        yield self.run_serially([0])
        while True:
            self._keeps_rows = True
            try:
                trial = self.run_serially([0])
                if not self._keeps_rows:
                    raise StartAgain
            finally:
                self._keeps_rows = False
            yield trial

    def _give_to_actors(self, group: CallGroup) -> None:
        """Unlike `choose`, this keeps what has been learnt of the group that is being raced."""
        self.group, calls = group, group.calls
        self.calls = {actor_name(index): call for index, call in enumerate(calls)}
        labels = {actor: call.label for actor, call in self.calls.items()}
        self.settings = replace(self.settings, labels=labels)
        self.scheduler.actors = self._actors[: len(calls)]
        self.steps = self.steps_one_instance or bool(group.instances)
        is_three = len(calls) > 2
        self.alike = calls.count(calls[0]) if is_three else 0
        self.finish_within = 0 if is_three else CallsSubject.finish_within
        self.samples = _SAMPLES_OF_THREE if is_three else SAMPLES

    def lone_calls(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Of all the calls so far, since SQL may arrive long after its call's own race."""
        # These calls restore the rows, so a call that was being repeated has to start again.
        current, self._keeps_rows = self.group, False
        try:
            for call in list(self._chosen.values()):
                self._give_to_actors(CallGroup((call,)))
                yield from super().lone_calls()
        finally:
            self._give_to_actors(current)

    def needs_bursts(self, missed: int) -> bool:
        # Calls that are served one after the other have no orders but the serial ones.
        is_pair = len(self.calls) == 2 and not self.meetings.ran_one_at_a_time
        return is_pair and super().needs_bursts(missed)

    def run(
        self, act: Act, shift: int = 0, trusted: bool = True, logged: bool = True
    ) -> CallsTrial:
        trial = super().run(act, shift, trusted, logged)
        self._answers.add(self.calls, trial)
        if not self._struck:
            self.meetings.add(self.calls, trial, CLIENT_WAIT in self.scheduler.unseen.gaps)
        self.on_trial(self.group)
        return trial
