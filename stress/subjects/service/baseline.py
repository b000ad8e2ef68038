"""Making each call with nobody to race, to see that racing it will mean something."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from ....models.errors import UsageError
from ...oracles.serial.answers import Answer
from ..calls.trial import CallsTrial, brief
from ..calls.verdicts import Inconclusive
from .call_group import CallGroup
from .group_subject import GroupSubject
from .limits import edges_in
from .observations import AnswersSeen
from .race_file import Call


class Baseline:
    def __init__(self, subject: GroupSubject) -> None:
        self._subject = subject
        #: Each call's first trial, by its name.
        self.first: dict[str, CallsTrial] = {}
        #: What the calls answered with nobody to race.
        self.answers = AnswersSeen()
        #: Whether each call can be given an instance of its own, and if that was wanted, why not.
        self.runs_apart, self.why_not_apart = False, ""
        self._edges: dict[str, list[int]] = {}

    def try_out(self, calls: Collection[Call]) -> None:
        subject = self._subject
        for call in calls:
            self._run_first(call)
        while subject.may_send_late_sql and {it.likeness for it in calls} - subject.listened_to:
            with subject.may_start_again():
                subject.background.listen_after_each_call()
                if any(map(self._sent_no_sql, calls)):
                    subject.background.listen_before_a_pass()
                subject.background.sort_out()
                subject.listened_to.update(call.likeness for call in calls)
        for call in calls:
            if call.label in subject.background.delays or self._sent_no_sql(call):
                self._run_first(call)
            if self._sent_no_sql(call):
                # Until this time, its late SQL may always have come before it counted as ended.
                with subject.may_start_again():
                    subject.background.listen_before_a_pass()
                    subject.background.sort_out()
                self._run_first(call)
            self._refuse_no_sql(call)
            self.refuse_memory(call)
        if subject.wants_instances:
            why = subject.why_not_started(1) or self._why_unlike_the_first(calls)
            self.runs_apart = not why
            if why:
                subject.stop_other_instances()
                self.why_not_apart = f"It was not raced across two instances, since {why}"

    def _why_unlike_the_first(self, calls: Collection[Call]) -> str | None:
        """A second instance lacks what the first keeps in memory, such as who has logged in."""
        for call in calls:
            try:
                first, trial = self.first[call.name], self.alone(call, (1,), AnswersSeen())
            except UsageError as error:
                return f"the second failed. {error}"
            if trial.stuck:
                return f"{call.label} never ended on the second."
            if self._gist(first, trial) != self._gist(trial, first):
                return (
                    f"{call.label} gave {self._text(first)} on the first, and "
                    f"{self._text(trial)} on the second."
                )
            if not trial.statements():
                return f"no statement of {call.label} could be held there."
        return None

    def start(self, group: CallGroup) -> bool:
        """Whether all of its instances run."""
        return self.runs_apart and not any(map(self._subject.why_not_started, group.instances))

    def edges(self, call: Call) -> list[int]:
        """How often to make the call, to be just before each limit that it runs into."""
        subject = self._subject
        sees_sql = subject.steps_one_instance
        is_apart = self.runs_apart and not sees_sql
        while call.name not in self._edges:
            with subject.may_start_again():
                subject.choose(CallGroup((call,), (1,) * is_apart), AnswersSeen())
                sees_writes = subject.steps or not subject.settings.has_check
                self._edges[call.name] = edges_in(subject.repeat(), sees_sql, sees_writes)
        return self._edges[call.name]

    @property
    def sees_writes(self) -> bool:
        """With invariants and no statements in sight, nothing tells what a call has written."""
        return self._subject.steps_one_instance or not self._subject.settings.has_check

    def writes(self, call: Call) -> bool:
        return self.wrote(self.first[call.name])

    def write_the_same_table(self, one: Call, other: Call) -> bool:
        """With invariants no rows are read, so then any two writers may."""
        if self._subject.settings.has_check:
            is_seen = self._subject.steps_one_instance
            return not is_seen or (self.writes(one) and self.writes(other))
        return bool(self.first[one.name].changes.keys() & self.first[other.name].changes.keys())

    def _run_first(self, call: Call) -> None:
        trial, log = self.alone(call), self._subject.end_of_log
        self.first[call.name] = trial
        if trial.stuck:
            raise Inconclusive(
                f"{call.label} never ended, even with nobody to race. If it is just slow, raise "
                f"--timeout.{log()}"
            )
        if trial.errors:
            raise UsageError(
                f"{call.label} fails even with nobody to race: {trial.results['a']}.{log()}"
            )

    def _sent_no_sql(self, call: Call) -> bool:
        is_seen = self._subject.steps_one_instance
        return is_seen and not self.first[call.name].statements()

    def _refuse_no_sql(self, call: Call) -> None:
        trial, log = self.first[call.name], self._subject.end_of_log
        result = trial.results["a"]
        if self._sent_no_sql(call):
            who = "The command" if call.run else "The service"
            problem = f"{call.label} gave {brief(result)}, and sent no SQL to the scratch database."
            remedy = f"{who} must use the database in $DATABASE_URL."
            if call.name not in self.answers.succeeded:
                remedy = "Correct the call, or log in first with a [[before]]."
            raise UsageError(f"{problem} {remedy}{log()}")

    def refuse_memory(self, call: Call) -> None:
        """From the same rows, a call must go as it did the first time."""
        first = self.first[call.name]
        # It gets a second try, in case background work was put down to it in the first.
        for _ in range(2):
            again = self.alone(call)
            if self._gist(first, again) == self._gist(again, first):
                return
        raise Inconclusive(
            f"The application keeps state outside the database, as in memory. From the same "
            f"rows, {call.label} first gave {self._text(first)}, and later {self._text(again)}. "
            f"{self._subject.remedy_for_memory(call)}{self._subject.end_of_log()}"
        )

    def wrote(self, trial: CallsTrial) -> bool:
        """Going by its statements, or if none were seen, by the tables."""
        if not trial.statements():
            return bool(trial.changes)
        background = self._subject.scheduler.unseen.background
        return any(
            each.rows != 0 and (each.parsed.shape not in background or trial.changes)
            for each in trial.statements()
            if each.parsed.kind in ("data", "other")
        )

    def alone(
        self, call: Call, instances: tuple[int, ...] = (), answers: AnswersSeen | None = None
    ) -> CallsTrial:
        while True:
            with self._subject.may_start_again():
                self._subject.choose(CallGroup((call,), instances), answers or self.answers)
                return self._subject.run_serially([0])

    def _gist(self, trial: CallsTrial, other: CallsTrial) -> Hashable:
        """As far as it can be compared with the other, which may not have been stepped."""
        result = trial.results["a"]
        is_alike = bool(trial.statements()) == bool(other.statements())
        wrote = self.wrote(trial) if is_alike else bool(trial.changes)
        return result.status if isinstance(result, Answer) else str(result), wrote

    def _text(self, trial: CallsTrial) -> str:
        return f"{trial.result_text('a')} ({'with' if self.wrote(trial) else 'without'} a write)"
