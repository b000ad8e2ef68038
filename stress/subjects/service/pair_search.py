"""All that is raced for one pair of calls.

The pair meets on one instance of the service, and across two. It meets again just before each limit
that repeating one of its calls runs into. A third call joins it where two prove nothing.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ....models.result import Finding, Run
from ....models.scenario import actor_name
from ....reports.replay_file import RaceReplay
from ...findings.flaws import Flaw, Rank
from ..calls.race import Failed, Race
from ..calls.verdicts import Coverage, Inconclusive, OutOfBudget
from .baseline import Baseline
from .call_group import CallGroup
from .group_subject import GroupSubject
from .observations import AnswersSeen, Meetings
from .race_file import Call

_BREAKS_A_RULE = re.compile("duplicate|constraint|deadlock|serialize", re.IGNORECASE)
_ONE_AT_A_TIME = "The service ran them one at a time, so nothing was raced on one instance."
_NEEDS_BOTH = (
    "It takes two instances of the service: on one, this did not happen. If the service only ever "
    "runs as one process, set instances = 1."
)
_STEPPED_APART = (
    "It was stepped across two instances of the service. If the service only ever runs as one "
    "process, and has a lock of its own, set instances = 1."
)


class Found(NamedTuple):
    finding: Finding
    group: CallGroup
    #: Its place among the findings of its pair, from 1, and a key that sorts it among all.
    number: int
    severity: tuple[int, ...]


@dataclass
class PairResult:
    names: str
    run: Run
    answers: AnswersSeen = field(default_factory=AnswersSeen)
    found: list[Found] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Those whose search has ended with no finding.
    passed: list[CallGroup] = field(default_factory=list)
    only_sampled: bool = False
    #: Why it is inconclusive, if it is.
    reason: str | None = None
    is_out_of_budget: bool = False
    #: The time spent on the schedules with up to one preemption, and then on the rest.
    seconds: list[float] = field(default_factory=list)
    is_done: bool = False
    #: For recorded requests that turn out to have nothing to race for: none writes, or neither
    #: uses a table that the other changes.
    is_needless: bool = False

    @property
    def needs_a_quiet_machine(self) -> bool:
        """Whether other workers may have had a part in it, by taking cores or connections.

        Only a search that stepped every schedule, or a finding that always repeats, cannot depend
        on that. A crash can, since it may be a timeout or a server that is full, unless the
        database has said that a rule was broken.
        """
        findings = [each.finding for each in self.found]
        return bool(self.run.bursts or self.only_sampled or self.reason) or any(
            _may_be_overload(each) or each.repeated is None or len(set(each.repeated)) > 1
            for each in findings
        )


def _may_be_overload(finding: Finding) -> bool:
    errors = (each.result for each in finding.steps if each.result.startswith("error"))
    return finding.rank == Rank.CRASH and not any(map(_BREAKS_A_RULE.search, errors))


class PairSearch:
    def __init__(
        self,
        subject: GroupSubject,
        baseline: Baseline,
        pair: Sequence[Call],
        deadline: float,
        replay: tuple[RaceReplay, CallGroup] | None,
    ) -> None:
        self._subject, self._baseline, self._deadline = subject, baseline, deadline
        self._pair, self._replay = CallGroup(tuple(pair)), replay
        self.result = PairResult(self._pair.names, Run("contend", "", subject.source.kind))
        self.result.run.exhaustive = True
        self._flaws: list[Flaw] = []
        #: What the plain pair has shown, on one instance and across two.
        self._meetings: list[Meetings] = []
        self._covered: list[str] = []
        self._edge_was_sampled = False
        self._stages = self._search()

    def advance(self) -> None:
        """The first call plays the schedules with up to one preemption, and the second the rest."""
        result, start = self.result, time.monotonic()
        try:
            result.is_done = not next(self._stages, False)
        except Inconclusive as why:
            result.is_done, result.run.exhaustive = True, False
            result.run.inconclusive = str(why)
            result.is_out_of_budget = isinstance(why, OutOfBudget)
            result.reason = f"{result.names}: {why}"
        result.seconds.append(time.monotonic() - start)
        result.run.seconds = round(result.run.seconds or sum(result.seconds) * result.is_done, 3)
        result.run.covered = ": ".join(filter(None, (result.names, "; ".join(self._covered))))

    def _search(self) -> Iterator[bool]:
        begun = []
        for group in self._groups():
            if next(race := self._race(group), False):
                begun.append(race)
            if self._is_settled:
                break
        # A race that has a finding does not pause, so none is lost here.
        if begun and not self._is_settled:
            yield True
        for race in begun:
            if not self._is_settled:
                next(race, None)
        if not self.result.found and (three := self._group_of_three()):
            for _ in self._race(three):
                pass
        self._refuse_nothing_raced()

    @property
    def _is_settled(self) -> bool:
        """Nothing is worse than wrong rows, and a replay asks only whether its finding recurs."""
        worst = any(each.rank == Rank.ROWS for each in self._flaws)
        has_hung = self._subject.stuck_trial is not None
        return worst or (bool(self._flaws) and (has_hung or self._replay is not None))

    @property
    def _met_freely_on_one_instance(self) -> bool:
        """If so, every schedule with one preemption was played there, and would have shown what the
        calls share outside the database. Across instances, footprints then suffice."""
        is_stepped = self._subject.steps_one_instance and self._replay is None
        return is_stepped and bool(self._meetings) and not self._meetings[0].waited

    def _groups(self) -> Iterator[CallGroup]:
        if self._replay is not None and self._can_play(self._replay[1]):
            yield self._replay[1]
        yield from (it for it in self._usual_groups() if not self._replay or it != self._replay[1])

    def _usual_groups(self) -> Iterator[CallGroup]:
        pair, shares = self._pair, self._subject.steps_one_instance
        # Commands are processes of their own in any case.
        apart = [pair.apart()] * (self._baseline.runs_apart and (pair.has_requests or not shares))
        skips_bursts = bool(apart) and self._subject.skips_bursts
        yield from [pair, *apart] if shares else [*apart, *[pair] * (not skips_bursts)]
        first, second = pair.calls
        for calls in [pair.calls, (second, first)][: 1 + (first is not second)]:
            if first is second or self._baseline.write_the_same_table(*calls):
                for repeats in self._baseline.edges(calls[0]):
                    yield (apart or [pair])[0]._replace(calls=calls, repeats=repeats)

    def _can_play(self, group: CallGroup) -> bool:
        return not group.instances or self._baseline.start(group)

    def _group_of_three(self) -> CallGroup | None:
        """Two calls prove nothing about the code that runs after a conflict, such as a retry, since
        the other call has ended by then. Nor do they about a limit that both stay below."""
        if all(each.was_sampled for each in self._meetings):
            # Their paths vary by themselves, and so tell nothing.
            return None
        first, second = self._pair.calls
        writes_again = {name for each in self._meetings for name in each.write_after_a_conflict}
        never_met = first is second and not any(each.had_a_conflict for each in self._meetings)
        if first.name in writes_again:
            three = CallGroup((second, second, first))
        elif second.name in writes_again or (never_met and self._may_have_a_limit(first)):
            three = CallGroup((first, first, second))
        else:
            return None
        # A third instance takes time to start, so it is used only where one would not do.
        shares = self._subject.steps_one_instance
        if self._baseline.runs_apart and (not shares or any(it.waited for it in self._meetings)):
            if self._baseline.start(three.apart()):
                return three.apart()
            self.result.notes.append(f"{three.names}: A third instance did not start.")
        return three

    def _may_have_a_limit(self, call: Call) -> bool:
        is_stepped = any(each.was_stepped for each in self._meetings)
        return is_stepped and self._baseline.writes(call) and not self._baseline.edges(call)

    def _race(self, group: CallGroup) -> Iterator[bool]:
        """It pauses once at most."""
        subject = self._subject
        if time.monotonic() >= self._deadline:
            raise OutOfBudget(f"The budget ran out before {group.names}. Raise --budget.")
        subject.choose(group, self.result.answers)
        meetings, pinned = subject.meetings, self._replay and self._replay[1] == group
        is_plain = len(group.calls) == 2 and not group.repeats
        subject.shares_memory = not (group.instances and self._met_freely_on_one_instance)
        self._meetings += [meetings] * is_plain
        if group.instances or not is_plain:
            # A fault shows the same wherever the other call runs.
            has_fault = bool(pinned and self._replay and self._replay[0].fault)
            subject.settings = replace(subject.settings, faults=has_fault)
        race = Race(subject, self._deadline)
        replay = self._replay[0] if self._replay and pinned else None
        order, fault = (replay.order, replay.fault) if replay else (None, None)
        for _ in race.in_stages(order, fault):
            take_up = subject.set_aside()
            yield True
            take_up()
        if isinstance(race.ending, Coverage):
            self._add_coverage(group, race.ending, meetings)
        elif race.ending.took_no_race and not is_plain:
            # The user wrote the invariants for two calls, and these are more.
            self.result.notes.append(
                f"{_title(group)}: It was not raced, since the calls fail that way even one after "
                "another."
            )
        else:
            is_compared = subject.steps_one_instance and not pinned
            if group.instances and is_compared and not is_plain:
                # A finding that takes only one instance is the simpler one to show.
                for _ in self._race(group._replace(instances=())):
                    pass
            self._add_findings(group, race.ending, _NEEDS_BOTH if is_compared else _STEPPED_APART)

    def _add_findings(self, group: CallGroup, failed: Failed, on_instances: str) -> None:
        result = self.result
        result.notes += [f"{_title(group)}: {note}" for note in failed.notes]
        result.run.exhaustive = False
        if any(each.trial.order for each in failed.found):
            result.run.engine = "explore"
        for evidence in (each for each in failed.found if each.flaw.adds_to(self._flaws)):
            finding = evidence.finding(result.run.database)
            if not result.found:
                self._covered.append(", ".join([*group.circumstances, finding.where]))
            finding.routes = {actor_name(n): call.route for n, call in enumerate(group.calls)}
            finding.where = f"{_title(group)}, {finding.where}"
            if group.instances and group.has_requests and not failed.took_no_race:
                finding.summary += f"\n{on_instances}"
            result.found.append(
                Found(finding, group, len(result.found) + 1, evidence.flaw.severity)
            )
        self._flaws += [each.flaw for each in failed.found]

    def _add_coverage(self, group: CallGroup, covered: Coverage, meetings: Meetings) -> None:
        result, part = self.result, covered.as_run()
        result.passed.append(group)
        result.run.add(part)
        result.run.engine = "explore" if result.run.schedules else "contend"
        result.run.seconds += part.seconds
        result.run.preemptions = min(
            covered.preemptions, result.run.preemptions or covered.preemptions
        )
        result.run.exhaustive &= part.exhaustive
        circumstances = [group.names] * (len(group.calls) > 2) + group.circumstances
        self._covered.append(", ".join([*circumstances, part.covered]))
        meetings.was_sampled = covered.sampled or bool(covered.bursts)
        # Across instances, the statements meet in every order in which they can on one.
        plain = min((each.was_sampled for each in self._meetings), default=False)
        self._edge_was_sampled |= meetings.was_sampled and bool(group.repeats)
        result.only_sampled = plain or self._edge_was_sampled
        is_three = len(group.calls) > 2
        result.notes += [
            f"{group.names}: {note}"
            if is_three and note in covered.notes and note not in result.notes
            else note
            for note in covered.remarks
        ]
        if self._subject.settings.has_check and meetings.failures:
            result.notes.append(
                f"{_title(group)}: {meetings.failures} calls ended in a server error, which the "
                "invariants allow."
            )

    def _refuse_nothing_raced(self) -> None:
        if self.result.found or not all(each.ran_one_at_a_time for each in self._meetings):
            return
        if self._subject.wants_instances:
            raise Inconclusive(f"{_ONE_AT_A_TIME} {self._baseline.why_not_apart}")
        self.result.notes.append(f"{_ONE_AT_A_TIME} That is safe only while there is no other.")


def _title(group: CallGroup) -> str:
    return ", ".join([group.names, *group.circumstances])
