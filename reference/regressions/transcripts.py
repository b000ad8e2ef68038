"""Faults in the transcript contract. Each class is wrong on purpose: copy none of them."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from ..database import Connection, Statement
from ..results import Message
from ..schema import chats, entries
from ..target import Reference
from ..transcripts import NEXT_POSITION, Row


class SnapshotUpsert(Reference):
    def persist(self, chat: str, messages: Sequence[Message]) -> None:
        rows = self._batch(chat, messages)
        self._store(chat, rows, {row.id for row in rows})


class RoleDrift(Reference):
    def _mismatch(self, body: Row, key: Row) -> str | None:
        return super()._mismatch(body._replace(role=key.role), key)


class SnapshotBurnsSlots(Reference):
    def _write(
        self, tx: Connection, chat: str, rows: list[Row], finalize_ids: Collection[str]
    ) -> int:
        new = super()._write(tx, chat, rows, finalize_ids)
        self._reserve(tx, chat, len(rows) - new)
        return new


class TurnSkipsFinalize(Reference):
    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        return super()._store(chat, rows, ())


class TurnFinalizesEverything(Reference):
    def persist_turn(
        self, chat: str, messages: Sequence[Message], finalize_ids: Collection[str]
    ) -> None:
        super().persist_turn(chat, messages, [row.id for row in self._batch(chat, messages)])


class FinalizeWrongId(Reference):
    def _mismatch(self, body: Row, key: Row) -> str | None:
        return super()._mismatch(body._replace(id=key.id), key)


class DuplicateIdKeepsFirst(Reference):
    def _repeated(self, chat: str, index: int, message: Message) -> None:
        pass


class ErrorLeaksPayload(Reference):
    def _rejection(self, chat: str, which: str, problem: str, message: object) -> ValueError:
        return ValueError(f"chat {chat!r}: message {which} {problem}: {message!r:.200}")


class AllocatorReadThenWrite(Reference):
    databases = ["postgres"]

    def _lock(self, tx: Connection, chat: str) -> bool:
        return bool(tx.run(NEXT_POSITION, {"in_chat": chat}))

    def _reserve(self, tx: Connection, chat: str, slots: int) -> int:
        first: int = tx.run(NEXT_POSITION, {"in_chat": chat})[0][0]
        tx.core.execute(
            chats.update().where(chats.c.id == chat).values(next_position=first + slots)
        )
        return first


class TranscriptAsOneBlob(Reference):
    databases = ["postgres"]

    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        before = self._batch(chat, [entry.message for entry in self.read(chat)])
        with self._db.transaction() as tx:
            tx.core.execute(chats.update().where(chats.c.id == chat).values(next_position=1))
            tx.core.execute(entries.delete().where(entries.c.chat == chat))
            self._write(tx, chat, before, ())
            return self._write(tx, chat, rows, finalize_ids)


class _AppendsInOneStatement(Reference):
    databases = ["postgres"]
    _append: Statement

    def append_once(self, chat: str, message: Message) -> bool:
        (row,) = self._batch(chat, [message])
        if self._db.run(self._append, {"chat": chat, **row._asdict()}):
            return True
        self._ask(NEXT_POSITION, chat)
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
    """).columns(id=sa.Text)


class AppendBurnsSlot(_AppendsInOneStatement):
    _append = sa.text("""
        WITH slot AS (
            UPDATE dh_chat SET next_position = next_position + 1
            WHERE id = :chat AND NOT EXISTS (SELECT FROM dh_entry WHERE chat = :chat AND id = :id)
            RETURNING next_position - 1 AS position)
        INSERT INTO dh_entry (chat, id, position, role, body)
        SELECT :chat, :id, position, :role, :body FROM slot
        ON CONFLICT (chat, id) DO NOTHING RETURNING id
    """).columns(id=sa.Text)


class LockOrderDeadlock(Reference):
    databases = ["postgres"]

    def _write(
        self, tx: Connection, chat: str, rows: list[Row], finalize_ids: Collection[str]
    ) -> int:
        for row in rows:
            if row.id in finalize_ids:
                lock = sa.select(entries.c.id).filter_by(chat=chat, id=row.id).with_for_update()
                tx.core.execute(lock).all()
        return super()._write(tx, chat, rows, finalize_ids)


class BatchInPieces(Reference):
    databases = ["postgres"]

    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        store = super()._store
        return sum(store(chat, piece, finalize_ids) for piece in [[row] for row in rows] or [[]])


class RetryAppendsTwice(Reference):
    databases = ["postgres"]

    def _store(self, chat: str, rows: list[Row], finalize_ids: Collection[str]) -> int:
        try:
            return super()._store(chat, rows, finalize_ids)
        except sa.exc.OperationalError as error:
            if error.statement != "COMMIT":
                raise
            fresh = [row._replace(id=uuid.uuid4().hex) for row in rows]
            return super()._store(chat, fresh, finalize_ids)
