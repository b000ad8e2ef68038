"""The two contracts as data: their operations, their invariants, and what a target offers."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from .errors import UsageError

DEFAULT_TTL = 300
DATABASES = ("sqlite", "postgres")
#: What a store may say about itself, beside the operations that it offers.
DECLARATIONS = ("databases", "ttl", "waive", "promises", "sticky", "ids")


@dataclass(frozen=True)
class Invariant:
    meaning: str
    #: It can be checked only on a target that offers one of these operations.
    needs: tuple[str, ...] = ()
    opt_in: bool = False


@dataclass(frozen=True)
class Contract:
    name: str
    #: Each operation with the names of its arguments.
    operations: Mapping[str, tuple[str, ...]]
    required: tuple[str, ...]
    invariants: Mapping[str, Invariant]


_SHARED = {
    "no-leaked-error": Invariant("Valid calls never end in an error, contended or not"),
    "progress": Invariant("Every operation ends once the others have"),
}

CLAIMS = Contract(
    "claims",
    {
        "claim": ("message", "handle"),
        "post": ("room", "author", "text"),
        "release": ("message", "handle"),
        "advance": ("seconds",),
        "join": ("room", "handle"),
        "leave": ("room", "handle"),
        "dm": ("author", "to", "text"),
        "inbox": ("handle",),
    },
    ("claim",),
    {
        "one-winner": Invariant("One claimer wins, and the losers name that one"),
        "repeat-claim": Invariant("The holder claiming again is told so, and nothing changes"),
        "expiry": Invariant("A claim can be taken over after its ttl, not before", ("advance",)),
        "release-rights": Invariant("Only the holder or the author releases", ("release",)),
        "eligibility": Invariant("Ineligible claims are refused, even during a leave", ("join",)),
        "receipts": Invariant("Each win sends its receipts and nothing else does", ("inbox",)),
        "exact-clock": Invariant("Expiry is right to the millisecond", ("advance",), opt_in=True),
        **_SHARED,
    },
)

TRANSCRIPT = Contract(
    "transcript",
    {
        "create_chat": ("chat",),
        "persist": ("chat", "messages"),
        "read": ("chat",),
        "append_once": ("chat", "message"),
        "finalize": ("chat", "message_id", "expected_role", "message"),
        "persist_turn": ("chat", "messages", "finalize_ids"),
        "count_user_messages": ("chat",),
        "next_position": ("chat",),
    },
    ("create_chat", "persist", "read"),
    {
        "disjoint-positions": Invariant("Each message has a position of its own"),
        "contiguous-batch": Invariant("A batch's new messages are adjacent, in the order sent"),
        "atomic-batch": Invariant("A batch is seen whole or not at all"),
        "no-lost-write": Invariant("An acknowledged message stays, where it was written"),
        "stable-order": Invariant("A later read only adds to the end of an earlier one"),
        "idempotent": Invariant("Sending an id again stores nothing new"),
        "insert-only": Invariant("Sending a stored id with another body leaves it alone"),
        "finalize-scope": Invariant(
            "Finalising rewrites the named body and nothing else", ("finalize", "persist_turn")
        ),
        "role-consistent": Invariant("The role column, the body and the quota count agree"),
        "slot-economy": Invariant("Messages sent again use up no positions", ("next_position",)),
        "rejects-malformed": Invariant("Malformed input is rejected before any write"),
        "no-payload-in-errors": Invariant("Errors never quote a message's content"),
        "gapless": Invariant("Positions are consecutive, even under contention", opt_in=True),
        "any-text": Invariant("NUL and lone surrogates survive storage", opt_in=True),
        **_SHARED,
    },
)

CONTRACTS = {contract.name: contract for contract in (CLAIMS, TRANSCRIPT)}
OPERATIONS = {**CLAIMS.operations, **TRANSCRIPT.operations}
INVARIANTS = {**CLAIMS.invariants, **TRANSCRIPT.invariants}


class Profile(msgspec.Struct, frozen=True):
    """What a target offers and promises."""

    #: Empty for a history that does not say; the checker then goes by what it finds there.
    ops: frozenset[str] = frozenset()
    databases: tuple[str, ...] = ("postgres",)
    ttl: float | None = None
    waive: frozenset[str] = frozenset()
    promises: frozenset[str] = frozenset()
    #: Whether all calls with one handle must go to one instance of the store.
    sticky: bool = False
    #: A regular expression for the ids that the store accepts, if it does not accept all.
    ids: str | None = None
    #: With `ids`: the characters that may stand at each place of a new id.
    id_alphabets: tuple[str, ...] = ()
    #: For a history: its recording began mid-way, so each key's first state is unknown.
    partial: bool = False

    @property
    def lifetime(self) -> float:
        """Seconds for which a claim lives."""
        return DEFAULT_TTL if self.ttl is None else self.ttl

    @property
    def contracts(self) -> list[str]:
        return [c.name for c in CONTRACTS.values() if self.ops.issuperset(c.required)]

    def holds(self, invariant: str) -> bool:
        """Whether the target is held to this invariant."""
        if invariant in self.waive:
            return False
        return invariant in self.promises or not INVARIANTS[invariant].opt_in

    def waiving(self, invariants: Iterable[str]) -> Profile:
        more = known_invariants(invariants, "--waive")
        return msgspec.structs.replace(self, waive=self.waive | more)


def nearest(name: str, choices: Iterable[str]) -> str:
    """The remedy for a misspelt name: the closest right one, or all of them."""
    names = list(choices)
    close = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."


def misspellings(given: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Each given name that is nearly one of the known names, if that one is not given too."""
    names = list(given)
    absent = {name.replace("_", ""): name for name in known if name not in names}
    found = {}
    for name in names:
        letters = re.sub(r"[\W_]", "", name).lower()
        close = difflib.get_close_matches(letters, absent, n=1, cutoff=0.8)
        # Two swapped letters make too much of a short word for that, as in `raed`.
        close += [other for other in absent if sorted(other) == sorted(letters)]
        if close and name not in known:
            found[name] = absent[close[0]]
    return found


