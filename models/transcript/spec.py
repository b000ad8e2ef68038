"""The specification of transcripts, for one chat."""

from __future__ import annotations

from typing import Any

from ..history import Operation
from ..jsontext import fingerprint
from ..search import Broken, Call
from .log import Log, Row

WRITES = ("persist", "persist_turn", "append_once", "finalize")


class ChatCall(Call, gc=False, eq=False):
    source: Operation
    #: The rows sent, or the rows read.
    rows: tuple[Row, ...] = ()
    #: The ids whose stored body this call is asked to replace.
    finalizes: frozenset[str] = frozenset()


def sent(operation: Operation) -> list[Any]:
    args = operation.args
    return list(args["messages"]) if operation.op.startswith("persist") else [args["message"]]


def flaw(operation: Operation) -> str | None:
    """Why a write must be rejected, if it must."""
    messages = sent(operation)
    for message in messages:
        for key in ("id", "role"):
            value = message.get(key) if isinstance(message, dict) else None
            if not isinstance(value, str) or not value:
                return f"a message with no {key}"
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
    if op not in WRITES:
        return ChatCall(start, end, True, operation)
    rows = tuple(map(row_of, sent(operation)))
    finalizes = frozenset(row.id for row in rows)
    if op != "finalize":
        finalizes &= frozenset(args["finalize_ids"] if op == "persist_turn" else ())
    # Ids never go away, so a write that stores nothing now would store nothing later. A
    # finalisation that changes nothing now might, after another one.
    return ChatCall(start, end, not finalizes or operation.ok is False, operation, rows, finalizes)


def step(log: Log, call: ChatCall, ordered: bool = True) -> Log | Broken:
    rows, operation = log.rows, call.source
    answer = None if operation.error else operation.ok
    match operation.op:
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
