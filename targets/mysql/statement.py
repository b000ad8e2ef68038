"""A step on MySQL, and the causes of races in MySQL's terms."""

from __future__ import annotations

from dataclasses import dataclass

from ..stepping.statements import Statement
from .dialect import Sql

GAP_LOCK, SHARED_LOCKS, SOME_DEADLOCK = "gap lock", "shared locks", "deadlock"
_RETRY = "or retry the transaction that gets error 1213."


@dataclass(eq=False, kw_only=True)
class MysqlStatement(Statement):
    causes = {
        "check then write": (
            "{a} reads at step {read}, {b} writes at step {between}, and {a} then acts on what it "
            "read. Let one statement decide (a unique key with ON DUPLICATE KEY UPDATE, or the "
            "condition in the write's WHERE), or first lock a row that exists with FOR UPDATE. "
            "A plain SELECT locks nothing, even under REPEATABLE READ."
        ),
        "lost update": (
            "{a} reads at step {read}, {b} changes that at step {between}, and {a} writes over it. "
            "InnoDB's REPEATABLE READ allows that: a plain SELECT reads a snapshot, and an UPDATE "
            "the latest row. Compute the value in the UPDATE, repeat what was read in its WHERE, "
            "or read FOR UPDATE."
        ),
        "write skew": (
            "{a} and {b} each read what the other writes (steps {read} and {between}), and write "
            "different rows, so neither waits. Lock one row that both need with FOR UPDATE before "
            "any plain SELECT takes the snapshot, add a unique key, or use SERIALIZABLE and retry "
            "on error 1213."
        ),
        "lock order": (
            "Each holds a lock that another wants. Take the locks in one order everywhere, such "
            f"as sorted by key, {_RETRY}"
        ),
        GAP_LOCK: (
            "Under REPEATABLE READ, a FOR UPDATE, UPDATE or DELETE that finds no row locks the gap "
            "where it would be. Both can hold that lock, and then neither can insert there. Insert "
            "first and let a unique key decide (INSERT IGNORE or ON DUPLICATE KEY UPDATE), lock a "
            f"row that exists, {_RETRY}"
        ),
        SHARED_LOCKS: (
            "One holds a shared lock on what the other then writes. InnoDB takes one to check a "
            "foreign key or a duplicate key, for INSERT … SELECT and LOCK IN SHARE MODE, and for "
            f"every read under SERIALIZABLE. Lock that row with FOR UPDATE first, {_RETRY}"
        ),
        SOME_DEADLOCK: (
            "Each holds a lock that another wants, and the server has not told which. Take the "
            f"locks in one order everywhere, {_RETRY}"
        ),
        "split transaction": (
            "Part of the call was committed at step {commit}, and the rest never was. Make its "
            "writes one transaction, with no DDL or LOCK TABLES in it, since those commit."
        ),
    }

    reading: Sql
    #: Whether the session had a transaction open as it was sent, and had used LOCK TABLES.
    was_in_transaction: bool = False
    had_tables_locked: bool = False
    #: Once it has been answered: at least the tables whose rows it may have changed. None if it
    #: may have done more than that.
    tables: frozenset[str] | None = None
