"""The claims contract.

`claim` and `release` read all that they depend on in one statement, and so from one snapshot. An
answer that changes nothing needs no more than that. A write repeats in its WHERE clause what was
read. If it then matches no row, another call has committed in between, and this one reads again.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from .database import Database, insert_together, lost_a_deadlock
from .results import Claimed, ClaimOutcome, Held, Lost, Receipt, Refused, Released
from .schema import CLOCK, claims, inboxes, members, messages, receipts, store
from .validation import check_name, message_id, milliseconds, shape


class ClaimState(NamedTuple):
    """A message, its claim and the caller's membership of its room, at one instant."""

    message: int
    author: str
    room: str | None  # None for a direct message
    member: str | None  # None if the caller is not in the room
    holder: str | None
    claimed_at: int  # these two mean nothing without a holder
    expires_at: int
    now: int
    token: int


# In an UPDATE, SQLAlchemy reserves the columns' names, so these parameters have other names.
_MESSAGE = sa.bindparam("message_id", type_=sa.BigInteger)
_CALLER = sa.bindparam("caller", type_=sa.Text)
_TTL = sa.bindparam("ttl", type_=sa.BigInteger)
# A write reads the clock once, so that claimed_at and expires_at are exactly one ttl apart.
_WRITTEN_AT = CLOCK.subquery("clock").c.now

_MEMBERSHIP = (members.c.room == sa.bindparam("in_room")) & (members.c.handle == _CALLER)
_SAME_HOLDER = (claims.c.message == _MESSAGE) & (claims.c.holder == sa.bindparam("seen_holder"))
# The share lock lasts until commit, so a leave comes wholly before or after the claim.
_STILL_MEMBER = sa.select(members.c.handle).where(_MEMBERSHIP).with_for_update(read=True).exists()

READ_STATE = (
    sa.select(*messages.c["id", "author", "room"], members.c.handle)
    .add_columns(claims.c.holder, claims.c.claimed_at, claims.c.expires_at, CLOCK.label("now"))
    .add_columns(messages.c.wins)
    .select_from(messages)
    .outerjoin(members, (members.c.room == messages.c.room) & (members.c.handle == _CALLER))
    .outerjoin(claims, claims.c.message == messages.c.id)
    .where(messages.c.id == _MESSAGE)
)
_NEW_CLAIM = sa.select(_MESSAGE, _CALLER, _WRITTEN_AT, _WRITTEN_AT + _TTL).where(_STILL_MEMBER)
# If this has had to wait for another takeover, PostgreSQL tests the WHERE again on the new row.
_TAKE_OVER = (
    claims.update()
    .where(_SAME_HOLDER, claims.c.expires_at <= _WRITTEN_AT, _STILL_MEMBER)
    .values(holder=_CALLER, claimed_at=_WRITTEN_AT, expires_at=_WRITTEN_AT + _TTL)
    .returning(claims.c.claimed_at, claims.c.expires_at)
)
# The count is kept with the message, because a release deletes the claim.
COUNT_WIN = messages.update().where(messages.c.id == _MESSAGE).values(wins=messages.c.wins + 1)
_NEXT_TOKEN = COUNT_WIN.returning(messages.c.wins)
# MySQL's writes cannot return what they wrote, so there a claim first reads all that it will write,
# under locks. The lock on the clock makes `advance` wait for a claim that has read the old time.
LOCK_MESSAGE = (
    sa.select(messages.c.wins, CLOCK.with_for_update(read=True).label("now"))
    .add_columns(_STILL_MEMBER.label("is_member"))
    .where(messages.c.id == _MESSAGE)
    .with_for_update()
)
_LOCKED_AT = sa.bindparam("now", type_=sa.BigInteger)
NEW_VALUES: dict[str, Any] = {
    "holder": _CALLER,
    "claimed_at": _LOCKED_AT,
    "expires_at": _LOCKED_AT + _TTL,
}
_TAKE_OVER_AS_OF = (
    claims.update().where(_SAME_HOLDER, claims.c.expires_at <= _LOCKED_AT).values(NEW_VALUES)
)
# A takeover that has to wait for this then finds the claim live, and this finds a new holder.
_RENEW = (
    claims.update()
    .where(claims.c.message == _MESSAGE, claims.c.holder == _CALLER)
    .values(expires_at=CLOCK.scalar_subquery() + _TTL)
)
_RELEASE = claims.delete().where(_SAME_HOLDER)
_LEAVE = members.delete().where(_MEMBERSHIP)
_POST = messages.insert()
_SIZES = inboxes.select().where(inboxes.c.handle.in_(sa.bindparam("handles", expanding=True)))
_INBOX = (
    sa.select(*receipts.c["kind", "message", "winner"])
    .where(receipts.c.handle == _CALLER, receipts.c.position > sa.bindparam("after"))
    .order_by(receipts.c.position)
)


