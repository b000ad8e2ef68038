"""The catalogue: the reference store with one known fault each, for the harness to catch."""

from __future__ import annotations

from dataclasses import dataclass

__all__ = ["CATALOGUE", "Regression"]


@dataclass(frozen=True)
class Regression:
    name: str
    fault: str
    #: The invariant that must be among those reported.
    breaks: str
    #: Each of these engines must catch it alone.
    engines: tuple[str, ...]
    #: `module:Class`, so that listing the catalogue imports no store.
    location: str
    contract: str


_CONTRACTS = {"claims": "claims", "transcripts": "transcript"}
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
    ("transcripts", "snapshot-upsert", "insert-only", _MODEL,
     "Sending a stored id again overwrites its body"),
    ("transcripts", "role-drift", "role-consistent", _MODEL,
     "A finalised body may carry another role than its row"),
    ("transcripts", "snapshot-burns-slots", "slot-economy", _MODEL,
     "Messages that are already stored use up positions again"),
    ("transcripts", "turn-skips-finalize", "finalize-scope", _MODEL,
     "A turn never rewrites the messages that it names"),
    ("transcripts", "turn-finalizes-everything", "finalize-scope", _MODEL,
     "A turn rewrites every message sent, named or not"),
    ("transcripts", "finalize-wrong-id", "rejects-malformed", _MODEL,
     "A finalised body may carry another id than its row"),
    ("transcripts", "duplicate-id-keeps-first", "rejects-malformed", _MODEL,
     "An id repeated within a batch is dropped without a word"),
    ("transcripts", "error-leaks-payload", "no-payload-in-errors", _MODEL,
     "A rejection shows how the message begins"),
    ("claims", "claim-check-then-write", "one-winner", _RACE,
     "Having seen no claim, it overwrites any that has appeared since"),
    ("claims", "claim-deferred-transaction", "no-leaked-error", _RACE,
     "On SQLite, a deferred transaction reads first and then cannot get the write lock"),
    ("transcripts", "allocator-read-then-write", "no-leaked-error", _RACE,
     "Two writers read the same unlocked counter and collide on a position"),
    ("transcripts", "transcript-as-one-blob", "no-lost-write", _RACE,
     "Each write replaces the transcript with a merged copy read earlier"),
    ("claims", "claim-stale-membership", "eligibility", _EXPLORE,
     "Membership is not checked again when the claim is written"),
    ("claims", "takeover-unconditional", "one-winner", _EXPLORE,
     "A takeover does not check that the claim is still the expired one"),
    ("transcripts", "position-max-plus-one", "no-leaked-error", _EXPLORE,
     "A lone INSERT takes the highest position plus one"),
    ("transcripts", "append-burns-slot", "gapless", _EXPLORE,
     "Two appends of one id both move the counter, and only one inserts"),
    ("transcripts", "lock-order-deadlock", "no-leaked-error", _EXPLORE,
     "A turn locks its messages in the caller's order, ahead of the chat"),
    ("claims", "receipt-after-commit", "receipts", _FAULTS,
     "The claim and its receipts commit separately"),
    ("transcripts", "batch-in-pieces", "atomic-batch", _FAULTS,
     "A batch takes one transaction per message"),
    ("transcripts", "retry-appends-twice", "idempotent", _FAULTS,
     "A write whose reply was lost is tried again under new row ids"),
]
# fmt: on

CATALOGUE: dict[str, Regression] = {
    name: Regression(
        name,
        fault,
        breaks,
        engines,
        f"{__name__}.{module}:{name.title().replace('-', '')}",
        _CONTRACTS[module],
    )
    for module, name, breaks, engines, fault in _ENTRIES
}
