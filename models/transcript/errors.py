"""Rules about what a store rejects, and about what its error messages quote."""

from __future__ import annotations

import re

from ..history import Operation
from ..judgement import Judgement
from .chat import WRITES, has_odd_text, sent, strings_in

#: Six characters that mix letters and digits count as a quote. Plain text needs `_QUOTE` of them,
#: since a short word may be in both the content and the error by chance.
_TOKEN = re.compile(r"(?=[a-z]{0,5}\d)(?=\d{0,5}[a-z])[a-z\d]{6}", re.IGNORECASE)
_QUOTE = 16
_PAYLOAD = ("message", "messages")


def check_error(
    operation: Operation, problem: str | None, chat_exists: bool, judgement: Judgement
) -> None:
    """`problem` is what makes the call malformed, if anything does."""
    error, who = operation.error, f"{operation.actor}'s {operation.op}"
    if error is None:
        return
    # An error that a fault caused reaches the caller's logs like any other.
    if operation.op in WRITES and error.kind != "stuck":
        judgement.exercised["no-payload-in-errors"] += bool(error.message)
        if _quotes_content(operation, error.message):
            reason = f"The error from {who} quotes the content of a message."
            judgement.report("no-payload-in-errors", reason, [operation])
    if error.kind == "rejected" and (problem is not None or not chat_exists):
        judgement.exercised["rejects-malformed"] += problem is not None
        return
    odd = problem is None and has_odd_text(operation)
    judgement.report_error(operation, "any-text" if odd else "no-leaked-error")
    if problem and error.kind == "failed" and judgement.profile.holds("no-leaked-error"):
        reason = f"{who} sent {problem}, and got an error that is no rejection (ValueError)."
        judgement.report("rejects-malformed", reason, [operation])


def _quotes_content(operation: Operation, error: str) -> bool:
    # An error may name the chat, ids, roles and keys, even if the content repeats them.
    names = [*strings_in([v for k, v in operation.args.items() if k not in _PAYLOAD])]
    content: list[str] = []
    for message in sent(operation):
        if isinstance(message, dict):
            names += [*message, *strings_in([message.get("id"), message.get("role")])]
            content += strings_in([v for k, v in message.items() if k not in ("id", "role")])
        else:
            content += strings_in(message)
    allowed, error = "\n".join(names), error[:100_000]
    for text in content:
        pieces = [text[at : at + _QUOTE] for at in range(0, min(len(text), 4000) - _QUOTE + 1, 4)]
        pieces += _TOKEN.findall(text[:4000])
        if len(text) >= _QUOTE // 2:
            pieces.append(text)
        if any(piece in error and piece.strip() and piece not in allowed for piece in pieces):
            return True
    return False
