"""Judging a claims history, one message at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from ..history import NEVER, Operation
from ..judgement import Judgement
from ..linearizability import Trail, search, unwind
from .explain import evidence, explain
from .partial_history import earlier_joins, first_states
from .shared_operations import Clock, Inboxes, Rooms
from .specification import ClaimCall, Rules, Specification, State

#: Explaining costs several searches. Past this many bad messages the verdict is settled anyway.
_MOST_EXPLAINED = 200
_CHANGES_NOTHING = frozenset({"lost", "held", "refused", "false"})
_WINS = ("claimed", "true")
_START, _END, _LATEST = attrgetter("start"), attrgetter("end"), attrgetter("latest")
_POSTED, _UNPOSTED = State(), State(exists=False)


def check_claims(history: Sequence[Operation], judgement: Judgement) -> None:
    by_message: dict[str, list[Operation]] = defaultdict(list)
    others: dict[str, list[Operation]] = defaultdict(list)
    answers_bools = False
    for operation in history:
        op = operation.op
        if operation.error is not None:
            judgement.report_error(operation)
            if not operation.uncertain or op in ("inbox", "post", "dm"):
                continue
        if op == "claim" or op == "release" or op == "renew":
            by_message[str(operation.args["message"])].append(operation)
            answers_bools = answers_bools or (op == "claim" and type(operation.ok) is bool)
        else:
            others[op].append(operation)
    messages = _MessageJudge(judgement, history, others, answers_bools)
    for message in messages.inboxes.showing:
        by_message.setdefault(message, [])
    for message, operations in by_message.items():
        messages.check(message, operations)
    if others["inbox"]:
        # In a partial history, a receipt for an older message may be from an unrecorded win.
        recorded = messages.posts if judgement.profile.partial else by_message
        claims = {message: by_message[message] for message in recorded}
        _check_receipt_order(others["inbox"], claims, judgement)


class _MessageJudge:
    def __init__(
        self,
        judgement: Judgement,
        history: Sequence[Operation],
        others: dict[str, list[Operation]],
        answers_bools: bool,
    ) -> None:
        profile = judgement.profile
        self.judgement = judgement
        self.posts = {str(op.ok): op for op in (*others["post"], *others["dm"])}
        self.clock = Clock(others["advance"])
        self.inboxes = Inboxes(others["inbox"])
        self.reads_inboxes = bool(others["inbox"])
        changes = [*others["join"], *others["leave"]]
        rooms = bool(changes) or profile.ops >= {"join", "post"}
        #: When a partial recording began.
        self.began = min(map(_START, history), default=0) if profile.partial else None
        if self.began is not None:
            claims = [operation for operation in history if operation.op == "claim"]
            changes += earlier_joins(claims, self.posts, changes, self.began)
            # If every join predates the recording, only posts and refusals show that rooms exist.
            rooms |= bool(self.posts) or any(op.outcome.startswith("refused") for op in claims)
        self.rooms = Rooms(changes)
        self.rules = Rules(
            ttl=round(profile.lifetime * 1000),
            exact=profile.holds("exact-clock") and profile.holds("expiry"),
            expires=profile.ttl is not None or "advance" in profile.ops or bool(others["advance"]),
            uses_real_time="advance" not in profile.ops and "exact-clock" not in profile.promises,
            rooms=rooms,
            complete=bool(profile.ops) and not profile.partial,
            answers_bools=answers_bools,
            has_tokens=profile.holds("fencing-token"),
            waived=profile.waive,
        )
        may_renew = {"held"} if "repeat-claim" in profile.waive else set()
        self.unchanging = _CHANGES_NOTHING - may_renew
        self.explained = 0

    def check(self, message: str, operations: list[Operation]) -> None:
        post = self.posts.get(message)
        spec = Specification(self.rules)
        if post is not None:
            spec.author, spec.direct = post.args["author"], post.op == "dm"
        own = self._calls(operations)
        initial, calls = self._with_context(message, post, spec, own)
        spec.predates_recording = self.began is not None and post is None
        if self.began is not None and post is None and initial.exists:
            initial = _likeliest(first_states(own, self.began, self.rules.ttl), spec, calls)
        found = search(calls, initial, spec.step)
        if found.fits:
            self._count_tested(spec, calls, found.trail)
        elif found.fits is None:
            self.judgement.give_up(f"message {message}")
        elif self.explained < _MOST_EXPLAINED:
            self._report(message, spec, initial, calls)

    def _calls(self, operations: list[Operation]) -> list[ClaimCall]:
        calls, unchanging = [], self.unchanging
        for op in operations:
            handle, result = op.args["handle"], op.ok
            if op.error is not None or op.end is None:
                calls.append(ClaimCall(op.start, NEVER, False, op, handle))
            elif op.op == "renew":
                calls.append(self._renewal(op, op.end))
            else:
                said = result["outcome"] if type(result) is dict else "true" if result else "false"
                calls.append(ClaimCall(op.start, op.end, said in unchanging, op, handle, said))
        return calls

    def _renewal(self, op: Operation, end: int) -> ClaimCall:
        said = op.outcome if type(op.ok) is bool else "unclear"
        if said == "unclear":
            self.judgement.note("renew answered neither true nor false, so it was not judged.")
        changes_nothing = said == "false" and "renewal" not in self.rules.waived
        return ClaimCall(op.start, end, changes_nothing, op, op.args["handle"], said)

    def _with_context(
        self, message: str, post: Operation | None, spec: Specification, own: list[ClaimCall]
    ) -> tuple[State, list[ClaimCall]]:
        """The message's first state, and its own calls with the others that bear on them."""
        first = min(map(_START, own), default=NEVER)
        last = max(map(_END, own), default=-NEVER)
        calls = list(own)
        if self.reads_inboxes:
            owed = {call.handle: None for call in own if not call.eager}
            handles = {**owed, spec.author: None} if spec.author is not None else owed
            calls += self.inboxes.calls(message, handles, first, last)
            spec.keeps_receipts = len(calls) > len(own)
        # A call with an unknown outcome can land at any time, but after the last answered call
        # nothing observes it, so later advances and joins do not matter.
        if last == NEVER:
            last = max((call.end for call in calls if call.end != NEVER), default=first)
        calls += self.clock.set(own, last)
        if post is None:
            return (_UNPOSTED if self._is_unknown(own) else _POSTED), calls
        if self.rules.rooms and not spec.direct:
            claims = [call for call in own if call.source.op == "claim"]
            calls += self.rooms.set(str(post.args["room"]), claims, last)
        if post.latest < first:
            return _POSTED, calls
        return _UNPOSTED, [*calls, ClaimCall(post.start, post.latest, False, post)]

    def _is_unknown(self, calls: list[ClaimCall]) -> bool:
        """Whether a message with no recorded post is one that the store must refuse as unknown."""
        if self.rules.complete:
            return self.rules.rooms
        return bool(self.posts or self.rules.rooms) and all(
            call.outcome == "refused" and call.source.ok.get("reason") in (None, "unknown")
            for call in calls
            if call.source.op != "renew" or call.outcome != "false"
        )

    def _report(
        self, message: str, spec: Specification, initial: State, calls: list[ClaimCall]
    ) -> None:
        post, named = self.posts.get(message), False
        for invariant, reason, block in explain(message, spec, initial, calls):
            named = True
            proof = evidence(block, calls)
            since = min(operation.start for operation in proof)
            advances = self.clock.advances
            latest = advances.during(since, block.call.end)[-4:]
            proof += [op for index in latest for op in advances.clusters[index]]
            if invariant == "eligibility" and post is not None:
                proof += [post, *self.rooms.around(str(post.args["room"]), block.call)]
            self.explained += 1
            self.judgement.report(invariant, reason, proof)
        if not named:
            self.judgement.give_up(f"message {message}")

    def _count_tested(self, spec: Specification, calls: list[ClaimCall], trail: Trail) -> None:
        exercised = self.judgement.exercised
        winners = set()
        for call, before in unwind(trail):
            if call.source.op == "claim" and call.outcome in _WINS:
                winners.add(call.handle)
                if before.token is not None:
                    exercised["fencing-token"] += 1
                if before.hold is not None and not spec.may_be_live(before, call):
                    exercised["expiry"] += 1
                    age = before.skew + call.clock - before.hold.earliest[0]
                    exercised["exact-clock"] += self.rules.exact and age == self.rules.ttl
        contested = len(winners) > 1
        for call in calls:
            op, outcome = call.source.op, call.outcome
            if outcome == "lost":
                contested = True
            elif op == "inbox":
                exercised["receipts"] += bool(call.receipts)
            elif op == "release":
                exercised["release-rights"] += outcome is not None and bool(winners)
            elif op == "renew":
                exercised["renewal"] += outcome in ("true", "false") and bool(winners)
            elif outcome == "held":
                exercised["repeat-claim"] += 1
            elif outcome == "refused" or (outcome == "false" and call.member is False):
                exercised["eligibility"] += 1
            elif outcome == "false" and call.handle not in winners:
                contested = True
        exercised["one-winner"] += contested and bool(winners)


