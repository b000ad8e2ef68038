"""The scenarios of the `faults` engine: one write that is struck, and what others see afterwards.

They look before they retry, since a retry would mend a torn write and hide it.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..models.claims.requests import AUTHOR, Claims, claim, dm, leave, release
from ..models.contracts import Profile
from ..models.scenario import Request, Scenario
from ..models.transcript.requests import (
    OLD,
    Transcripts,
    append,
    create,
    finalize,
    many,
    message,
    persist,
    turn,
)


def mishaps(contract: str, profile: Profile) -> list[Scenario]:
    return list(
        _claims(Claims(profile)) if contract == "claims" else _transcripts(Transcripts(profile))
    )


def warm_up(contract: str, profile: Profile) -> list[Request]:
    """Enough to make a store connect, and to tell whether it still can."""
    if contract == "transcript":
        return [create(), persist([message("warm")])]
    can = Claims(profile)
    return [*can.join([AUTHOR]), *can.post()] or [claim("a")]


def _claims(can: Claims) -> Iterator[Scenario]:
    writes = [("free", claim("b"))]
    if can.expires:
        writes += [("expired", claim("b")), ("live", can.expire())]
    if can.releases:
        writes += [("live", release("a"))]
    if can.refusals:
        writes += [("free", each) for each in can.join("n")]
    if can.leaves:
        writes += [("free", leave("b"))]
    writes += [("free", each) for each in (*can.post("m2"), *([dm("d1", "probe")] * can.dms))]
    for state, write in writes:
        plain = can.scenario(write.op, state, [[write]])
        look = can.inbox(AUTHOR, *(["a"] if state == "expired" else []))
        # A probe decides the matter, so the retry needs a run of its own.
        probe = [claim("probe"), *look]
        if write.op in ("join", "leave"):
            probe = [claim(write.args["handle"]), *probe]
        probe += [release("probe"), claim("probe")] * can.rights
        if can.expires:
            # What a fault leaves must expire like any claim. Twice, because the struck call's
            # outcome is unknown, and so it could excuse one failed takeover.
            probe += [
                *can.join(["late"]),
                can.expire(),
                claim("late"),
                can.expire(),
                claim("probe"),
            ]
            probe += look
        if write.op not in ("join", "leave"):
            yield Scenario("claims", plain.name, plain.before, plain.actors, [*look, *probe])
        if write.op in ("claim", "release", "join", "leave"):
            after = [*look, write, *look, *probe]
            yield Scenario("claims", f"{plain.name}, retried", plain.before, plain.actors, after)


def _transcripts(can: Transcripts) -> Iterator[Scenario]:
    new = [message("n1", "user"), message("n2", "assistant"), message("n3", "user")]
    done = [message(old["id"], old["role"], 2) for old in OLD]
    known = OLD if can.resends else []
    writes = [("new", create()), ("empty", persist(new)), ("filled", persist([*known, *new[:2]]))]
    writes += [("empty", persist(many()))]
    if can.appends:
        writes += [("filled", append(new[0]))]
    if can.finalizes:
        writes += [("filled", finalize(done[1]))]
    if can.turn_finalizes:
        writes += [("filled", turn([*done, *new[:2]], [old["id"] for old in done]))]
    elif can.turns:
        writes += [("filled", turn(new[:2]))]
    for state, write in writes:
        plain, look = can.scenario(write.op, state, [[write]]), can.look()
        after = [write] if state == "new" else [*look, write, *look] if can.resends else look
        # A write of its own shows any lock that outlived its holder.
        after = [*after, persist([message("last")]), *look]
        yield Scenario("transcript", plain.name, plain.before, plain.actors, after)
