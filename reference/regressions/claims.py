"""Faults in the claims contract. Each class is wrong on purpose: copy none of them."""

from __future__ import annotations

import sqlalchemy as sa

from ..claims import READ_STATE, ClaimState
from ..results import Claimed, ClaimOutcome, Lost, Refused, Released
from ..schema import messages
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
    databases = ["sqlite"]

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
            tx.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
        return won


class ClaimCheckThenWrite(EditsSql):
    right = r"DO NOTHING(?= RETURNING dh_claim)"
    wrong = "(message) DO UPDATE SET holder = excluded.holder"


class ClaimStaleMembership(EditsSql):
    right = r"EXISTS \(SELECT dh_member.* FOR SHARE\)"
    wrong = "true"


class TakeoverUnconditional(EditsSql):
    right = r"dh_claim.holder = \S+ AND dh_claim.expires_at <= clock.now"
    wrong = "true"


class SetupsCollide(EditsSql):
    right = r"pg_advisory_xact_lock(?=\()"
    wrong = "num_nonnulls"
