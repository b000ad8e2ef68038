"""The scenarios of the `contend` engine: many actors on one message or chat, and on one each."""

from __future__ import annotations

from collections.abc import Iterator

from ..models.claims.requests import AUTHOR, Claims, claim, leave, release
from ..models.contracts import Profile
from ..models.scenario import Request, Scenario, actor_name, request
from ..models.transcript.requests import (
    CHAT,
    OLD,
    Transcripts,
    append,
    create,
    finalize,
    many,
    message,
    persist,
    read,
    turn,
)


def crowds(contract: str, profile: Profile, actors: int) -> list[Scenario]:
    names = [actor_name(index) for index in range(actors)]
    if contract == "claims":
        return list(_claims(Claims(profile), names))
    return list(_transcripts(Transcripts(profile), names))


def _claims(can: Claims, names: list[str]) -> Iterator[Scenario]:
    def crowd(name: str, state: str, scripts: list[list[Request]]) -> Scenario:
        return can.scenario(name, state, [*scripts, *filter(None, [can.inbox(AUTHOR)])])

    everyone = [[claim(name)] for name in names]
    others = everyone[1:4]
    yield crowd(f"{len(names)} claimers", "free", everyone)
    if can.repeats:
        yield crowd("one handle from all", "free", [[claim("a")]] * min(len(names), 4))
    if can.expires:
        yield crowd(f"{len(names)} claimers", "expired", [*everyone[1:], [claim("z")]])
    if can.releases:
        yield crowd("claims against a release", "live", [[release("a")], *others])
    if can.rights:
        churn = [[claim(name), release(name)] * 2 for name in names[:4]]
        yield crowd("claims and releases in turn", "free", churn)
    if can.rights and can.expires:
        yield crowd("takeovers against a release", "expired", [[release("a")], *others])
    if can.leaves:
        witness = can.inbox(AUTHOR) or [claim("b")]
        yield crowd("a claim against a leave", "free", [[claim("a")], [leave("a"), *witness]])
    if can.rooms:
        yield can.joining("a" * len(names[:4]))
        yield can.joining(names[:4])
    yield can.apart("expired" if can.expires else "free", names[:4])


def _transcripts(can: Transcripts, names: list[str]) -> Iterator[Scenario]:
    def crowd(name: str, state: str, scripts: list[list[Request]]) -> Scenario:
        reader = [read(), *([request("count_user_messages", chat=CHAT)] if can.counts else [])]
        return can.scenario(name, state, [*scripts, reader])

    def one(key: str, draft: object = 1) -> Request:
        body = message(key, draft=draft)
        return append(body) if can.appends else persist([body])

    few = names[:4]
    roles = ("user", "assistant", "tool")
    batches = [[message(f"{name}{n}", role) for n, role in enumerate(roles, 1)] for name in few]
    # First, while theirs are the only chats: a store that locks them all may deadlock only then.
    yield can.apart(few, writes=12)
    yield crowd(f"{len(few)} batches of three", "empty", [[persist(batch)] for batch in batches])
    yield crowd(f"{len(names)} single appends", "filled", [[one(f"{name}1")] for name in names])
    yield can.scenario("creating at once", "new", [[create(), one(f"{name}1")] for name in few])
    known = OLD if can.resends else []
    if can.resends:
        yield crowd(
            "one id from all", "empty", [[one("x", can.rewrites and name)] for name in names]
        )
        shared = [message(f"x{n}") for n in range(1, 5)]
        orders = [shared[:2], shared[::-1], shared, shared[2:]]
        snapshots = [
            [persist([*OLD, *ids, own[0]])] for ids, own in zip(orders, batches, strict=False)
        ]
        yield crowd("overlapping snapshots", "filled", snapshots)
    done = {name: [message(old["id"], old["role"], name) for old in OLD] for name in few}
    the_turn = persist([*known, *batches[0]])
    if can.turn_finalizes:
        the_turn = turn([OLD[0], done["a"][1], *batches[0]], ["o2"])
    yield crowd("appends during a turn", "filled", [[the_turn], *([one(f"{n}1")] for n in few[1:])])
    finalisers = [[finalize(done[name][n // 2 % 2])] for n, name in enumerate(few)] * can.finalizes
    if can.turn_finalizes:
        for name, order in zip(few, (1, -1), strict=False):
            bodies = done[name][::order]
            finalisers.append([turn([*bodies, message(f"{name}1")], [b["id"] for b in bodies])])
    if finalisers:
        yield crowd("racing finalisations", "filled", finalisers[-max(len(names), 2) :])
    # Last, so that a fault which a short batch shows too is told with that.
    yield crowd("an append during a long batch", "empty", [[persist(many())], [one("b1")]])
    yield can.reading_a_long_chat()
