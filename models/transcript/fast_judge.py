"""Whether a chat fits the specification with no waiver used, in time linear in a long chat.

It names no invariant. tests/models/transcript/test_fast_judge.py compares the two.
"""

from __future__ import annotations

from bisect import bisect_right

from ..linearizability import Broken, OrderSearch, search
from .chat import Chat, ChatCall
from .log import Log

_DOES_NOT_FIT = Broken("", "The call does not fit here.")


def search_fast(
    chat: Chat, ordered: bool, effort: int, explain: bool = False
) -> OrderSearch[ChatCall, Log]:
    """The reads say which new ids come next, so the search need not try each order of writes."""
    by_size = sorted(chat.reads, key=lambda read: len(read.rows))
    sizes = [len(read.rows) for read in by_size]
    longest = chat.longest_read()
    first_shown = {row.id: len(read.rows) for read in reversed(by_size) for row in read.rows}

    def come_next(new: list[str], size: int) -> bool:
        if size >= len(longest):
            return True
        if ordered:
            return new == longest[size : size + len(new)]
        next_size = sizes[bisect_right(sizes, size)]
        return all(first_shown.get(key) == next_size for key in new)

    def step(log: Log, call: ChatCall) -> Log | Broken:
        rows, op = log.rows, call.source.op
        if op == "count_user_messages":
            return log if call.answer == log.users else _DOES_NOT_FIT
        if op == "read":
            if len(rows) != len(call.rows):
                return _DOES_NOT_FIT
            kind = tuple if ordered else set
            return log if kind(rows.values()) == kind(call.rows) else _DOES_NOT_FIT
        changed = [
            row
            for row in call.rows
            if ((stored := rows.get(row.id)) is None and op != "finalize")
            or (stored and row.id in call.finalizes and stored.role == row.role)
        ]
        if call.answer is not None and call.answer != bool(changed):
            return _DOES_NOT_FIT
        new = [row.id for row in changed if row.id not in rows]
        return log.put(changed) if come_next(new, len(rows)) else _DOES_NOT_FIT

    return search(chat.calls(), Log(), step, effort=effort, explain=explain)
