"""The catalogue: the reference store with one known fault each, for the harness to catch.

To add one, subclass `Reference` in its contract's file and override the method that goes wrong, or
subclass `EditsSql` for a fault inside one statement. Name the class after its entry below, as
`RoleDrift` for `role-drift`. People copy the reference, so it gets no hook for a regression's sake.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import starmap


@dataclass(frozen=True)
class Regression:
    contract: str
    name: str
    #: The invariant that must be among those reported.
    breaks: str
    #: Each of these engines must catch it alone.
    engines: tuple[str, ...]
    fault: str

    @property
    def location(self) -> str:
        """`module:Class`, so that listing the catalogue imports no store."""
        return f"{__name__}.{self.contract}:{self.name.title().replace('-', '')}"


_MODEL = ("model",)
_RACE = ("contend", "explore")
_EXPLORE = ("explore",)
_FAULTS = ("faults",)

# fmt: off
_ENTRIES = [
    ("claims", "claim-expiry-off-by-one", "exact-clock", _MODEL,
     "A claim outlives its expiry by one millisecond"),
    ("claims", "release-by-anyone", "release-rights", _MODEL,
     "Any handle can release any claim"),
    ("claims", "receipt-on-lost", "receipts", _MODEL,
     "The author gets a receipt for losing claims too"),
    ("claims", "renew-by-former-holder", "renewal", _MODEL,
     "A holder whose claim was taken over can still renew it"),
    ("claims", "token-restarts", "fencing-token", _MODEL,
     "After a release, a message's tokens start again at 1"),
    ("queue", "take-stops-at-held-job", "no-lost-job", _MODEL,
     "A take that has lost the oldest job to another worker reports an empty queue"),
    ("queue", "ack-by-id", "fenced-ack", _MODEL,
     "An ack finishes the job, whichever attempt has it now"),
    ("queue", "fail-by-id", "fenced-fail", _MODEL,
     "A fail frees the job, whichever attempt has it now"),
    ("queue", "extend-by-id", "fenced-extend", _MODEL,
     "An extend prolongs whichever attempt has the job now"),
    ("transcript", "snapshot-upsert", "insert-only", _MODEL,
     "Sending a stored id again overwrites its body"),
    ("transcript", "role-drift", "role-consistent", _MODEL,
     "A finalised body may carry another role than its row"),
    ("transcript", "snapshot-burns-slots", "slot-economy", _MODEL,
     "Messages that are already stored use up positions again"),
    ("transcript", "turn-skips-finalize", "finalize-scope", _MODEL,
     "A turn never rewrites the messages that it names"),
    ("transcript", "turn-finalizes-everything", "finalize-scope", _MODEL,
     "A turn rewrites every message sent, named or not"),
    ("transcript", "finalize-wrong-id", "rejects-malformed", _MODEL,
     "A finalised body may carry another id than its row"),
    ("transcript", "duplicate-id-keeps-first", "rejects-malformed", _MODEL,
     "An id repeated within a batch is dropped without a word"),
    ("transcript", "error-leaks-payload", "no-payload-in-errors", _MODEL,
     "A rejection shows how the message begins"),
    ("claims", "claim-check-then-write", "one-winner", _RACE,
     "Having seen no claim, it overwrites any that has appeared since"),
    ("claims", "claim-deferred-transaction", "no-leaked-error", _RACE,
     "On SQLite, a deferred transaction reads first and then cannot get the write lock"),
    ("transcript", "allocator-read-then-write", "no-leaked-error", _RACE,
     "Two writers read the same unlocked counter and collide on a position"),
    ("transcript", "transcript-as-one-blob", "no-lost-write", _RACE,
     "Each write replaces the transcript with a merged copy read earlier"),
    ("queue", "take-select-then-update", "one-worker", _RACE,
     "A take selects a ready job without locking it, and then updates it"),
    ("claims", "setups-collide", "concurrent-setup", _EXPLORE,
     "Two instances both find no tables, and both create them"),
    ("queue", "sweep-requeues-done-job", "done-stays-done", _EXPLORE,
     "A sweeper lists the expired jobs and puts them again, even one that was acknowledged since"),
    ("claims", "claim-stale-membership", "eligibility", _EXPLORE,
     "Membership is not checked again when the claim is written"),
    ("claims", "takeover-unconditional", "one-winner", _EXPLORE,
     "A takeover does not check that the claim is still the expired one"),
    ("transcript", "position-max-plus-one", "no-leaked-error", _EXPLORE,
     "A lone INSERT takes the highest position plus one"),
    ("transcript", "append-burns-slot", "gapless", _EXPLORE,
     "Two appends of one id both move the counter, and only one inserts"),
    ("transcript", "lock-order-deadlock", "no-leaked-error", _EXPLORE,
     "A turn locks its messages in the caller's order, ahead of the chat"),
    ("claims", "receipt-after-commit", "receipts", _FAULTS,
     "The claim and its receipts commit separately"),
    ("queue", "take-in-two-commits", "no-lost-job", _FAULTS,
     "A take commits that the job is held, and only then when its attempt expires"),
    ("transcript", "batch-in-pieces", "atomic-batch", _FAULTS,
     "A batch takes one transaction per message"),
    ("transcript", "retry-appends-twice", "idempotent", _FAULTS,
     "A write whose reply was lost is tried again under new row ids"),
    ("transcript", "ids-ignore-case", "no-lost-write", _MODEL,
     "On MySQL, the usual collation takes two ids that differ only in case for one"),
    ("claims", "repeatable-read-lost-update", "one-winner", _EXPLORE,
     "On MySQL, a takeover trusts its snapshot, and REPEATABLE READ lets it overwrite another"),
    ("claims", "claim-gap-lock-deadlock", "no-leaked-error", _EXPLORE,
     "On MySQL, two claims each lock the gap where the row would be, and then both insert"),
]
# fmt: on

CATALOGUE = {entry.name: entry for entry in starmap(Regression, _ENTRIES)}
