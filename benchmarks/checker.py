"""The history checker at scale: `deadheat verify` on generated claims and jobs."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from deadheat.models.history_file import read_history

HERD = 16


def write_history(path, operations, herd=HERD, winners=1):
    """Messages that `herd` claimers each go for at once; the winners are the last to start."""
    with path.open("w") as file:
        print(json.dumps({"format": 1, "contract": "claims", "ttl": 300}), file=file)
        for number in range(operations):
            message, place = divmod(number, herd)
            start = 1_000_000_000_000 + message * 1_000_000 + place * 1000
            times = {"claimed_at": 1_700_000_000_000 + message}
            times["expires_at"] = times["claimed_at"] + 300_000
            answer = {"outcome": "lost", "holder": f"agent-{herd - 1}", **times}
            line = {
                "actor": f"agent-{place}",
                "op": "claim",
                "args": {"message": f"message-{message}", "handle": f"agent-{place}"},
                "start": start,
                "end": start + 500_000,
                "ok": {"outcome": "claimed", **times} if place >= herd - winners else answer,
            }
            print(json.dumps(line), file=file)


def write_queue_history(path, operations):
    """Rounds in which `HERD` workers each put, take and ack a job at once, and then one finds the
    queue empty. In each round one job fails, and is taken again."""

    def calls():
        for turn in itertools.count():
            jobs = {f"worker-{place}": f"job-{turn}-{place}" for place in range(HERD)}
            first = dict([next(iter(jobs.items()))])
            yield [("put", {"job": job}, None) for job in jobs.values()]
            for attempt, taken, op in ((1, first, "fail"), (2, jobs, "ack")):
                held = {worker: {"job": job, "receipt": attempt} for worker, job in taken.items()}
                yield [("take", {"worker": worker}, each) for worker, each in held.items()]
                yield [(op, {"worker": worker, **each}, True) for worker, each in held.items()]
            yield [("take", {"worker": "worker-0"}, None)]

    lines = (
        {"actor": f"worker-{place}", "op": op, "args": {"queue": "jobs", **args}, "ok": ok}
        | {"start": (start := 10**12 + step * 10**6 + place * 1000), "end": start + 500_000}
        for step, together in enumerate(calls())
        for place, (op, args, ok) in enumerate(together)
    )
    header = {"format": 1, "contract": "queue", "ttl": 300, "promises": ["fenced-ack"]}
    with path.open("w") as file:
        for line in itertools.chain([header], itertools.islice(lines, operations)):
            print(json.dumps(line), file=file)


def verify(path, code):
    """Seconds and peak MiB of the whole command."""
    start = time.perf_counter()
    command = [sys.executable, "-P", "-m", "deadheat.harness", "verify", path]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == code, "wrong verdict"
    return time.perf_counter() - start, usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def judging(path):
    """Seconds to read and judge, without starting Python; the best of five."""

    def once():
        start = time.perf_counter()
        history = read_history(path)
        history.contract.judge(history.profile, history.operations)
        return time.perf_counter() - start

    return min(once() for _ in range(5))


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths = {size: Path(folder, f"{size}.jsonl") for size in (64, 10_000, 100_000, 1_000_000)}
        for size, path in paths.items():
            write_history(path, size, *((64, 2) if size == 64 else ()))
        tenth, _ = verify(paths[100_000], 0)
        seconds, memory = verify(paths[1_000_000], 0)
        verify(paths[64], 1)
        herd, valid = judging(paths[64]), judging(paths[10_000])
        queue = {}
        for size in (100_000, 1_000_000):
            write_queue_history(paths[size], size)
            queue[size] = verify(paths[size], 0)
    (queue_tenth, _), (queue_seconds, queue_memory) = queue.values()
    rows = [
        ("1,000,000 claims", f"{seconds:.1f} s", "15 s", seconds <= 15),
        ("Its peak memory", f"{memory:.0f} MiB", "1,024 MiB", memory <= 1024),
        ("Its time over that of 100,000", f"{seconds / tenth:.1f}", "12", seconds <= 12 * tenth),
        (
            "64 overlapping claimers with two winners, over 10,000 valid claims",
            f"{herd / valid:.3f} ({herd * 1000:.1f} ms, {valid * 1000:.0f} ms)",
            "1",
            herd <= valid,
        ),
        *(
            (name, f"{one / other:.1f} ({one:.1f}, {other:.1f} {unit})", most, one <= most * other)
            for name, one, other, unit, most in (
                ("1,000,000 calls on one queue, over the claims", queue_seconds, seconds, "s", 3),
                ("Its peak memory, over the claims", queue_memory, memory, "MiB", 3),
                ("Its time over that of 100,000", queue_seconds, queue_tenth, "s", 12),
            )
        ),
    ]
    print("| Checker | Measured | At most |\n|---|---|---|")
    for name, measured, target, met in rows:
        print(f"| {name} | {measured} | {target}{'' if met else ' (missed)'} |")
    return int(not all(row[3] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
