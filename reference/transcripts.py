"""The transcript contract.

A call that adds to a chat locks the chat's row until it commits. Positions therefore become
visible in order, and no position is used up by a message that turns out to be stored already.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa

from .database import Database, insert_together
from .results import Entry, Message
from .schema import chats, entries
from .validation import MAX_DEPTH, NAME_RULE, check_name, is_json, is_name, shape


class Row(NamedTuple):
    """A message that has been checked and encoded."""

    id: str
    role: str
    body: str


# Well under any database's limit on a statement's parameters.
_IDS_PER_READ = 10_000

# In an UPDATE, SQLAlchemy reserves the columns' names, so the parameters have other names.
_CHAT = sa.bindparam("in_chat", type_=sa.Text)
_NEXT_POSITION = sa.select(chats.c.next_position).where(chats.c.id == _CHAT)
_LOCK = _NEXT_POSITION.with_for_update(key_share=True)
_STORED = sa.select(entries.c.id).where(
    entries.c.chat == _CHAT, entries.c.id.in_(sa.bindparam("ids", expanding=True))
)
_RESERVE = (
    chats.update()
    .where(chats.c.id == _CHAT)
    .values(next_position=chats.c.next_position + sa.bindparam("slots"))
)
_RESERVE_AND_TELL = _RESERVE.returning(chats.c.next_position)
_REWRITE = (
    entries.update()
    .where(entries.c.chat == _CHAT, entries.c.id == sa.bindparam("with_id"))
    .where(entries.c.role == sa.bindparam("with_role"))
    .values(body=sa.bindparam("new_body"))
)
# Both reads start from the chat's row, to tell an empty chat from a missing one in one statement.
_READ = (
    sa.select(*entries.c["body", "position", "role"])
    .select_from(chats.outerjoin(entries))
    .where(chats.c.id == _CHAT)
    .order_by(entries.c.position)
)
_COUNT = sa.select(
    sa.select(sa.func.count())
    .where(entries.c.chat == chats.c.id, entries.c.role == "user")
    .scalar_subquery()
).where(chats.c.id == _CHAT)


class Transcripts:
    _db: Database

    def create_chat(self, chat: str) -> None:
        row = {"id": check_name("chat", chat), "next_position": 1}
        self._db.execute(self._add_chat, row)

    def persist(self, chat: str, messages: Sequence[Message]) -> None:
        """Append the messages whose ids the chat lacks: in order, side by side, all or none."""
        self._store(chat, self._encode(chat, messages), ())

    def append_once(self, chat: str, message: Message) -> bool:
        """Append a message, and say whether its id was new."""
        return self._store(chat, self._encode(chat, [message]), ()) == 1

    def persist_turn(
        self, chat: str, messages: Sequence[Message], finalize_ids: Collection[str]
    ) -> None:
        """Persist, and in the same transaction rewrite the stored messages that are named."""
        rows = self._encode(chat, messages)
        if not isinstance(finalize_ids, list | tuple | set | frozenset) or not all(
            isinstance(name, str) for name in finalize_ids
        ):
            raise ValueError(f"chat {chat!r}: finalize_ids must be a list of strings")
        self._store(chat, rows, frozenset(finalize_ids))

    def finalize(self, chat: str, message_id: str, expected_role: str, message: Message) -> bool:
        """Rewrite one body, and say whether a message had that id and role."""
        (row,) = self._encode(chat, [message])
        check_name(f"chat {chat!r}: message_id", message_id)
        check_name(f"chat {chat!r}: expected_role", expected_role)
        if (row.id, row.role) != (message_id, expected_role):
            field = "id" if row.id != message_id else "role"
            problem = f"{message_id!r} has another {field} than the one to finalise"
            raise _bad_message(chat, problem, message)
        with self._db.engine.connect() as connection:
            if rewrite(connection, chat, row):
                return True
        self.next_position(chat)  # raises if it is the chat that is missing
        return False

    def read(self, chat: str) -> list[Entry]:
        rows = self._query(_READ, chat)
        return [Entry(json.loads(body), position, role) for body, position, role in rows if body]

    def count_user_messages(self, chat: str) -> int:
        return int(self._query(_COUNT, chat)[0][0])

    def next_position(self, chat: str) -> int:
        return int(self._query(_NEXT_POSITION, chat)[0][0])

    @cached_property
    def _add_chat(self) -> sa.Executable:
        return self._db.insert_if_new(chats)

    def _query(self, query: sa.Executable, chat: str) -> Sequence[Any]:
        if rows := self._db.execute(query, {"in_chat": check_name("chat", chat)}):
            return rows
        raise _unknown_chat(chat)

    def _encode(self, chat: str, messages: Sequence[Message]) -> list[Row]:
        check_name("chat", chat)
        if not isinstance(messages, list | tuple):
            raise ValueError(f"chat {chat!r}: messages must be a list; got {shape(messages)}")
        rows: dict[str, Row] = {}
        for index, message in enumerate(messages):
            if not isinstance(message, dict):
                problem = "is not an object"
            elif not is_name(message.get("id")):
                problem = f"needs an id ({NAME_RULE})"
            elif not is_name(message.get("role")):
                problem = f"needs a role ({NAME_RULE})"
            elif not is_json(message):
                problem = f"is not plain JSON of at most {MAX_DEPTH} levels"
            elif message["id"] in rows:
                problem = "repeats an id in its batch"
            else:
                body = json.dumps(message, separators=(",", ":"))
                rows[message["id"]] = Row(message["id"], message["role"], body)
                continue
            raise _bad_message(chat, f"at index {index} {problem}", message)
        return list(rows.values())

    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        with self._db.transaction() as tx:
            return write(tx, chat, rows, finalize_ids)


def write(tx: sa.Connection, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
    """Append the new rows, rewrite the named ones, and return how many were new."""
    if not (locked := tx.execute(_LOCK, {"in_chat": chat}).all()):
        raise _unknown_chat(chat)
    # This cannot be part of the locking statement, whose snapshot is from before it waited.
    stored = stored_ids(tx, chat, [row.id for row in rows])
    for row in rows:
        if row.id in stored and row.id in finalize_ids:
            rewrite(tx, chat, row)
    if new := [row for row in rows if row.id not in stored]:
        slots = {"in_chat": chat, "slots": len(new)}
        if tx.dialect.update_returning:
            first = tx.execute(_RESERVE_AND_TELL, slots).all()[0].next_position - len(new)
        else:
            tx.execute(_RESERVE, slots)
            first = locked[0].next_position
        insert(tx, chat, new, first)
    return len(new)


def stored_ids(tx: sa.Connection, chat: str, ids: list[str]) -> set[str]:
    pages = (ids[at : at + _IDS_PER_READ] for at in range(0, len(ids), _IDS_PER_READ))
    found = (tx.scalars(_STORED, {"in_chat": chat, "ids": page}).all() for page in pages)
    return set().union(*found)


def insert(tx: sa.Connection, chat: str, rows: list[Row], first_position: int) -> None:
    values = [
        {"chat": chat, "position": position, **row._asdict()}
        for position, row in enumerate(rows, first_position)
    ]
    insert_together(tx, entries, values)


def rewrite(connection: sa.Connection, chat: str, row: Row) -> bool:
    values = {"in_chat": chat, "with_id": row.id, "with_role": row.role, "new_body": row.body}
    return connection.execute(_REWRITE, values).rowcount > 0


def _unknown_chat(chat: str) -> ValueError:
    return ValueError(f"chat {chat!r} does not exist; call create_chat first")


def _bad_message(chat: str, problem: str, message: object) -> ValueError:
    return ValueError(f"chat {chat!r}: message {problem}; got {shape(message)}")