def _likeliest(states: Iterable[State], spec: Specification, calls: list[ClaimCall]) -> State:
    """The first state from which the calls may fit, or else the one from which most of them do."""
    ranks = {}
    for state in states:
        found = search(calls, state, spec.step, explain=True)
        if found.fits is not False:
            return state
        ranks[state] = found.furthest.rank
    return max(ranks, key=ranks.__getitem__)


def _check_receipt_order(
    reads: list[Operation], by_message: dict[str, list[Operation]], judgement: Judgement
) -> None:
    """Oldest first, across messages: no receipt follows one whose claim came wholly later."""
    wins: dict[tuple[str, str], list[Operation]] = defaultdict(list)
    for message, operations in by_message.items():
        for op in operations:
            if op.op == "claim" and (op.uncertain or op.outcome in (*_WINS, "taken_over")):
                wins[message, op.args["handle"]].append(op)
    spans = {key: (min(ops, key=_START), max(ops, key=_LATEST)) for key, ops in wins.items()}
    for read in reads:
        newest: Operation | None = None
        for receipt in read.ok:
            if (span := spans.get((str(receipt["message"]), receipt["by"]))) is None:
                continue
            first, last = span
            if newest is not None and last.latest < newest.start:
                reason = (
                    f"{read.args['handle']}'s inbox is not oldest first: the receipt for "
                    f"{newest.args['message']} stands before an older one for {receipt['message']}."
                )
                judgement.report("receipts", reason, [last, newest, read])
                return
            if newest is None or first.start > newest.start:
                newest = first
