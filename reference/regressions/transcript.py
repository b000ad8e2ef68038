"""Faults in the transcript contract. Each class is wrong on purpose: copy none of them."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from ..results import Message
from ..schema import chats, entries
from ..target import Reference
from ..transcripts import Row, insert, rewrite, stored_ids, write
from .edited_sql import EditsSql


class SnapshotUpsert(Reference):
    def persist(self, chat: str, messages: Sequence[Message]) -> None:
        self.persist_turn(chat, messages, [row.id for row in self._encode(chat, messages)])


class RoleDrift(Reference):
    def finalize(self, chat: str, message_id: str, expected_role: str, message: Message) -> bool:
        (row,) = self._encode(chat, [message])
        with self._db.engine.connect() as db:
            found = row.id == message_id and rewrite(db, chat, row._replace(role=expected_role))
        return found or super().finalize(chat, message_id, expected_role, message)


class FinalizeWrongId(Reference):
    def finalize(self, chat: str, message_id: str, expected_role: str, message: Message) -> bool:
        (row,) = self._encode(chat, [message])
        with self._db.engine.connect() as db:
            found = row.role == expected_role and rewrite(db, chat, row._replace(id=message_id))
        return found or super().finalize(chat, message_id, expected_role, message)


class SnapshotBurnsSlots(Reference):
    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        with self._db.transaction() as tx:
            new = write(tx, chat, rows, finalize_ids)
            _set_counter(tx, chat, chats.c.next_position + len(rows) - new)
        return new


class TurnSkipsFinalize(Reference):
    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        return super()._store(chat, rows, ())


class TurnFinalizesEverything(Reference):
    def persist_turn(self, chat: str, messages: Sequence[Message], finalize_ids: object) -> None:
        super().persist_turn(chat, messages, [row.id for row in self._encode(chat, messages)])


class DuplicateIdKeepsFirst(Reference):
    def _encode(self, chat: str, messages: Sequence[Message]) -> list[Row]:
        rows: dict[str, Row] = {}
        for message in messages:
            (row,) = super()._encode(chat, [message])
            rows.setdefault(row.id, row)
        return list(rows.values())


class ErrorLeaksPayload(Reference):
    def _encode(self, chat: str, messages: Sequence[Message]) -> list[Row]:
        try:
            return super()._encode(chat, messages)
        except ValueError as error:
            raise ValueError(f"{error}: {[f'{each!r:.200}' for each in messages]}") from None


class IdsIgnoreCase(EditsSql):
    databases = ["mysql"]
    right = r"VARBINARY\(1020\)"
    wrong = "VARCHAR(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci"


class _OnAServer(Reference):
    databases = ["postgres"]


class AllocatorReadThenWrite(_OnAServer):
    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        first = self.next_position(chat)
        with self._db.transaction() as tx:
            stored = stored_ids(tx, chat, [row.id for row in rows])
            for row in rows:
                if row.id in stored and row.id in finalize_ids:
                    rewrite(tx, chat, row)
            if new := [row for row in rows if row.id not in stored]:
                _set_counter(tx, chat, first + len(new))
                insert(tx, chat, new, first)
        return len(new)


class TranscriptAsOneBlob(_OnAServer):
    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        before = self._encode(chat, [entry.message for entry in self.read(chat)])
        with self._db.transaction() as tx:
            _set_counter(tx, chat, 1)
            tx.execute(entries.delete().filter_by(chat=chat))
            write(tx, chat, before, ())
            return write(tx, chat, rows, finalize_ids)


class _AppendsInOneStatement(_OnAServer):
    optional_databases = []
    _append: sa.TextClause

    def append_once(self, chat: str, message: Message) -> bool:
        (row,) = self._encode(chat, [message])
        if self._db.execute(self._append, {"chat": chat, **row._asdict()}):
            return True
        self.next_position(chat)  # raises if it is the chat that is missing
        return False


class PositionMaxPlusOne(_AppendsInOneStatement):
    # The UPDATE only keeps the counter right for the other operations.
    _append = sa.text("""
        WITH new AS (
            INSERT INTO dh_entry (chat, id, position, role, body)
            SELECT c.id, :id, coalesce(max(e.position), 0) + 1, :role, :body
            FROM dh_chat c LEFT JOIN dh_entry e ON e.chat = c.id WHERE c.id = :chat GROUP BY c.id
            ON CONFLICT (chat, id) DO NOTHING RETURNING position)
        UPDATE dh_chat SET next_position = new.position + 1 FROM new WHERE id = :chat RETURNING id
    """)


class AppendBurnsSlot(_AppendsInOneStatement):
    _append = sa.text("""
        WITH slot AS (
            UPDATE dh_chat SET next_position = next_position + 1
            WHERE id = :chat AND NOT EXISTS (SELECT FROM dh_entry WHERE chat = :chat AND id = :id)
            RETURNING next_position - 1 AS position)
        INSERT INTO dh_entry (chat, id, position, role, body)
        SELECT :chat, :id, position, :role, :body FROM slot
        ON CONFLICT (chat, id) DO NOTHING RETURNING id
    """)


class LockOrderDeadlock(_OnAServer):
    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        with self._db.transaction() as tx:
            for row in rows:
                if row.id in finalize_ids:
                    tx.execute(entries.select().filter_by(chat=chat, id=row.id).with_for_update())
            return write(tx, chat, rows, finalize_ids)


class BatchInPieces(_OnAServer):
    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        store = super()._store
        return sum(store(chat, piece, finalize_ids) for piece in [[row] for row in rows] or [[]])


class RetryAppendsTwice(_OnAServer):
    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        try:
            return super()._store(chat, rows, finalize_ids)
        except sa.exc.OperationalError as error:
            # SQLAlchemy names no statement when the connection is lost during COMMIT.
            if error.statement is not None or not error.connection_invalidated:
                raise
            renamed = [row._replace(id=uuid.uuid4().hex) for row in rows]
            return super()._store(chat, renamed, finalize_ids)


def _set_counter(tx: sa.Connection, chat: str, value: object) -> None:
    tx.execute(chats.update().filter_by(id=chat).values(next_position=value))
