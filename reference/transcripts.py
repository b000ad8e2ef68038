"""The transcript contract.

Whoever adds to a chat holds its row's lock until commit. Positions therefore become visible in
order, and no slot is reserved for an id that turns out to be there.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa

from .database import Connection, Database, Statement
from .results import Entry, Message
from .schema import chats, entries
from .validation import MAX_DEPTH, NAME_RULE, check_name, is_json, is_name, shape


class Row(NamedTuple):
    """A message that has been checked and encoded."""

    id: str
    role: str
    body: str


# Well under either database's limit on a statement's parameters.
_IDS_PER_READ = 10_000

CHAT = sa.bindparam("in_chat", type_=sa.Text)
NEXT_POSITION = sa.select(chats.c.next_position).where(chats.c.id == CHAT)
_LOCK = NEXT_POSITION.with_for_update(key_share=True)
_STORED = sa.select(entries.c.id).where(
    entries.c.chat == CHAT, entries.c.id.in_(sa.bindparam("ids", expanding=True))
)
_RESERVE = (
    chats.update()
    .where(chats.c.id == CHAT)
    .values(next_position=chats.c.next_position + sa.bindparam("slots"))
    .returning(chats.c.next_position)
)
_INSERT = entries.insert().returning(entries.c.position)
_REWRITE = (
    entries.update()
    .where(entries.c.chat == CHAT, entries.c.id == sa.bindparam("with_id"))
    .where(entries.c.role == sa.bindparam("with_role"))
    .values(body=sa.bindparam("new_body"))
    .returning(entries.c.id)
)
# Both reads start from the chat's row, to tell an empty chat from a missing one in one statement.
_READ = (
    sa.select(*entries.c["body", "position", "role"])
    .select_from(chats.outerjoin(entries))
    .where(chats.c.id == CHAT)
    .order_by(entries.c.position)
)
_COUNT = sa.select(
    sa.select(sa.func.count())
    .where(entries.c.chat == chats.c.id, entries.c.role == "user")
    .scalar_subquery()
).where(chats.c.id == CHAT)


class Transcripts:
    _db: Database

    def create_chat(self, chat: str) -> None:
        self._db.run(self._create, {"id": check_name("chat", chat), "next_position": 1})

    def persist(self, chat: str, messages: Sequence[Message]) -> None:
        """Append the messages whose ids the chat lacks: in order, side by side, all or none."""
        self._store(chat, self._batch(chat, messages), ())

    def append_once(self, chat: str, message: Message) -> bool:
        """Append a message, and say whether its id was new."""
        return self._store(chat, self._batch(chat, [message]), ()) == 1

    def persist_turn(
        self, chat: str, messages: Sequence[Message], finalize_ids: Collection[str]
    ) -> None:
        """Persist, and in the same transaction rewrite the stored messages that are named."""
        rows = self._batch(chat, messages)
        if not isinstance(finalize_ids, list | tuple | set | frozenset) or not all(
            isinstance(name, str) for name in finalize_ids
        ):
            raise ValueError(f"chat {chat!r}: finalize_ids must be a list of strings")
        self._store(chat, rows, frozenset(finalize_ids))

    def finalize(self, chat: str, message_id: str, expected_role: str, message: Message) -> bool:
        """Rewrite one body, and say whether a message had that id and role."""
        (row,) = self._batch(chat, [message])
        key = Row(
            check_name(f"chat {chat!r}: message_id", message_id),
            check_name(f"chat {chat!r}: expected_role", expected_role),
            row.body,
        )
        if field := self._mismatch(row, key):
            problem = f"has another {field} than the one to finalise"
            raise self._rejection(chat, repr(message_id), problem, message)
        if self._rewrite(self._db, chat, key):
            return True
        self._ask(NEXT_POSITION, chat)
        return False

    def read(self, chat: str) -> list[Entry]:
        rows = self._ask(_READ, chat)
        return [Entry(json.loads(body), position, role) for body, position, role in rows if body]

    def count_user_messages(self, chat: str) -> int:
        return int(self._ask(_COUNT, chat)[0][0])

    def next_position(self, chat: str) -> int:
        return int(self._ask(NEXT_POSITION, chat)[0][0])

    def _ask(self, query: Statement, chat: str) -> Sequence[Any]:
        if rows := self._db.run(query, {"in_chat": check_name("chat", chat)}):
            return rows
        raise _unknown_chat(chat)

    def _batch(self, chat: str, messages: Sequence[Message]) -> list[Row]:
        check_name("chat", chat)
        if not isinstance(messages, list | tuple):
            raise ValueError(f"chat {chat!r}: messages must be a list; got {shape(messages)}")
        rows: dict[str, Row] = {}
        for index, message in enumerate(messages):
            row = self._encode(chat, index, message)
            if row.id in rows:
                self._repeated(chat, index, message)
            rows.setdefault(row.id, row)
        return list(rows.values())

    def _encode(self, chat: str, index: int, message: Message) -> Row:
        if not isinstance(message, dict):
            problem = "is not an object"
        elif not is_name(message.get("id")):
            problem = f"needs an id ({NAME_RULE})"
        elif not is_name(message.get("role")):
            problem = f"needs a role ({NAME_RULE})"
        elif not is_json(message):
            problem = f"is not plain JSON of at most {MAX_DEPTH} levels"
        else:
            return Row(message["id"], message["role"], json.dumps(message, separators=(",", ":")))
        raise self._rejection(chat, f"at index {index}", problem, message)

    def _repeated(self, chat: str, index: int, message: Message) -> None:
        raise self._rejection(chat, f"at index {index}", "repeats an id in its batch", message)

    def _mismatch(self, body: Row, key: Row) -> str | None:
        return "id" if body.id != key.id else "role" if body.role != key.role else None

    def _rejection(self, chat: str, which: str, problem: str, message: object) -> ValueError:
        return ValueError(f"chat {chat!r}: message {which} {problem}; got {shape(message)}")

    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        """Returns how many of the rows were new."""
        with self._db.transaction() as tx:
            return self._write(tx, chat, rows, finalize_ids)

    def _write(
        self, tx: Connection, chat: str, rows: list[Row], finalize_ids: Collection[str]
    ) -> int:
        if not self._lock(tx, chat):
            raise _unknown_chat(chat)
        # A statement of its own: the one that waited for the lock has a snapshot from before.
        stored = self._stored(tx, chat, [row.id for row in rows])
        for row in rows:
            if row.id in stored and row.id in finalize_ids:
                self._rewrite(tx, chat, row)
        if new := [row for row in rows if row.id not in stored]:
            self._insert(tx, chat, new, self._reserve(tx, chat, len(new)))
        return len(new)

    def _lock(self, tx: Connection, chat: str) -> bool:
        return bool(tx.run(_LOCK, {"in_chat": chat}))

    def _stored(self, tx: Connection, chat: str, ids: list[str]) -> set[str]:
        pages = (ids[at : at + _IDS_PER_READ] for at in range(0, len(ids), _IDS_PER_READ))
        return {
            id_
            for page in pages
            for id_ in tx.core.scalars(_STORED, {"in_chat": chat, "ids": page})
        }

    def _reserve(self, tx: Connection, chat: str, slots: int) -> int:
        """Returns the first of the positions reserved."""
        return int(tx.run(_RESERVE, {"in_chat": chat, "slots": slots})[0][0]) - slots

    def _insert(self, tx: Connection, chat: str, rows: list[Row], first: int) -> None:
        values = [
            {"chat": chat, "position": position, **row._asdict()}
            for position, row in enumerate(rows, first)
        ]
        tx.insert(_INSERT, values)

    def _rewrite(self, on: Connection | Database, chat: str, row: Row) -> bool:
        values = {"in_chat": chat, "with_id": row.id, "with_role": row.role, "new_body": row.body}
        return bool(on.run(_REWRITE, values))

    @cached_property
    def _create(self) -> Statement:
        return self._db.insert(chats).on_conflict_do_nothing()


def _unknown_chat(chat: str) -> ValueError:
    return ValueError(f"chat {chat!r} does not exist; call create_chat first")