class Claims:
    _db: Database
    _ttl_ms: int
    test_clock: bool

    def join(self, room: str, handle: str) -> None:
        row = {"room": check_name("room", room), "handle": check_name("handle", handle)}
        self._db.execute(self._add_member, row)

    def leave(self, room: str, handle: str) -> None:
        """Leave a room. Claims already held there stay."""
        values = {"in_room": check_name("room", room), "caller": check_name("handle", handle)}
        self._db.execute(_LEAVE, values)

    def post(self, room: str, author: str, text: str) -> int:
        """Post a message that the room's members can claim, and return its id."""
        return self._post(author, text, room=check_name("room", room), recipient=None)

    def dm(self, author: str, to: str, text: str) -> int:
        """Send a direct message, which nobody can claim, and return its id."""
        return self._post(author, text, room=None, recipient=check_name("to", to))

    def claim(self, message: int | str, handle: str) -> ClaimOutcome:
        """Try to become the one who answers. Losing costs one read and takes no lock."""
        while seen := self._read_state(message, handle):
            if seen.room is None:
                return Refused("dm")
            if seen.author == handle:
                return Refused("own")
            if seen.member is None:
                return Refused("not_member")
            if seen.holder is not None and seen.now < seen.expires_at:
                if seen.holder == handle:
                    return Held(seen.claimed_at, seen.expires_at, token=seen.token)
                return Lost(seen.holder, seen.claimed_at, seen.expires_at, seen.now)
            if won := self._try_to_win(seen, handle):
                return won
        return Refused("unknown")

    def renew(self, message: int | str, handle: str) -> bool:
        """Give the caller's claim, live or expired, a whole ttl from now. False if it has none."""
        values = {"message_id": message_id(message), "caller": check_name("handle", handle)}
        return self._db.write(_RENEW, values | {"ttl": self._ttl_ms})

    def release(self, message: int | str, handle: str) -> Released | Refused:
        """Free a claim, live or expired, as its holder or as the message's author."""
        while seen := self._read_state(message, handle):
            if seen.holder is None:
                return Refused("not_claimed")
            if handle not in (seen.holder, seen.author):
                return Refused("not_allowed")
            if self._db.write(_RELEASE, {"message_id": seen.message, "seen_holder": seen.holder}):
                return Released()
        return Refused("unknown")

    def inbox(self, handle: str, after: int = 0) -> list[Receipt]:
        """The handle's receipts, oldest first, without the first `after` of them."""
        if type(after) is not int or not 0 <= after < 2**63:
            raise ValueError("after must be a count of receipts, 0 or more")
        rows = self._db.execute(_INBOX, {"caller": check_name("handle", handle), "after": after})
        return [Receipt(*row) for row in rows]

    def inbox_sizes(self, handles: Sequence[str]) -> dict[str, int]:
        """How many receipts each handle has. Those that have none are left out."""
        return dict(self._db.execute(_SIZES, {"handles": list(handles)}))

    def advance(self, seconds: float) -> None:
        """Move the test clock forward, for every process that uses this database."""
        if not self.test_clock:
            raise ValueError("only a test clock can be advanced, and this store has the real one")
        by = milliseconds("seconds", seconds)
        with self._db.transaction() as tx:
            if self._db.kind == "postgres":
                # Every winning claim locks a member row, so this waits for those that have
                # read the old time and not yet committed.
                tx.execute(sa.text(f"LOCK TABLE {members.name} IN EXCLUSIVE MODE"))
            later = store.c.test_clock + sa.bindparam("by")
            tx.execute(store.update().values(test_clock=later), {"by": by})

    def _post(self, author: str, text: str, **address: str | None) -> int:
        if not isinstance(text, str):
            raise ValueError(f"text must be a string; got {shape(text)}")
        row = {"author": check_name("author", author), "body": json.dumps(text), **address}
        return self._db.add(_POST, row)

    def _read_state(self, message: int | str, handle: str) -> ClaimState | None:
        values = {"message_id": message_id(message), "caller": check_name("handle", handle)}
        rows = self._db.execute(READ_STATE, values)
        return ClaimState(*rows[0]) if rows else None

    def _try_to_win(self, seen: ClaimState, handle: str) -> Claimed | None:
        """Write the claim and its receipts, or return None if what was seen is no longer true."""
        try:
            with self._db.transaction() as tx:
                if won := self._write_claim(tx, seen, handle):
                    self._send_receipts(tx, seen, handle, won.previous_holder)
                return won
        except sa.exc.OperationalError as error:
            if not lost_a_deadlock(error):
                raise
            return None

    def _write_claim(self, tx: sa.Connection, seen: ClaimState, handle: str) -> Claimed | None:
        values = {
            "message_id": seen.message,
            "caller": handle,
            "in_room": seen.room,
            "ttl": self._ttl_ms,
            "seen_holder": seen.holder,
        }
        write = self._lock_and_write if self._db.is_mysql else self._write_and_count
        if (written := write(tx, values)) is None:
            return None
        claimed_at, token = written
        previous = None if seen.holder == handle else seen.holder
        return Claimed(claimed_at, claimed_at + self._ttl_ms, seen.author, previous, token=token)

    def _write_and_count(self, tx: sa.Connection, values: dict[str, Any]) -> tuple[int, int] | None:
        """The time and the token of the claim, if it was written."""
        write = self._first_claim if values["seen_holder"] is None else _TAKE_OVER
        if (times := tx.execute(write, values).first()) is None:
            return None
        # The claim's row stays locked until commit, so wins are counted in order.
        token = tx.execute(_NEXT_TOKEN, {"message_id": values["message_id"]}).scalar_one()
        return times.claimed_at, token

    def _lock_and_write(self, tx: sa.Connection, values: dict[str, Any]) -> tuple[int, int] | None:
        """The same on MySQL."""
        wins, now, is_member = tx.execute(LOCK_MESSAGE, values).one()
        write = self._first_claim if values["seen_holder"] is None else _TAKE_OVER_AS_OF
        if not (is_member and tx.execute(write, values | {"now": now}).rowcount):
            return None
        tx.execute(COUNT_WIN, {"message_id": values["message_id"]})
        return now, wins + 1

    def _send_receipts(
        self, tx: sa.Connection, seen: ClaimState, winner: str, previous: str | None
    ) -> None:
        kinds = {seen.author: "claimed"} | ({previous: "taken_over"} if previous else {})
        # A sequence's numbers can commit out of order, and a reader would skip the late one. An
        # inbox's counter stays locked until commit. Locking in sorted order rules out deadlock.
        sizes = tx.execute(self._grow_inbox, [{"handle": h, "size": 1} for h in sorted(kinds)])
        if self._db.is_mysql:
            sizes = tx.execute(_SIZES, {"handles": sorted(kinds)})
        win = {"message": seen.message, "winner": winner}
        rows = [{"handle": h, "position": size, "kind": kinds[h], **win} for h, size in sizes]
        insert_together(tx, receipts, rows)

    # SQLAlchemy builds ON CONFLICT for one database at a time, so these cannot be constants.

    @cached_property
    def _add_member(self) -> sa.Executable:
        return self._db.insert_if_new(members)

    @cached_property
    def _first_claim(self) -> sa.Executable:
        # The message id is the primary key, so only one of several racing inserts succeeds.
        insert = self._db.insert_if_new(claims)
        if self._db.is_mysql:
            return insert.values(message=_MESSAGE, **NEW_VALUES).execution_options(
                preserve_rowcount=True
            )
        insert = insert.from_select(claims.c.keys(), _NEW_CLAIM)
        return insert.returning(claims.c.claimed_at, claims.c.expires_at)

    @cached_property
    def _grow_inbox(self) -> sa.Executable:
        if self._db.is_mysql:
            grown = inboxes.c.size + sa.literal_column("1")
            return mysql.insert(inboxes).on_duplicate_key_update(size=grown)
        insert = self._db.insert(inboxes)
        return insert.on_conflict_do_update(
            index_elements=["handle"], set_={"size": inboxes.c.size + insert.excluded.size}
        ).returning(inboxes.c.handle, inboxes.c.size)
