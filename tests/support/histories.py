"""Building histories by hand, and generating them from a store that is simple enough to trust."""

import random

from deadheat.models.contracts import CONTRACTS, OPERATIONS
from deadheat.models.history import NEVER, Error, Operation
from deadheat.models.linearizability import Broken
from deadheat.models.profile import Profile

UNKNOWN = Error("unknown")


def op(name, start, end, *args, ok=None, error=None):
    args = dict(zip(OPERATIONS[name], args, strict=True))
    operation = Operation(args.get("handle", f"at{start}"), name, args, start, end)
    operation.error = error
    if error is None:
        operation.ok = ok
    return operation


def said(outcome, **fields):
    return {"outcome": outcome, **fields}


def body(key, role="user", **more):
    return {"id": key, "role": role, **more}


def rows(*bodies):
    return [{"message": body(each) if isinstance(each, str) else each} for each in bodies]


def broken(contract, history, **declared):
    declared = {k: frozenset(v) if isinstance(v, list) else v for k, v in declared.items()}
    judgement = CONTRACTS[contract].judge(Profile(**declared), history)
    assert judgement.undecided is None
    return set(judgement.violations)


def judged(contract, history, waived):
    profile = Profile(ttl=10, promises=frozenset({"exact-clock"}), waive=frozenset({waived}))
    return CONTRACTS[contract].judge(profile, history)


class Claims:
    """A second statement of the contract, sharing nothing with the specification. Exact clock."""

    def __init__(self):
        self.now, self.members, self.claims, self.receipts = 0, {"a", "b"}, {}, []

    def apply(self, name, args):
        handle, held = args.get("handle"), self.claims.get(args.get("message"))
        live = held is not None and self.now < held[1]
        if name == "advance":
            self.now += args["seconds"]
        elif name == "join":
            self.members.add(handle)
        elif name == "leave":
            self.members.discard(handle)
        elif name == "inbox":
            mine = [each for each in self.receipts if each[0] == handle]
            return [{"kind": kind, "message": "m", "by": by} for _, kind, by in mine]
        elif name == "release":
            if held is None or handle not in (held[0], "q"):
                return said("refused", reason="not_allowed" if held else "not_claimed")
            del self.claims["m"]
            return said("released")
        elif handle not in self.members:
            return said("refused", reason="not_member")
        elif live:
            return said("held") if held[0] == handle else said("lost", holder=held[0])
        else:
            self.claims["m"] = (handle, self.now + 10)
            self.receipts.append(("q", "claimed", handle))
            if held is None or held[0] == handle:
                return said("claimed")
            self.receipts.append((held[0], "taken_over", handle))
            return said("claimed", previous_holder=held[0])
        return None

    @staticmethod
    def leaves_open(history):
        """Whether the contract allows two answers somewhere, where this gives only one."""
        ops, outcomes = {each.op for each in history}, {each.outcome for each in history}
        refused = any(e.op == "release" and e.outcome.startswith("refused") for e in history)
        after_expiry = "advance" in ops and (refused or "claimed" in outcomes)
        return after_expiry or ("held" in outcomes and "leave" in ops)

    @staticmethod
    def opening():
        joins = [op("join", -9, -8, "r", handle) for handle in "ab"]
        return [*joins, op("post", -7, -6, "r", "q", "?", ok="m")]

    @staticmethod
    def request(rng):
        handle = rng.choice("abc")
        return rng.choice(
            [
                *[("claim", "m", handle)] * 5,
                ("release", "m", rng.choice("abq")),
                ("advance", rng.choice([5, 10, 10])),
                ("inbox", rng.choice("qqab")),
                (rng.choice(["join", "leave"]), "r", handle),
            ]
        )


class Transcript:
    def __init__(self):
        self.log = {}

    def apply(self, name, args):
        if name == "read":
            return rows(*self.log.values())
        if name == "count_user_messages":
            return sum(each["role"] == "user" for each in self.log.values())
        sent = args.get("messages") or [args["message"]]
        stored = self.log.get(sent[0]["id"])
        if name == "finalize":
            if fits := stored is not None and stored["role"] == sent[0]["role"]:
                self.log[sent[0]["id"]] = sent[0]
            return fits
        for each in sent:
            first = self.log.setdefault(each["id"], each)
            if each["id"] in args.get("finalize_ids", ()) and first["role"] == each["role"]:
                self.log[each["id"]] = each
        return stored is None if name == "append_once" else None

    @staticmethod
    def leaves_open(history):
        return False

    @staticmethod
    def opening():
        return [op("create_chat", -9, -8, "c")]

    @staticmethod
    def request(rng):
        keys = rng.sample("wxyz", rng.randint(1, 3))
        sent = [
            body(key, rng.choice(["user", "user", "tool"]), n=rng.randint(1, 2)) for key in keys
        ]
        return rng.choice(
            [
                *[("read", "c")] * 3,
                ("count_user_messages", "c"),
                ("persist", "c", sent),
                ("persist_turn", "c", sent, keys[:2]),
                ("append_once", "c", sent[0]),
                ("finalize", "c", keys[0], sent[0]["role"], sent[0]),
            ]
        )


def generated(model, seed, size=6):
    """A history that the model gave, with some outcomes unknown, and half the time falsified."""
    rng, store, history = random.Random(seed), model(), []
    for moment in range(0, 10 * size, 10):
        name, *args = model.request(rng)
        operation = op(name, moment - rng.randint(0, 5), moment + rng.randint(0, 30), *args)
        if rng.random() < 0.1:
            operation.error = UNKNOWN
            if rng.random() < 0.5:
                store.apply(name, operation.args)
        else:
            operation.ok = store.apply(name, operation.args)
        history.append(operation)
    for _ in range(rng.randint(0, 2)):
        victim, other = rng.choice(history), model()
        if rng.random() < 0.4:
            victim.start = rng.randint(0, 10 * size)
            victim.end = victim.start + rng.randint(0, 10)
        elif victim.error is None:
            for each in rng.sample(history, rng.randint(0, size)):
                other.apply(each.op, each.args)
            victim.ok = other.apply(victim.op, victim.args)
    return history


def brute_force(model, history, order=()):
    """Try every order that the clock allows, replaying each from the start."""
    store = model()
    answers = [store.apply(each.op, each.args) for each in order]
    if order and order[-1].error is None and answers[-1] != order[-1].ok:
        return False
    deadline = min((each.end for each in history if each.error is None), default=None)
    return deadline is None or any(
        brute_force(model, history[:n] + history[n + 1 :], (*order, each))
        for n, each in enumerate(history)
        if each.start <= deadline
    )


def plain_search(calls, state, step):
    """Linearizability by its definition, with none of the shortcuts that `search` takes."""
    deadline = min((call.end for call in calls), default=NEVER)
    return deadline == NEVER or any(
        plain_search(calls[:n] + calls[n + 1 :], each, step)
        for n, call in enumerate(calls)
        if call.start <= deadline and not isinstance(after := step(state, call), Broken)
        for each in (after if isinstance(after, list) else [after])
    )
