"""Queue histories for tests: written out call by call, or made by a simulated queue."""

from deadheat.models.contracts import CONTRACTS, parse_profile
from deadheat.models.history import Error, Operation
from deadheat.models.queue.operations import deliveries

QUEUE = CONTRACTS["queue"]
SECOND, TTL = 10**9, 30
#: Longer than a ttl and any back-off together.
LONG = 4000
FENCED = ["fenced-ack", "fenced-fail", "fenced-extend"]
UNKNOWN, REJECTED, FAILED = Error("unknown"), Error("rejected", "no"), Error("failed", "oops")


def profile(without=("reap",), **declared):
    ops = [op for op in QUEUE.operations if op not in without]
    return parse_profile({"ops": ops, "ttl": TTL, **declared}, "a test")


def call(op, answer=None, **args):
    args = args if op == "advance" else {"queue": "q", **args}
    if isinstance(answer, Error):
        return Operation("a", op, args, 0, 0, error=answer)
    return Operation("a", op, args, 0, 0, answer)


def put(job="x", answer=None, **more):
    return call("put", answer, job=job, **more)


def put_once(answer, job="x"):
    return call("put_once", answer, job=job)


def take(worker, job="x", receipt=None, **more):
    answer = {"job": job, "receipt": receipt} if isinstance(job, str) else job
    return call("take", answer, worker=worker, **more)


def take_many(worker, limit, *jobs):
    return call("take_many", [{"job": job} for job in jobs], worker=worker, limit=limit)


def _settle(op):
    def made(worker, answer=True, job="x", receipt=None):
        return call(op, answer, worker=worker, job=job, receipt=receipt)

    return made


ack, fail, extend = map(_settle, ("ack", "fail", "extend"))


def miss():
    return take("probe", None)


def advance(seconds=LONG):
    return call("advance", seconds=seconds)


def reap():
    return call("reap")


def in_turn(*steps, gap=10):
    """One after another. The calls in a tuple are in flight together."""
    history = []
    for number, step in enumerate(steps):
        for each in step if isinstance(step, tuple) else (step,):
            start, end = number * gap, number * gap + 5
            history.append(Operation("a", each.op, each.args, start, end, each.ok, each.error))
    return history


class Simulation:
    """A correct queue that shares no code with the specification, and takes every liberty that the
    contract allows. Each call takes effect at one instant, within a span that may overlap others.
    """

    def __init__(self, chance, sweeps, fenced):
        self.chance, self.sweeps, self.fenced = chance, sweeps, fenced
        self.back_off = chance.choice([0, 0, 20, 3600])
        self.says = chance.random() < 0.6
        #: By id, the unfinished jobs in the order of their puts.
        self.jobs, self.attempts, self.now, self.count = {}, [], 0, 0

    def history(self, length):
        chance, made, moment = self.chance, [], 0
        kinds = ["put"] * 2 + ["take"] * 4 + ["settle"] * 4 + ["put_once", "advance"]
        kinds += ["reap"] * self.sweeps
        for index in range(length):
            kind = chance.choice(kinds) if index else "put"
            together = bool(made) and "advance" not in (kind, made[-1].op) and chance.random() < 0.3
            moment += 100
            operation = getattr(self, kind)(together) or self.take(together)
            operation.start, operation.end = moment - 10, moment + 10
            if together:
                operation.start = made[-1].start + chance.choice([0, 5])
            if chance.random() < 0.07:
                lost = [each["receipt"] for each in deliveries(operation.ok)]
                self.attempts = [each for each in self.attempts if each[2] not in lost]
                operation.ok, operation.error = None, UNKNOWN
            made.append(operation)
        return made

    def _add(self, job):
        self.jobs[job] = {"attempt": None, "running": False, "until": self.now}

    def put(self, together):
        self.count += 1
        self._add(job := f"j{self.count}")
        return put(job)

    def put_once(self, together):
        if new := "once" not in self.jobs:
            self._add("once")
        return put_once(new, "once")

    def advance(self, together):
        self.now += (seconds := self.chance.choice([12, 31, LONG, LONG]))
        return advance(seconds)

    def reap(self, together):
        for job in self.jobs.values():
            skipped = together and self.chance.random() < 0.3
            if job["running"] and job["until"] <= self.now and not skipped:
                job.update(running=False, until=self.now + self.back_off)
        return reap()

    def _is_free(self, job):
        if job["running"]:
            return not self.sweeps and job["until"] + self.back_off <= self.now
        return job["until"] <= self.now

    def take(self, together):
        worker, limit, got = self.chance.choice("ab"), self.chance.choice([None, None, 2]), []
        for name, job in self.jobs.items():
            skipped = together and self.chance.random() < 0.3
            if self._is_free(job) and len(got) < (limit or 1) and not skipped:
                self.count += 1
                receipt = {"attempt": [self.count]}
                job.update(attempt=receipt, running=True, until=self.now + TTL)
                self.attempts.append((worker, name, receipt))
                got.append({"job": name, "receipt": receipt})
        if limit:
            return call("take_many", got, worker=worker, limit=limit)
        return call("take", got[0] if got else None, worker=worker)

    def settle(self, together):
        if not self.attempts:
            return None
        worker, name, receipt = self.chance.choice(self.attempts[-3:])
        op, job = self.chance.choice(["ack", "ack", "fail", "extend"]), self.jobs.get(name)
        lands = job is not None and job["running"]
        lands = lands and (job["attempt"] == receipt or not self.fenced)
        lands = lands and (job["until"] > self.now or self.chance.random() < 0.5)
        if lands and op == "ack":
            del self.jobs[name]
        elif lands:
            job["running"] = op == "extend"
            job["until"] = self.now + (TTL if op == "extend" else self.back_off)
        answer = lands if self.says else None
        if not lands and self.chance.random() < 0.2:
            answer = REJECTED
        return call(op, answer, worker=worker, job=name, receipt=receipt)
