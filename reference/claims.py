"""The claims contract.

`claim` and `release` read everything that they depend on in one statement, and so in one
snapshot. An answer that changes nothing is given from there. A write is conditional on what was
read; if that no longer holds, somebody else has got something done, and the call reads again.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import sqlalchemy as sa

from .database import Connection, Database, Insert, Now, Statement
from .results import Claimed, ClaimOutcome, Held, Lost, Receipt, Refused, Released
from .schema import claims, inboxes, members, messages, receipts, store
from .validation import check_name, message_id, milliseconds, shape


class Standing(NamedTuple):
    """A message and its claim at one instant, as one handle finds them."""

    message: int
    author: str
    room: str | None
    member: str | None
    holder: str | None
    claimed_at: int  # these two mean nothing without a holder
    expires_at: int
    now: int


# An UPDATE keeps its columns' names for itself, so the parameters are named otherwise.
MESSAGE = sa.bindparam("id", type_=sa.BigInteger)
CALLER = sa.bindparam("caller", type_=sa.Text)
_TTL = sa.bindparam("ttl", type_=sa.BigInteger)
_NOW = sa.select(sa.func.coalesce(store.c.test_clock, Now()).label("now"))
# A write reads the clock once, so that its two times are exactly one ttl apart.
CLOCK = _NOW.subquery("clock")
_MEMBERSHIP = (members.c.room == sa.bindparam("in_room")) & (members.c.handle == CALLER)
_SAME_HOLDER = (claims.c.message == MESSAGE) & (claims.c.holder == sa.bindparam("seen_holder"))

STANDING = (
    sa.select(*messages.c["id", "author", "room"], members.c.handle)
    .add_columns(claims.c.holder, claims.c.claimed_at, claims.c.expires_at, _NOW.label("now"))
    .select_from(messages)
    .outerjoin(members, (members.c.room == messages.c.room) & (members.c.handle == CALLER))
    .outerjoin(claims, claims.c.message == messages.c.id)
    .where(messages.c.id == MESSAGE)
)
_POST = messages.insert().returning(messages.c.id)
_LEAVE = members.delete().where(_MEMBERSHIP)
_RELEASE = claims.delete().where(_SAME_HOLDER).returning(claims.c.message)
_SEND = receipts.insert().returning(receipts.c.position)
_INBOX = (
    sa.select(*receipts.c["kind", "message", "winner"])
    .where(receipts.c.handle == CALLER, receipts.c.position > sa.bindparam("after"))
    .order_by(receipts.c.position)
)
_SIZES = sa.select(inboxes).where(inboxes.c.handle.in_(sa.bindparam("handles", expanding=True)))
_BEGIN_READING = sa.text("BEGIN")
_LOCK_MEMBERS = sa.text(f"LOCK TABLE {members.name} IN EXCLUSIVE MODE")
_ADVANCE = store.update().values(test_clock=store.c.test_clock + sa.bindparam("by"))


class Claims:
    _db: Database
    _ttl_ms: int
    test_clock: bool

    def join(self, room: str, handle: str) -> None:
        row = {"room": check_name("room", room), "handle": check_name("handle", handle)}
        self._db.run(self._join, row)

    def leave(self, room: str, handle: str) -> None:
        """Leave a room. Claims already held there stay."""
        values = {"in_room": check_name("room", room), "caller": check_name("handle", handle)}
        self._db.run(_LEAVE, values)

    def post(self, room: str, author: str, text: str) -> int:
        """Post a message that the room's members can claim, and return its id."""
        return self._post(author, text, room=check_name("room", room), recipient=None)

    def dm(self, author: str, to: str, text: str) -> int:
        """Send a direct message, which nobody can claim, and return its id."""
        return self._post(author, text, room=None, recipient=check_name("to", to))

    def claim(self, message: int | str, handle: str) -> ClaimOutcome:
        """Try to become the one who answers. Losing costs one read and takes no lock."""
        while seen := self._look(message, handle):
            if seen.room is None:
                return Refused("dm")
            if seen.author == handle:
                return Refused("own")
            if seen.member is None:
                return Refused("not_member")
            if seen.holder is not None and self._is_live(seen):
                if seen.holder == handle:
                    return Held(seen.claimed_at, seen.expires_at)
                return Lost(seen.holder, seen.claimed_at, seen.expires_at, seen.now)
            if won := self._win(seen, handle):
                return won
        return Refused("unknown")

    def release(self, message: int | str, handle: str) -> Released | Refused:
        """Free a claim, live or expired, as its holder or as the message's author."""
        while seen := self._look(message, handle):
            if seen.holder is None:
                return Refused("not_claimed")
            if not self._may_release(seen, handle):
                return Refused("not_allowed")
            if self._db.run(_RELEASE, {"id": seen.message, "seen_holder": seen.holder}):
                return Released()
        return Refused("unknown")

    def inbox(self, handle: str, after: int = 0) -> list[Receipt]:
        """The handle's receipts, oldest first, without the first `after` of them."""
        if type(after) is not int or not 0 <= after < 2**63:
            raise ValueError("after must be a count of receipts, 0 or more")
        rows = self._db.run(_INBOX, {"caller": check_name("handle", handle), "after": after})
        return [Receipt(*row) for row in rows]

    def inbox_sizes(self, handles: Sequence[str]) -> dict[str, int]:
        """How many receipts each has, if any. One query serves all who wait for news."""
        with self._db.transaction(_BEGIN_READING) as tx:
            return {row.handle: row.size for row in tx.core.execute(_SIZES, {"handles": handles})}

    def advance(self, seconds: float) -> None:
        """Move the test clock forward, for every process that uses this database."""
        if not self.test_clock:
            raise ValueError("only a test clock can be advanced, and this store has the real one")
        by = milliseconds("seconds", seconds)
        with self._db.transaction() as tx:
            if not self._db.is_sqlite:
                # Every winning claim locks a member row, so this waits for those that have
                # read the old time and not yet committed.
                tx.run(_LOCK_MEMBERS)
            tx.run(_ADVANCE, {"by": by})

    def _post(self, author: str, text: str, **address: str | None) -> int:
        if not isinstance(text, str):
            raise ValueError(f"text must be a string; got {shape(text)}")
        row = {"author": check_name("author", author), "body": json.dumps(text), **address}
        return int(self._db.run(_POST, row)[0][0])

    def _look(self, message: int | str, handle: str) -> Standing | None:
        values = {"id": message_id(message), "caller": check_name("handle", handle)}
        rows = self._db.run(STANDING, values)
        return Standing(*rows[0]) if rows else None

    def _is_live(self, seen: Standing) -> bool:
        return seen.now < seen.expires_at

    def _may_release(self, seen: Standing, handle: str) -> bool:
        return handle in (seen.holder, seen.author)

    def _win(self, seen: Standing, handle: str) -> Claimed | None:
        with self._db.transaction() as tx:
            if won := self._take(tx, seen, handle):
                self._notify(tx, seen, handle, won.previous_holder)
            return won

    def _take(self, tx: Connection, seen: Standing, handle: str) -> Claimed | None:
        values = {"id": seen.message, "caller": handle, "in_room": seen.room, "ttl": self._ttl_ms}
        if seen.holder is None:
            rows = tx.run(self._insert_claim, values)
        else:
            rows = tx.run(self._take_over, values | {"seen_holder": seen.holder})
        if not rows:
            return None
        claimed_at, expires_at = rows[0]
        previous = None if seen.holder == handle else seen.holder
        return Claimed(claimed_at, expires_at, seen.author, previous)

    def _notify(self, tx: Connection, seen: Standing, winner: str, previous: str | None) -> None:
        kinds = {seen.author: "claimed"} | ({previous: "taken_over"} if previous else {})
        # A sequence's numbers can commit out of order, and a reader would skip the late one. An
        # inbox's counter stays locked until commit. Locking in sorted order rules out deadlock.
        counters = tx.insert(self._count, [{"handle": h, "size": 1} for h in sorted(kinds)])
        news = {"message": seen.message, "winner": winner}
        rows = [{"handle": h, "position": size, "kind": kinds[h], **news} for h, size in counters]
        tx.insert(_SEND, rows)

    def _still_member(self) -> sa.ColumnElement[bool]:
        # The share lock lasts until commit, so a leave comes wholly before or after the claim.
        return sa.select(members.c.handle).where(_MEMBERSHIP).with_for_update(read=True).exists()

    def _still_expired(self) -> sa.ColumnElement[bool]:
        # PostgreSQL tests this again on the newest row, after waiting for a rival's takeover.
        return _SAME_HOLDER & (claims.c.expires_at <= CLOCK.c.now)

    def _new_claim(self) -> Insert:
        row = sa.select(MESSAGE, CALLER, CLOCK.c.now, CLOCK.c.now + _TTL)
        return self._db.insert(claims).from_select(list(claims.c), row.where(self._still_member()))

    @cached_property
    def _insert_claim(self) -> Statement:
        # The message id is the primary key: of racing inserts, one lands and the rest wait for it.
        insert = self._new_claim().on_conflict_do_nothing()
        return insert.returning(claims.c.claimed_at, claims.c.expires_at)

    @cached_property
    def _take_over(self) -> Statement:
        return (
            claims.update()
            .where(self._still_expired(), self._still_member())
            .values(holder=CALLER, claimed_at=CLOCK.c.now, expires_at=CLOCK.c.now + _TTL)
            .returning(claims.c.claimed_at, claims.c.expires_at)
        )

    @cached_property
    def _count(self) -> sa.UpdateBase:
        insert = self._db.insert(inboxes)
        more = {"size": inboxes.c.size + insert.excluded.size}
        return insert.on_conflict_do_update(index_elements=["handle"], set_=more).returning(inboxes)

    @cached_property
    def _join(self) -> Statement:
        return self._db.insert(members).on_conflict_do_nothing()
