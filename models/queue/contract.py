"""The queue contract: its operations, its invariants, and the names in its calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..contract import SHARED, Contract, Ids, Invariant
from ..history import Operation
from ..profile import Profile
from ..scenario import FromLastResult, Request, Scenario
from ..wording import Wording, listed
from .calls import QueueCalls
from .check import check_queues
from .operations import FENCES, OPERATIONS, PUTS, TAKES, deliveries
from .requests import Queue, receipt_name
from .sequences import promised_sequences, sequences

if TYPE_CHECKING:
    from ..machine import Caller, Machine

_TAKEOVER = "no call was made after a takeover"


class _Wording(Wording):
    operations = OPERATIONS

    def call(self, op: str, args: Mapping[str, Any]) -> str:
        """With the receipt, which alone tells two attempts of one worker apart."""
        if op not in FENCES or args.get("receipt") is None:
            return super().call(op, args)
        return f"{super().call(op, args)[:-1]}, {self.value(args['receipt'])})"

    def result(self, op: str, result: Any) -> str:
        if op not in TAKES:
            return "ok" if result is None else self.value(result)
        jobs = [
            self.value(each["job"])
            + ("" if each.get("receipt") is None else f" as {self.value(each['receipt'])}")
            for each in deliveries(result)
        ]
        return listed(jobs) if op == "take_many" else jobs[0] if jobs else "nothing"


class QueueContract(Contract):
    name = "queue"
    operations = OPERATIONS
    invariants = {
        "one-worker": Invariant(
            "A job is not handed out again until its attempt has expired or failed",
            untested="no take was made while a job was running",
        ),
        "only-what-was-put": Invariant("Each job comes from the queue that it was put on"),
        "done-stays-done": Invariant(
            "A job whose ack took effect never returns", untested="no take followed an ack"
        ),
        "no-lost-job": Invariant(
            "With nothing else in flight, a take finds any ready job",
            untested="no take came back empty with nothing else in flight",
        ),
        "redelivery": Invariant(
            "An expired or failed attempt's job is ready again", ("advance", "fail")
        ),
        "put-once": Invariant("Of racing put_once calls, one says true", ("put_once",)),
        "fenced-ack": Invariant(
            "An ack after a takeover changes nothing", ("advance", "fail"), True, _TAKEOVER
        ),
        "fenced-fail": Invariant(
            "A fail after a takeover changes nothing", ("fail",), True, _TAKEOVER
        ),
        "fenced-extend": Invariant(
            "An extend after a takeover changes nothing", ("extend",), True, _TAKEOVER
        ),
        "fifo": Invariant("Takes follow the order of the puts", opt_in=True),
        **SHARED,
    }
    least_test = "a take that hands out a job"
    wording = _Wording()
    caller_argument = "worker"
    sticky = True
    has_common_names = True
    is_one_test_unless_named = True

    check = staticmethod(check_queues)
    calls = staticmethod(QueueCalls)
    sequences = staticmethod(sequences)
    changing_sequences = staticmethod(promised_sequences)

    def key(self, op: str, args: Mapping[str, Any], result: Any = None) -> str | None:
        return args.get("queue")

    def machine(self, profile: Profile, caller: Caller) -> Machine:
        from .machine import QueueMachine

        return QueueMachine(profile, caller)

    def with_ids(self, request: Request, ids: Ids) -> dict[str, Any] | None:
        args = _with_fresh_ids(request, ids)
        if request.op not in FENCES:
            return args
        delivery = ids.given.get(_receipt(request))
        return None if delivery is None else args | delivery

    def following(self, previous: Request, request: Request, ids: Ids) -> dict[str, Any] | None:
        if previous.op != "take" or previous.gives != _receipt(request):
            return None
        delivery = {name: FromLastResult(name) for name in ("job", "receipt")}
        return _with_fresh_ids(request, ids) | delivery

    def with_names(self, request: Request, result: Any, ids: Ids) -> Any:
        if request.op not in TAKES or not result:
            return result
        named = []
        for place, delivery in enumerate(deliveries(result), 1):
            name = receipt_name(request, place)
            ids.given[name] = {"job": delivery["job"], "receipt": delivery.get("receipt")}
            named.append({"job": ids.plain(delivery["job"]), "receipt": name})
        return named if request.op == "take_many" else named[0]

    def named_arguments(self, request: Request, ids: Ids) -> dict[str, Any] | None:
        if request.op not in FENCES:
            return request.args
        delivery = ids.given.get(_receipt(request))
        return None if delivery is None else request.args | {"job": ids.plain(delivery["job"])}

    def is_sound(self, scenario: Scenario, profile: Profile) -> bool:
        """A queue is created before it is used, and a receipt comes from an earlier take."""
        created, given = set(), set()
        for each in scenario.requests():
            if each.op == "create_queue":
                created.add(each.args["queue"])
            elif "create_queue" in profile.ops and each.args.get("queue") not in {*created, None}:
                return False
            if each.op in FENCES and _receipt(each).partition(".")[0] not in given:
                return False
            given.add(each.gives)
        return True

    def fitted(self, scenario: Scenario, profile: Profile, ttl: float | None) -> Scenario:
        """The other target may have another ttl, or differ in `create_queue` and `reap`."""
        made, found_with = list(scenario.requests()), ttl or profile.lifetime
        names = dict.fromkeys(each.args["queue"] for each in made if "queue" in each.args)
        queues, wait = [Queue(profile, name) for name in names], Queue(profile).wait()
        sweeps = [] if any(each.op == "reap" for each in made) else queues
        sweep = [each for queue in sweeps for each in queue.reap()]

        def fit(each: Request) -> list[Request]:
            if each.op != "advance":
                unwanted = each.op == "reap" and each.op not in profile.ops
                return [] if unwanted or each.op == "create_queue" else [each]
            if (share := each.args["seconds"] / found_with) < 2:
                return [replace(each, args={"seconds": round(share * profile.lifetime, 3)})]
            return [wait, *sweep, *[wait] * bool(sweep)]

        before, after = (
            [r for each in part for r in fit(each)] for part in (scenario.before, scenario.after)
        )
        opening = [each for queue in queues for each in queue.create()]
        actors = [
            [each for each in script if each.op != "reap" or each.op in profile.ops]
            for script in scenario.actors
        ]
        if not all(actors):
            # The race was with a sweeper that this target does not have, so the rest run in turn.
            before += [*(each for script in actors for each in script), *after]
            actors, after = [], []
        return replace(scenario, before=[*opening, *before], actors=actors, after=after)

    def outcome(self, operation: Operation) -> str:
        if operation.op in TAKES and operation.error is None:
            return "taken" if operation.ok else "empty"
        return operation.outcome

    def surely_wrote(self, operation: Operation) -> bool:
        return operation.error is None and (operation.op == "put" or bool(operation.ok))

    def may_follow_own_attempt(self, operation: Operation) -> bool:
        """A job that a first take lost comes back in time. A put must not make two jobs."""
        return operation.op not in PUTS


def _receipt(request: Request) -> str:
    return str(request.args.get("receipt"))


def _with_fresh_ids(request: Request, ids: Ids) -> dict[str, Any]:
    names = request.args.keys() & {"queue", "worker", *["job"] * (request.op in PUTS)}
    return request.args | {name: ids.fresh(request.args[name]) for name in names}


QUEUE = QueueContract()