def known_invariants(names: Iterable[str], where: str) -> frozenset[str]:
    found = frozenset(names)
    for name in sorted(found - INVARIANTS.keys()):
        raise UsageError(
            f"{where} names an unknown invariant, {name!r}. {nearest(name, INVARIANTS)}"
        )
    return found


def parse_profile(declared: Mapping[str, Any], owner: str) -> Profile:
    """Validate what a target or a history's header declares about itself."""

    def names(key: str) -> list[str]:
        value = declared.get(key)
        if value is None:
            return []
        if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise UsageError(f"{owner}: {key} must be a list of names, not {value!r:.60}.")
        return list(value)

    databases = ["postgres" if name == "postgresql" else name for name in names("databases")]
    for name in databases:
        if name not in DATABASES:
            raise UsageError(
                f"{owner} names an unknown database, {name!r}. {nearest(name, DATABASES)}"
            )
    ttl = declared.get("ttl")
    if ttl is not None and (type(ttl) not in (int, float) or not 0 < ttl < math.inf):
        raise UsageError(f"{owner}: ttl must be a positive number of seconds, not {ttl!r:.60}.")
    for key in ("sticky", "partial"):
        if type(declared.get(key)) not in (bool, type(None)):
            raise UsageError(f"{owner}: {key} must be true or false, not {declared[key]!r:.60}.")
    if (ids := declared.get("ids")) is not None:
        try:
            re.compile(ids)
        except (re.error, TypeError) as error:
            raise UsageError(
                f"{owner}: ids must be a regular expression, and {ids!r:.60} is none: {error}."
            ) from None
    return Profile(
        ops=frozenset(names("ops")),
        databases=tuple(dict.fromkeys(databases)) or ("postgres",),
        ttl=ttl,
        waive=known_invariants(names("waive"), f"{owner}: waive"),
        promises=known_invariants(names("promises"), f"{owner}: promises"),
        sticky=bool(declared.get("sticky")),
        ids=ids,
        partial=bool(declared.get("partial")),
    )
