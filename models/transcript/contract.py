"""The transcript contract: its operations, its invariants, and the names in its calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from ..contract import SHARED, Contract, Ids, Invariant
from ..history import Operation
from ..profile import Profile
from ..scenario import Request, Scenario, without_a_stretch
from ..signature import ANYTHING, BOOL, ID, INTEGER, TEXT, Number, Shape, Signature, by_name
from ..wording import Wording, listed
from .calls import TranscriptCalls
from .check import check_transcripts
from .sequences import sequences

if TYPE_CHECKING:
    from ..machine import Caller, Machine


class _Row(Struct):
    message: dict[Any, Any]
    position: Number | None = None


_ROWS = Shape(
    list[_Row], 'a list of {"message": an object, "position": optional number, "role": optional}'
)
_CHAT = {"chat": ID}
#: A message may be anything, since sending a malformed one is part of the contract.
_BATCH = {**_CHAT, "messages": Shape(list, "a list")}

_OPERATIONS = by_name(
    Signature("create_chat", _CHAT, required=True, prepares=True),
    Signature("persist", _BATCH, required=True),
    Signature("read", _CHAT, _ROWS, required=True, writes=False),
    Signature("append_once", {**_CHAT, "message": ANYTHING}, BOOL),
    Signature(
        "finalize", {**_CHAT, "message_id": TEXT, "expected_role": TEXT, "message": ANYTHING}, BOOL
    ),
    Signature("persist_turn", {**_BATCH, "finalize_ids": Shape(list[str], "a list of strings")}),
    Signature("count_user_messages", _CHAT, INTEGER, writes=False),
    Signature("next_position", _CHAT, INTEGER, writes=False),
)


class _Wording(Wording):
    operations = _OPERATIONS

    def result(self, op: str, result: Any) -> str:
        if op != "read":
            return "ok" if result is None else self.value(result)
        places = ("" if row.get("position") is None else f"{row['position']}=" for row in result)
        return listed(
            [at + self.value(row["message"]) for at, row in zip(places, result, strict=True)]
        )

    def value(self, value: Any) -> str:
        """A message is `id:role`, with `~2` for the second draft of a generated body."""
        if not isinstance(value, dict):
            return super().value(value)
        key, role = (self.value(value[n]) if n in value else f"(no {n})" for n in ("id", "role"))
        _, found, draft = str(value.get("content"))[:40].partition(" draft ")
        return f"{key}:{role}" + (f"~{draft}" if found and draft != "1" else "")


class TranscriptContract(Contract):
    name = "transcript"
    operations = _OPERATIONS
    invariants = {
        "disjoint-positions": Invariant(
            "Each message has a position of its own", untested="no read showed two positions"
        ),
        "contiguous-batch": Invariant("A batch's new messages are adjacent, in the order sent"),
        "atomic-batch": Invariant("A batch is seen whole or not at all"),
        "no-lost-write": Invariant(
            "An acknowledged message stays, where it was written", is_root=True
        ),
        "stable-order": Invariant("A later read only adds to the end of an earlier one"),
        "idempotent": Invariant("Sending an id again stores nothing new"),
        "insert-only": Invariant("Sending a stored id with another body leaves it alone"),
        "finalize-scope": Invariant(
            "Finalising rewrites the named body and nothing else", ("finalize", "persist_turn")
        ),
        "role-consistent": Invariant("The role column, the body and the quota count agree"),
        "slot-economy": Invariant("Messages sent again use up no positions", ("next_position",)),
        "rejects-malformed": Invariant(
            "Malformed input is rejected before any write", is_broad=True
        ),
        "no-payload-in-errors": Invariant("Errors never quote a message's content"),
        "gapless": Invariant(
            "Positions are consecutive, even under contention", opt_in=True, is_broad=True
        ),
        "any-text": Invariant("NUL and lone surrogates survive storage", opt_in=True),
        **SHARED,
    }
    least_test = "a read after a write"
    wording = _Wording()

    check = staticmethod(check_transcripts)
    calls = staticmethod(TranscriptCalls)
    sequences = staticmethod(sequences)

    def key(self, op: str, args: Mapping[str, Any], result: Any = None) -> str:
        return str(args["chat"])

    def changing_sequences(self, profile: Profile) -> Iterable[list[Request]]:
        """A rejection changes nothing, so it cannot outdate what another process remembers."""
        return sequences(replace(profile, waive=profile.waive | {"rejects-malformed"}))

    def machine(self, profile: Profile, caller: Caller) -> Machine:
        from .machine import TranscriptMachine

        return TranscriptMachine(profile, caller)

    def with_ids(self, request: Request, ids: Ids) -> dict[str, Any]:
        def fresh(message: Any) -> Any:
            key = message.get("id") if isinstance(message, dict) else None
            return {**message, "id": ids.fresh(key)} if key and isinstance(key, str) else message

        args = dict(request.args)
        for name, value in args.items():
            if name in ("messages", "finalize_ids"):
                args[name] = [*map(fresh if name == "messages" else ids.fresh, value)]
            elif name != "expected_role":
                args[name] = fresh(value) if name == "message" else ids.fresh(value)
        return args

    def with_names(self, request: Request, result: Any, ids: Ids) -> Any:
        for row in result if request.op == "read" else ():
            if isinstance(key := row["message"].get("id"), str):
                row["message"]["id"] = ids.plain(key)
        return result

    def is_sound(self, scenario: Scenario, profile: Profile) -> bool:
        """Each chat is created before it is used. One actor cannot do that for another."""

        def creates_first(requests: Iterable[Request]) -> bool:
            firsts = {each.args["chat"]: each.op for each in reversed(list(requests))}
            return all(op == "create_chat" for op in firsts.values())

        scripts = ([*scenario.before, *script] for script in scenario.actors)
        return all(map(creates_first, (scenario.requests(), *scripts)))

    def smaller(self, request: Request) -> Iterator[Request]:
        for messages in filter(None, without_a_stretch(request.args.get("messages", []))):
            args = {**request.args, "messages": messages}
            if "finalize_ids" in args:
                left = [message.get("id") for message in messages]
                args["finalize_ids"] = [key for key in args["finalize_ids"] if key in left]
            yield replace(request, args=args)

    def surely_wrote(self, operation: Operation) -> bool:
        """A store need keep nothing for a chat that is empty."""
        return operation.op != "create_chat" and super().surely_wrote(operation)

    def may_follow_own_attempt(self, operation: Operation) -> bool:
        """A store must not answer false because its own first attempt stored the message."""
        return operation.ok is not False


TRANSCRIPT = TranscriptContract()
