"""`deadheat verify` on one key with many unknown outcomes: ten times the history, at what cost?"""

import json
import sys
import tempfile
from pathlib import Path

from checker import verify

SIZES, ONE_IN, AT_MOST = (20_000, 200_000), 500, 12
UNKNOWN = {"end": None, "error": {"kind": "unknown"}}


def lock(size):
    """One message, claimed and released in turn. Every other unanswered claim had won."""
    yield {"format": 1, "contract": "claims"}
    for number in range(0, size, 2):
        args = {"message": "lock", "handle": f"agent-{number % 14}"}
        lost = number % ONE_IN == 0
        yield {"op": "claim", "args": args, **(UNKNOWN if lost else {"ok": True})}
        yield {"op": "release", "args": args, "ok": not lost or number % (2 * ONE_IN) == 0}


def chat(size):
    """One chat, a message at a time. Every other unanswered write was stored."""
    yield {"format": 1, "contract": "transcript"}
    stored = []
    for number in range(size):
        message, lost = {"id": f"m{number}", "role": "user"}, number % ONE_IN == 0
        args = {"chat": "chat", "messages": [message]}
        yield {"op": "persist", "args": args, **(UNKNOWN if lost else {"ok": None})}
        stored += [{"message": message}] if not lost or number % (2 * ONE_IN) == 0 else []
    yield {"op": "read", "args": {"chat": "chat"}, "ok": stored}


def measure(history, size):
    with tempfile.TemporaryDirectory() as folder:
        header, *calls = history(size)
        times = ({"actor": "a", "start": 1000 * n, "end": 1000 * n + 500} for n in range(size + 1))
        lines = [header, *(when | call for when, call in zip(times, calls, strict=False))]
        path = Path(folder, "history.jsonl")
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        del calls, lines
        return verify(path, 0)


def main():
    print(f"| History | Seconds at {SIZES[1]:,} | MiB | Time over a tenth's | Memory | At most |")
    print("|---|--:|--:|--:|--:|--:|")
    worst = 0
    for name, history in (("a lock", lock), ("a chat", chat)):
        small, large = (measure(history, size) for size in SIZES)
        time, memory = (big / little for big, little in zip(large, small, strict=True))
        print(
            f"| {name} | {large[0]:.1f} | {large[1]:.0f} | {time:.1f} | {memory:.1f} | {AT_MOST} |"
        )
        worst = max(worst, time, memory)
    return int(worst > AT_MOST)


if __name__ == "__main__":
    sys.exit(main())
