"""The queue calls that are worth racing, and where the specification says that each leads."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ..calls import Calls, Transition
from ..history import Operation
from ..profile import Profile
from ..scenario import Request, Scenario
from .operations import FENCES, PUTS, TAKES
from .requests import Queue, receipt_name
from .specification import ABSENT, JobCall, Specification, State
from .timeline import SECOND, Timeline

#: The states that scenarios start from, by what has become of each job.
_STATES = {
    (): "empty",
    ("ready",): "one job ready",
    ("ready", "ready"): "two jobs ready",
    ("running",): "running",
    ("running", "ready"): "one running and one ready",
    ("running", "running"): "two running",
    ("done",): "done",
    ("failed",): "failed",
    ("failed and due",): "failed and due again",
    ("expired",): "expired",
    ("swept",): "swept",
    ("swept and due",): "swept and due again",
    ("taken over",): "taken over",
}
_BATCH = 2


class Job(NamedTuple):
    name: str
    state: State = ABSENT
    #: Its attempts, each as its worker and the name of its receipt.
    takes: tuple[tuple[str, str], ...] = ()
    #: When a sweep found its attempt expired.
    swept: int | None = None


class QueueState(NamedTuple):
    jobs: tuple[Job, ...] = ()
    now: int = 0


class QueueCalls(Calls):
    contract = "queue"
    initial = QueueState()

    def __init__(self, profile: Profile, key: int = 1) -> None:
        self._queue = queue = Queue(profile, f"q{key}")
        #: A store may want job ids that are unique across queues, and a worker keeps to one actor.
        self._job, self._receipt = ("j", "t") if key == 1 else ("k", "u")
        self._workers = ("first", "second") if key == 1 else ("third", "fourth")
        #: The standings in which a store must hand a job out, whether or not it backs off.
        self._due = {"ready", "failed and due", "swept and due" if queue.sweeps else "expired"}
        self._timeline = Timeline(Profile(ttl=queue.ttl))
        self._spec = Specification(self._timeline, fenced=frozenset(queue.fenced))

    def state_name(self, state: Any) -> str | None:
        return _STATES.get(tuple(self._standing(job, state.now) for job in state.jobs))

    def _standing(self, job: Job, now: int) -> str:
        phase, since = job.state.phase, job.state.earliest
        if phase == "failed":
            return "failed and due" if now > since else "failed"
        if phase != "running":
            return phase
        if not self._timeline.may_have_expired(since, now):
            return "taken over" if len(job.takes) > 1 else "running"
        if job.swept is None:
            return "expired"
        return "swept and due" if now > job.swept else "swept"

    def moves(self, state: QueueState) -> list[Request]:
        queue, taken = self._queue, sum(len(job.takes) for job in state.jobs)
        moves = [queue.put(f"{self._job}{len(state.jobs) + 1}")]
        moves.append(queue.take(self._workers[taken % 2], f"{self._receipt}{taken + 1}"))
        moves += [queue.wait()] * queue.expires + queue.reap() + self._settles(state)
        steps = ((each, self.step(state, each)) for each in moves)
        return [each for each, step in steps if step and self.state_name(step.state)]

    def choices(self, state: QueueState, actor: str) -> list[Request]:
        queue, gives = self._queue, f"{self._receipt}-{actor}"
        found = [queue.take(actor, gives), queue.put(f"{self._job}-{actor}")]
        found += [queue.take_many(actor, gives, _BATCH)] * queue.batches
        found += [queue.put(f"{self._job}1", "put_once")] * queue.dedupes
        return found + self._settles(state) + queue.reap()

    def _settles(self, state: QueueState) -> list[Request]:
        """By each attempt that has not ended, and where it is fenced by one that was taken over."""
        queue = self._queue
        return [
            queue.settle(op, queue.take(*take))
            for job in state.jobs
            if job.state.phase == "running"
            for take in job.takes
            for op in (queue.settles if take == job.takes[-1] else queue.fenced)
        ]

    def step(self, state: QueueState, request: Request) -> Transition | None:
        op, jobs, now = request.op, list(state.jobs), state.now
        if op == "advance":
            return Transition(
                QueueState(state.jobs, now + request.args["seconds"] * SECOND), False, op
            )
        standings = [self._standing(job, now) for job in jobs]
        changed: dict[int, Job] = {}
        case: Hashable
        if op == "reap":
            expired = [index for index, each in enumerate(standings) if each == "expired"]
            changed = {index: jobs[index]._replace(swept=now) for index in expired}
            case = bool(expired)
        elif op in TAKES:
            for index, job in enumerate(jobs):
                attempt = (request.args["worker"], receipt_name(request, len(changed) + 1))
                # Where time stands still, a failed job is as due as it will ever be.
                due = standings[index] in self._due or not self._queue.expires
                room = due and len(changed) < request.args.get("limit", 1)
                if room and (after := self._after(job, "take", attempt, now)):
                    changed[index] = Job(job.name, after, (*job.takes, attempt))
            # A store finds new jobs one way, and may find those that came back another.
            case = tuple(standings[index] for index in changed)
        elif op in PUTS:
            names = [job.name for job in jobs]
            if request.args["job"] not in names:
                jobs.append(Job(request.args["job"]))
            index = [job.name for job in jobs].index(request.args["job"])
            if after := self._after(jobs[index], op, None, now):
                changed[index] = Job(jobs[index].name, after)
            case = (bool(changed), index < len(names) and standings[index] in ("ready", "done"))
        else:
            attempt = (request.args["worker"], request.args["receipt"])
            owners = [index for index, job in enumerate(jobs) if attempt in job.takes]
            if not owners:
                return None
            job = jobs[index := owners[0]]
            if after := self._after(job, op, attempt, now):
                changed[index] = Job(job.name, after, job.takes)
            live = standings[index] in ("running", "taken over")
            case = "stale" if attempt != job.takes[-1] else "live" if live else "lapsed"
        jobs = [changed.get(index, job) for index, job in enumerate(jobs)]
        # The order in which two actors put their jobs makes no other state.
        jobs.sort(key=lambda job: (len(job.name), job.name))
        result = tuple(job.name for job in changed.values())
        return Transition(QueueState(tuple(jobs), now), bool(changed), case, result)

    def _after(
        self, job: Job, kind: str, attempt: tuple[str, str] | None, now: int
    ) -> State | None:
        """The job's state if the call succeeds, or None if the specification forbids that."""
        call = JobCall(now, now, False, kind, Operation("", kind, {}, now, now), attempt, True)
        after = self._spec.step(job.state, call)
        after = after[0] if isinstance(after, list) else after
        return after if isinstance(after, State) and after is not job.state else None

    def look(self) -> list[Request]:
        """Every call that shows a queue also changes it."""
        return []

    def opening(self, requests: Sequence[Request]) -> list[Request]:
        return self._queue.create()

    def closing(self, requests: Sequence[Request]) -> list[Request]:
        return self._queue.drain(len({each.args["job"] for each in requests if each.op in PUTS}))

    def after_a_fault(self, write: Request) -> list[list[Request]]:
        """A worker's calls end with its instance, and a second put would be a second job. So only
        put_once is retried. It also shows whether a finished job still counts as unfinished."""
        queue = self._queue
        again = [queue.put(f"{self._job}1", "put_once")] * queue.dedupes
        drain = [*queue.drain(_BATCH), *again]
        return [drain, [write, *drain]] if write.op == "put_once" else [drain]

    def shared(self, one: Request, other: Request) -> Hashable:
        return one.op == other.op == "put_once"

    def title(self, request: Request) -> str:
        return request.op + (f" by {request.args['worker']}" if request.op in FENCES else "")

    def extra_races(self) -> Iterator[Scenario]:
        """Races in which one actor makes two calls between two statements of the other's one."""
        queue = self._queue
        puts = [queue.put(f"j{number}") for number in (1, 2, 3)]
        first, a, b = queue.take("first", "t1"), queue.take("a", "t-a"), queue.take("b", "t-b")
        for op in queue.settles[:2]:
            scripts = [[a], [b, queue.settle(op, b)]]
            yield self.scenario(f"take against a take and its {op}", puts[:1], scripts)
        if queue.batches:
            scripts = [[queue.take_many(actor, f"t-{actor}", _BATCH)] for actor in "ab"]
            yield self.scenario("two batches of three jobs", puts, scripts)
        if queue.profile.holds("fifo"):
            yield self.scenario("two puts against a take", [], [puts[:2], [b]])
        if not queue.expires:
            return
        expired = [puts[0], first, queue.wait()]
        if queue.sweeps:
            returns = queue.reap() + [queue.settle("fail", first)] * ("fail" in queue.settles)
            for each in returns:
                scripts = [queue.reap(), [each, b]]
                yield self.scenario(
                    f"reap against a {each.op} and a take, expired", expired, scripts
                )
            for op in queue.settles:
                scripts = [[queue.settle(op, first)], [*queue.reap(), b]]
                yield self.scenario(f"{op} against a reap and a take, expired", expired, scripts)

    def extra_crowds(self, actors: Sequence[str]) -> Iterator[Scenario]:
        queue, workers = self._queue, actors[:4]
        puts = [queue.put(f"j{number + 1}") for number in range(len(workers) + 1)]
        scripts = []
        for worker in workers:
            takes = [queue.take(worker, f"t-{worker}{number}") for number in (1, 2)]
            scripts.append([takes[0], queue.settle("ack", takes[0]), takes[1]])
        yield self.scenario("workers that take and ack", puts, scripts)
