"""Stores that use all the freedom that one waiver gives, and brute force over their choices.

They share nothing with the checker. `choose` picks one of several ways to go on: at random when a
history is generated, and each in turn when one is judged.
"""

import copy
import random

from histories import UNKNOWN, Claims, Transcript, op, rows, said
from msgspec.structs import replace


class WaivedClaims(Claims):
    def __init__(self, waived):
        super().__init__()
        self.waived, self.holders, self.since, self.until = waived, [], 0, 0

    def apply(self, name, args, choose):
        if name in ("claim", "release"):
            return getattr(self, name)(args["handle"], choose)
        return super().apply(name, args)

    def claim(self, handle, choose):
        member = choose([True, False]) if self.waived == "eligibility" else handle in self.members
        if not member:
            return said("refused", reason="not_member")
        live = bool(self.holders) and self.now < self.until
        if self.waived == "expiry" and self.holders:
            live = self.now == self.since or choose([True, False])
        if self.waived == "one-winner" and (live or not self.holders):
            if self.holders != [handle] and choose([False, True]):
                return choose([said("held"), *(said("lost", holder=h) for h in "abc")])
            if len(self.holders) > 1 or (
                live and self.now == self.since and self.holders != [handle]
            ):
                return self.win(handle, choose, beside=self.holders)
        if live and self.holders == [handle]:
            if self.waived != "repeat-claim":
                return said("held")
            self.until = choose([self.until, self.now + 10])
            self.receipts += [("q", "claimed", handle)] * choose([0, 1])
            return choose([said("held"), said("claimed"), *(said("lost", holder=h) for h in "abc")])
        return said("lost", holder=self.holders[0]) if live else self.win(handle, choose)

    def win(self, handle, choose, beside=()):
        others = [each for each in self.holders if each != handle]
        disputed = bool(beside) or len(self.holders) > 1
        if handle not in beside or choose([True, False]):
            self.receipts.append(("q", "claimed", handle))
        for other in others:
            if not disputed or choose([True, False]):
                self.receipts.append((other, "taken_over", handle))
        self.holders = [handle, *(others if beside else ())]
        self.since, self.until = self.now, self.now + 10
        names = "abc" if self.waived == "expiry" or beside else others
        previous = choose([None, *names])
        return said("claimed", previous_holder=previous) if previous else said("claimed")

    def release(self, handle, choose):
        refusals = [said("refused", reason=why) for why in ("not_allowed", "not_claimed")]
        entitled = bool(self.holders) and handle in (*self.holders, "q")
        if len(self.holders) > 1:
            return choose([*refusals, *[said("released")] * entitled])
        if self.waived == "release-rights":
            entitled = choose([True, False])
            refusals = [choose(refusals)] * 2
        if not entitled:
            return refusals[not self.holders]
        self.holders = []
        return said("released")

    def fits(self, operation, answer):
        return answer == operation.ok or (operation.op, self.waived) == ("inbox", "receipts")


class WaivedTranscript(Transcript):
    """Its log is a list, since an id may be in it twice."""

    def __init__(self, waived):
        self.waived, self.log = waived, []

    def apply(self, name, args, choose):
        if name == "read":
            return rows(*self.log)
        if name == "count_user_messages":
            users = sum(each["role"] == "user" for each in self.log)
            return choose(range(5)) if self.waived == "role-consistent" else users
        if name == "finalize":
            return self.finalize(args["message"], choose)
        sent = args.get("messages") or [args["message"]]
        new = not self.copies(sent[0])
        if self.waived == "idempotent" and name == "append_once" and choose([False, True]):
            return False
        for each in sent:
            self.store(each, each["id"] in args.get("finalize_ids", ()), choose)
        if name == "append_once":
            return choose([False, True]) if self.waived == "idempotent" else new
        return None

    def copies(self, message):
        return [n for n, each in enumerate(self.log) if each["id"] == message["id"]]

    def store(self, message, named, choose):
        if not (copies := self.copies(message)):
            self.log.append(message)
            return
        if named:
            self.finalize(message, choose)
        if self.waived == "insert-only" and choose([False, True]):
            self.log[copies[0]] = message
        if self.waived == "idempotent":
            how = choose(["stays", "again", "moves"])
            if how == "again":
                self.log.append(message)
            elif how == "moves":
                self.log.append(self.log.pop(copies[0]))

    def finalize(self, message, choose):
        copies = self.copies(message)
        fits = bool(copies) and self.log[copies[0]]["role"] == message["role"]
        if copies and not fits and self.waived == "role-consistent":
            fits = choose([False, True])
        if fits and (self.waived != "finalize-scope" or choose([True, False])):
            self.log[copies[0]] = message
        return choose([True, False]) if self.waived == "finalize-scope" else fits

    def fits(self, operation, answer):
        return answer == operation.ok


def generated(model, waived, seed, size=5):
    """A history that the store gave, with some outcomes unknown, and half the time falsified."""
    rng, store, history = random.Random(seed), model(waived), []
    for moment in range(0, 10 * size, 10):
        name, *args = model.request(rng)
        operation = op(name, moment - rng.randint(0, 5), moment + rng.randint(0, 20), *args)
        operation.ok = store.apply(name, operation.args, rng.choice)
        if rng.random() < 0.05:
            operation.error = UNKNOWN
        history.append(operation)
    for _ in range(rng.randint(0, 2)):
        victim, other = rng.choice(history), model(None)
        for each in rng.sample(history, rng.randint(0, size)):
            other.apply(each.op, each.args, rng.choice)
        victim.ok = other.apply(victim.op, victim.args, rng.choice)
    return history


def as_promised(history, waived):
    """The history as brute force is to take it, since a write that may be lost may never land."""
    for operation in history:
        writes = operation.op in ("persist", "persist_turn", "append_once")
        if waived == "no-lost-write" and writes and operation.ok is not False:
            yield replace(operation, error=UNKNOWN)
        else:
            yield operation


def _every_way(store, operation):
    """The store after the operation, and its answer, for each sequence of choices."""
    untried = [[]]
    while untried:
        path, taken = untried.pop(), []

        def choose(options, path=path, taken=taken):
            if len(taken) >= len(path):
                untried.extend([*taken, n] for n in range(1, len(options)))
            taken.append(path[len(taken)] if len(taken) < len(path) else 0)
            return options[taken[-1]]

        after = copy.copy(store)
        vars(after).update({key: copy.copy(value) for key, value in vars(store).items()})
        yield after, after.apply(operation.op, operation.args, choose)


def brute_force(store, history):
    deadline = min((each.end for each in history if each.error is None), default=None)
    return deadline is None or any(
        brute_force(after, history[:n] + history[n + 1 :])
        for n, each in enumerate(history)
        if each.start <= deadline
        for after, answer in _every_way(store, each)
        if each.error is not None or store.fits(each, answer)
    )
