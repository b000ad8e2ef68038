"""Faults in the claims contract. Each class is wrong on purpose: copy none of them."""

from __future__ import annotations

from functools import cached_property

import sqlalchemy as sa

from ..claims import CALLER, CLOCK, MESSAGE, STANDING, Standing
from ..database import Statement
from ..results import Claimed, ClaimOutcome, Lost
from ..schema import claims
from ..target import Reference


class ClaimExpiryOffByOne(Reference):
    def _is_live(self, seen: Standing) -> bool:
        return seen.now <= seen.expires_at


class ReleaseByAnyone(Reference):
    def _may_release(self, seen: Standing, handle: str) -> bool:
        return True


class ReceiptOnLost(Reference):
    def claim(self, message: int | str, handle: str) -> ClaimOutcome:
        outcome = super().claim(message, handle)
        if isinstance(outcome, Lost) and (seen := self._look(message, handle)):
            with self._db.transaction() as tx:
                self._notify(tx, seen, handle, None)
        return outcome


class ClaimCheckThenWrite(Reference):
    databases = ["postgres"]

    @cached_property
    def _insert_claim(self) -> Statement:
        insert = self._new_claim()
        upsert = insert.on_conflict_do_update(index_elements=["message"], set_={"holder": CALLER})
        return upsert.returning(claims.c.claimed_at, claims.c.expires_at)


class ClaimDeferredTransaction(Reference):
    databases = ["sqlite"]
    _deferred = sa.text("BEGIN DEFERRED")

    def _win(self, seen: Standing, handle: str) -> Claimed | None:
        with self._db.transaction(self._deferred) as tx:
            tx.run(STANDING, {"id": seen.message, "caller": handle})
            if won := self._take(tx, seen, handle):
                self._notify(tx, seen, handle, won.previous_holder)
            return won


class ClaimStaleMembership(Reference):
    databases = ["postgres"]

    def _still_member(self) -> sa.ColumnElement[bool]:
        return sa.true()


class TakeoverUnconditional(Reference):
    databases = ["postgres"]

    def _still_expired(self) -> sa.ColumnElement[bool]:
        # The second term is always true, and only joins the clock.
        return (claims.c.message == MESSAGE) & (claims.c.claimed_at <= CLOCK.c.now)


class ReceiptAfterCommit(Reference):
    databases = ["postgres"]

    def _win(self, seen: Standing, handle: str) -> Claimed | None:
        with self._db.transaction() as tx:
            won = self._take(tx, seen, handle)
        if won:
            with self._db.transaction() as tx:
                self._notify(tx, seen, handle, won.previous_holder)
        return won
