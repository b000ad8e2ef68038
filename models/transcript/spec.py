"""The specification of transcripts, for one chat."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from ..history import Operation
from ..jsontext import describe, fingerprint
from ..linearizability import Broken, Call
from .log import Log, Row

WRITES = ("persist", "persist_turn", "append_once", "finalize")
_ANSWERING = ("append_once", "finalize", "count_user_messages")


class ChatCall(Call, gc=False, eq=False):
    source: Operation
    #: The rows sent, or the rows read.
    rows: tuple[Row, ...] = ()
    #: The ids whose stored body this call is asked to replace.
    finalizes: frozenset[str] = frozenset()
    #: The bool or the count that came back. None if there is none.
    answer: int | None = None


def sent(operation: Operation) -> list[Any]:
    args = operation.args
    return list(args["messages"]) if operation.op.startswith("persist") else [args["message"]]


def flaw(operation: Operation) -> str | None:
    """Why a write must be rejected, if it must."""
    messages = sent(operation)
    for message in messages:
        for key in ("id", "role"):
            if not isinstance(message, dict):
                return f"a message that is {describe(message)}, not an object"
            if (value := message.get(key)) is None or value == "":
                return f"a message with no {key}"
            if not isinstance(value, str):
                return f"a message whose {key} is {describe(value)}, not a string"
    if len({message["id"] for message in messages}) < len(messages):
        return "one id twice in a batch"
    if operation.op == "finalize":
        if messages[0]["role"] != operation.args["expected_role"]:
            return "a body with another role than expected_role"
        if messages[0]["id"] != operation.args["message_id"]:
            return "a body with another id than message_id"
    return None


def row_of(message: dict[str, Any]) -> Row:
    return Row(str(message.get("id")), str(message.get("role")), fingerprint(message))


def call_of(operation: Operation) -> ChatCall:
    """For a read that answered, or a well-formed write."""
    op, args = operation.op, operation.args
    start, end = operation.start, operation.latest
    if op == "read":
        rows = tuple([row_of(row["message"]) for row in operation.ok])
        return ChatCall(start, end, True, operation, rows)
    answer = operation.ok if operation.error is None and op in _ANSWERING else None
    if op not in WRITES:
        return ChatCall(start, end, True, operation, answer=answer)
    rows = tuple(map(row_of, sent(operation)))
    finalizes = frozenset(row.id for row in rows)
    if op != "finalize":
        finalizes &= frozenset(args["finalize_ids"] if op == "persist_turn" else ())
    # Ids never go away, so a write that stores nothing now would store nothing later. A
    # finalisation that changes nothing now might, after another one.
    return ChatCall(
        start, end, not finalizes or answer is False, operation, rows, finalizes, answer
    )


def one_message_of(write: ChatCall, key: str) -> ChatCall:
    finalizes = write.finalizes & {key}
    rows = tuple(row for row in write.rows if row.id == key)
    return replace(write, rows=rows, finalizes=finalizes, eager=write.eager or not finalizes)


def step(log: Log, call: ChatCall, ordered: bool = True) -> Log | Broken:
    rows, answer = log.rows, call.answer
    match call.source.op:
        case "read":
            if len(rows) != len(call.rows) or any(rows.get(row.id) != row for row in call.rows):
                return Broken("atomic-batch", "{who} saw part of a write to {chat}.")
            if ordered and tuple(rows.values()) != call.rows:
                return Broken("contiguous-batch", "No order of whole batches gives what {who} saw.")
            return log
        case "count_user_messages":
            if answer != log.users:
                return Broken("role-consistent", "{who} counted {answer} user messages in {chat}.")
            return log
        case "append_once" if answer is not None and answer == (call.rows[0].id in rows):
            if answer:
                return Broken("idempotent", "{who} was told it had stored {id}, which was there.")
            return Broken("idempotent", "{who} was told that {id} was there, but it was not.")
        case "finalize":
            row, stored = call.rows[0], rows.get(call.rows[0].id)
            matches = stored is not None and stored.role == row.role
            if answer is None or answer == matches:
                return log.put([row]) if matches else log
            if stored is not None and not matches:
                return Broken("role-consistent", "{who} finalised {id}, which has another role.")
            if matches:
                return Broken("finalize-scope", "{who} was told there is no {id} to finalise.")
            return Broken(
                "finalize-scope", "{who} was told it had finalised {id}, which is absent."
            )
    return log.put(
        [
            row
            for row in call.rows
            if (stored := rows.get(row.id)) is None
            or (row.id in call.finalizes and stored.role == row.role)
        ]
    )
