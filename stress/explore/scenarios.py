"""The explorer's scenarios, derived from what the contract lets a target offer.

Pairs of operations meet on one message or chat, from each starting state, with arguments that
are distinct, equal, and crossed. Each actor looks after it writes: some faults are legal while two
operations overlap, and show only to a witness who comes after one of them. Writes to
different messages or chats meet too, since a store may keep something that they share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations, combinations_with_replacement, product

from msgspec.structs import replace

from ...models.claims.requests import AUTHOR, Claims, claim, dm, leave, release
from ...models.contracts import Profile
from ...models.scenario import Request, Scenario, request
from ...models.transcript.requests import (
    CHAT,
    OLD,
    Message,
    Transcripts,
    append,
    create,
    finalize,
    message,
    persist,
    read,
    turn,
)


def scenarios(contract: str, profile: Profile, triples: bool) -> list[Scenario]:
    found = _claims(Claims(profile)) if contract == "claims" else _transcripts(Transcripts(profile))
    distinct = {repr((each.before, each.actors)): each for each in found}
    return [each for each in distinct.values() if triples or len(each.actors) < 3]


def _title(*scripts: list[Request]) -> str:
    def word(first: Request) -> str:
        return f"{first.op} by {first.args['handle']}" if "handle" in first.args else first.op

    return " against ".join(word(script[0]) for script in scripts)


def _claims(can: Claims) -> Iterator[Scenario]:
    look = can.inbox(AUTHOR)
    for state in ("free", "live", *(["expired"] if can.expires else [])):
        # `a` holds the message, or held it, or would like to. `b` is anybody else.
        claims = [claim("a"), claim("b")] if can.repeats or state != "live" else [claim("b")]
        releases = [release("a")] * (can.rights or (can.releases and state == "live"))
        if can.rights and state != "free":
            releases += [release("b"), *([release(AUTHOR)] * can.rooms)]
        elif can.rights and can.rooms:
            releases += [release(AUTHOR)]
        moves = [[each, *look] for each in claims] + [[each, claim("w")] for each in releases]
        pairs = list(combinations_with_replacement(moves, 2))
        if state != "free":
            pairs.append(([claim("b"), *look], [claim("c"), *look]))
        if can.releases and state != "live":
            pairs.append(([claim("b"), release("b")], [claim("c"), *look]))
        if can.leaves:
            witnesses = [[claim("w")], *([look] if look else [])]
            pairs += [([claim("b")], [leave("b"), *witness]) for witness in witnesses]
            pairs += [
                ([each], [leave("a"), claim("w")]) for each in releases[:1] if state != "free"
            ]
        if can.refusals:
            pairs.append(([claim("n")], [*can.join("n"), claim("w")]))
        if look:
            pairs.append(([claim("b")], [*look, *can.inbox("a" if state == "expired" else AUTHOR)]))
        if can.posts and state == "free":
            pairs.append((can.post("m2"), can.post("m3")))
            pairs += [(can.post("m2"), [dm("d1", "probe")])] * can.dms
        for one, other in pairs:
            if one[0].op == other[0].op == "claim" and one[0] == other[0]:
                if not can.repeats or (one[0] == claim("b") and state != "expired"):
                    continue
            elif one[0].op == other[0].op == "release":
                if state == "free" or not can.rights or release("b") in (one[0], other[0]):
                    continue
                one = one[:1]
            elif other[0] == release("b") and one[0] != claim("b"):
                continue
            yield can.scenario(_title(one, other), state, [one, other])
        thirds = [claim("d")] * (state != "live") + releases[:1] * (state != "free")
        thirds += [leave("b")] * (can.leaves and state == "free")
        for third in thirds:
            scripts = [[claim("b")], [claim("c")], [third]]
            alike = {"claim": 3, "release": 2}.get(third.op, 0)
            yield replace(can.scenario(_title(*scripts), state, scripts), alike=alike)
        for two in combinations([each for each in releases if each != release("b")], 2):
            if state == "live":
                scripts = [[two[0]], [two[1]], [claim("b")]]
                yield can.scenario(_title(*scripts), state, scripts)
    if can.rooms:
        yield can.joining("aa")
        yield can.joining("ab")
    yield can.apart("free", "ab")
    yield can.apart("free", "aa")
    if can.expires:
        yield can.apart("expired", "ab")


#: Makes a write from new messages, and the stored ones that it may redraft.
_Writer = Callable[[list[Message], list[Message]], Request]


def _writers(can: Transcripts, filled: bool) -> dict[str, _Writer]:
    known = OLD[1:] if filled and can.resends else []
    writers: dict[str, _Writer] = {"persist": lambda new, _: persist([*known, *new])}
    if can.appends:
        writers["append_once"] = lambda new, _: append(new[0])
    if can.turn_finalizes and filled:
        writers["persist_turn"] = lambda new, old: turn([*old, new[0]], [m["id"] for m in old])
    elif can.turns:
        named = 1 if can.turn_finalizes else 0
        writers["persist_turn"] = lambda new, _: turn(new, [m["id"] for m in new[:named]])
    if can.finalizes:
        writers["finalize"] = lambda new, old: finalize((old if filled else new)[0])
    return writers


def _arguments(can: Transcripts, relation: str, side: str) -> tuple[list[Message], list[Message]]:
    keys = [f"{side}1", f"{side}2"] if relation == "distinct" else ["x1", "x2"]
    draft = side if can.rewrites else 1
    new = [message(key, "user" if key.endswith("1") else "assistant", draft) for key in keys]
    old = [message(each["id"], each["role"], side) for each in OLD[::-1]]
    if relation == "crossed" and side == "b":
        return new[::-1], old[::-1]
    if relation != "crossed":
        old = old[1:] if relation == "distinct" and side == "b" else old[:1]
    return new, old


def _transcripts(can: Transcripts) -> Iterator[Scenario]:
    relations = ("distinct", "equal", "crossed") if can.resends else ("distinct",)
    yield can.scenario(
        "two first writes", "new", [[create(), persist([message(f"{side}1")])] for side in "ab"]
    )
    yield can.scenario(
        "create_chat again against persist",
        "filled",
        [[create(), read()], [persist([message("b1")])]],
    )
    for state in ("empty", "filled"):
        writers = _writers(can, state == "filled")
        for (one, other), relation in product(combinations_with_replacement(writers, 2), relations):
            writes = [
                writers[op](*_arguments(can, relation, s)) for op, s in ((one, "a"), (other, "b"))
            ]
            if _worth_trying(can, state, relation, writes):
                name = f"{one} against {other}, {relation}"
                yield can.scenario(name, state, [[write, read()] for write in writes])
        counts = [request("count_user_messages", chat=CHAT)] * can.counts
        for op, writer in writers.items():
            if op != "finalize" or state == "filled":
                write = writer(*_arguments(can, "crossed", "a"))
                yield can.scenario(f"{op} against a reader", state, [[write], [read(), *counts]])
    yield can.apart("ab")
    yield can.reading_a_long_chat()
    single = {side: message(f"{side}1") for side in "abc"}
    scripts = [[persist([each])] for each in single.values()]
    yield replace(can.scenario("three persists", "empty", scripts), alike=3)
    if can.appends and can.resends:
        scripts = [[append(message("x1"))]] * 3
        yield replace(can.scenario("three appends of one id", "filled", scripts), alike=3)
    writers = _writers(can, filled=True)
    if len(others := [op for op in writers if op != "persist"]) > 1 or can.turns:
        ops = [*others, "persist", "persist"][:3]
        writes = [
            writers[op]([single[s]], _arguments(can, "equal", s)[1])
            for op, s in zip(ops, "abc", strict=True)
        ]
        if _worth_trying(can, "filled", "equal", writes):
            yield can.scenario(", ".join(ops), "filled", [[write] for write in writes])


def _worth_trying(can: Transcripts, state: str, relation: str, writes: list[Request]) -> bool:
    ops = [write.op for write in writes]
    batches = sum(op.startswith("persist") for op in ops)
    # A store that lets a re-sent body overwrite would undo a finalisation, and has said so.
    finalising = any(w.op == "finalize" or w.args.get("finalize_ids") for w in writes)
    if finalising and can.resends and not can.rewrites and relation != "distinct":
        return False
    if finalising and can.resends and not can.rewrites and "persist" in ops:
        return False
    if "finalize" in ops and state == "empty":
        # The one thing to finalise there is what the other actor is storing.
        return relation == "equal" and ops.count("finalize") == 1
    # Crossing takes two ids on one side at least.
    return relation != "crossed" or batches == 2 or (batches == 1 and "append_once" in ops)
