"""Faults in the claims contract. Each class is wrong on purpose: copy none of them."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa

from ..claims import COUNT_WIN, LOCK_MESSAGE, NEW_VALUES, READ_STATE, ClaimState
from ..results import Claimed, ClaimOutcome, Lost, Refused, Released
from ..schema import claims, messages
from ..target import Reference
from .edited_sql import EditsSql


class ClaimExpiryOffByOne(Reference):
    def _read_state(self, message: int | str, handle: str) -> ClaimState | None:
        seen = super()._read_state(message, handle)
        return seen._replace(now=seen.now - 1) if seen and seen.now == seen.expires_at else seen


class ReleaseByAnyone(Reference):
    def release(self, message: int | str, handle: str) -> Released | Refused:
        seen = self._read_state(message, handle)
        return super().release(message, seen.author if seen else handle)


class ReceiptOnLost(Reference):
    def claim(self, message: int | str, handle: str) -> ClaimOutcome:
        outcome = super().claim(message, handle)
        if isinstance(outcome, Lost) and (seen := self._read_state(message, handle)):
            with self._db.transaction() as tx:
                self._send_receipts(tx, seen, handle, None)
        return outcome


class RenewByFormerHolder(Reference):
    def renew(self, message: int | str, handle: str) -> bool:
        seen = self._read_state(message, handle)
        if (
            seen
            and seen.holder
            and any(each.message == seen.message for each in self.inbox(handle))
        ):
            handle = handle if handle == seen.author else seen.holder
        return super().renew(message, handle)


class TokenRestarts(Reference):
    def release(self, message: int | str, handle: str) -> Released | Refused:
        outcome = super().release(message, handle)
        if isinstance(outcome, Released):
            self._db.execute(messages.update().where(messages.c.id == int(message)).values(wins=0))
        return outcome


class ClaimDeferredTransaction(Reference):
    databases, optional_databases = ["sqlite"], []

    def _try_to_win(self, seen: ClaimState, handle: str) -> Claimed | None:
        with self._db.engine.begin() as tx:
            tx.exec_driver_sql("BEGIN DEFERRED")
            tx.execute(READ_STATE, {"message_id": seen.message, "caller": handle}).all()
            if won := self._write_claim(tx, seen, handle):
                self._send_receipts(tx, seen, handle, won.previous_holder)
            return won


class ReceiptAfterCommit(Reference):
    databases = ["postgres"]

    def _write_claim(self, tx: sa.Connection, seen: ClaimState, handle: str) -> Claimed | None:
        if won := super()._write_claim(tx, seen, handle):
            tx.exec_driver_sql("COMMIT")
            tx.exec_driver_sql(self._db.begin)
        return won


class ClaimCheckThenWrite(EditsSql):
    right = r"DO NOTHING(?= RETURNING dh_claim)"
    wrong = "(message) DO UPDATE SET holder = excluded.holder"
    on_mysql = "INSERT IGNORE(?= INTO dh_claim)", "REPLACE"


class ClaimStaleMembership(EditsSql):
    right = r"EXISTS \(SELECT dh_member.* FOR SHARE\)"
    wrong = "true"
    on_mysql = r"EXISTS \(SELECT dh_member.*SHARE( MODE)?\)", "true"


class TakeoverUnconditional(EditsSql):
    right = r"dh_claim.holder = \S+ AND dh_claim.expires_at <= clock.now"
    wrong = "true"
    on_mysql = r"dh_claim.holder = \S+ AND dh_claim.expires_at <= \S+", "true"


class SetupsCollide(EditsSql):
    right = r"pg_advisory_xact_lock(?=\()"
    wrong = "num_nonnulls"
    on_mysql = r"GET_LOCK\(.*", "1"


class _OnMysqlInRepeatableRead(Reference):
    """Each claim is a transaction at MySQL's default level, and none is tried again."""

    databases = ["mysql"]

    def _try_to_win(self, seen: ClaimState, handle: str) -> Claimed | None:
        with self._db.engine.begin() as tx:
            tx.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            tx.exec_driver_sql("BEGIN")
            if won := self._write_claim(tx, seen, handle):
                self._send_receipts(tx, seen, handle, won.previous_holder)
            return won


class RepeatableReadLostUpdate(_OnMysqlInRepeatableRead):
    def _prepare_database(self) -> None:
        @sa.event.listens_for(self._db.engine, "connect")
        def act_as_mysql_does(connection: Any, _: object) -> None:
            # Newer versions of MariaDB refuse such an update, unless they are told not to.
            with connection.cursor() as cursor:
                if cursor.execute("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"):
                    cursor.execute("SET innodb_snapshot_isolation = OFF")

        super()._prepare_database()

    def _lock_and_write(self, tx: sa.Connection, values: dict[str, Any]) -> tuple[int, int] | None:
        if values["seen_holder"] is None:
            return super()._lock_and_write(tx, values)
        state = ClaimState(*tx.execute(READ_STATE, values).one())
        if state.holder != values["seen_holder"] or state.now < state.expires_at:
            return None
        wins, now, is_member = tx.execute(LOCK_MESSAGE, values).one()
        overwrite = claims.update().where(claims.c.message == state.message).values(NEW_VALUES)
        if not (is_member and tx.execute(overwrite, values | {"now": now}).rowcount):
            return None
        tx.execute(COUNT_WIN, {"message_id": state.message})
        return now, wins + 1


class ClaimGapLockDeadlock(_OnMysqlInRepeatableRead):
    def _lock_and_write(self, tx: sa.Connection, values: dict[str, Any]) -> tuple[int, int] | None:
        claim = claims.select().where(claims.c.message == values["message_id"])
        tx.execute(claim.with_for_update()).all()
        return super()._lock_and_write(tx, values)
