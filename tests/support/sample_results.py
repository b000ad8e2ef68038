"""Results of every kind, as input for the reports."""

from deadheat.models.claims.contract import CLAIMS
from deadheat.models.history import Error, Operation
from deadheat.models.load import LoadStep
from deadheat.models.profile import Profile
from deadheat.models.result import Finding, RegressionOutcome, Result, Run, Step, conclude

#: Markup for every format, control characters, a direction override and a lone surrogate.
AWKWARD = "<img src=x>]]>&amp;|```*[a](b)\x1b[2J\x00\u202e\uffff\ud800"
AWKWARD_SHOWN = "<img src=x>]]>&amp;|```*[a](b)\\x1b[2J\\x00\\u202e"
MS = 10**6

_PROFILE = Profile(ops=frozenset({"claim", "release"}), waive=frozenset({"repeat-claim"}))
_SELECT = (
    "SELECT claim.message, claim.holder, claim.claimed_at, claim.expires_at, claim.renewals\n"
    "FROM claim -- the primary key\nWHERE claim.message = $1::VARCHAR"
)
_UPSERT = "INSERT INTO claim VALUES ($1, $2) ON CONFLICT (message) DO UPDATE SET holder = $2"


def claim(actor, start, end, ok=True):
    return Operation(actor, "claim", {"message": "m1", "handle": actor}, start, end, ok)


def stepped():
    a, b = "claim(m1, a)", "claim(m1, b)"
    joins = [Operation("setup", "join", {"room": "r", "handle": h}, 0, 1, None) for h in "ab"]
    return Finding(
        "one-winner",
        "explore",
        "a and b were both told they had claimed m1.",
        "found.replay.json",
        "claims",
        "postgres",
        "schedule 2 of 14, 1 preemption",
        operations=[*joins, claim("a", 2, 9), claim("b", 3, 8), claim("last", 10, 11, False)],
        steps=[
            Step("a", a, _SELECT, ["m1"], "0 rows", source="store.py:12"),
            Step("b", b, _SELECT, ["m1"], "0 rows", source="store.py:12"),
            Step("b", b, _UPSERT, ["m1", "b"], "1 row", source="store.py:14"),
            Step("a", a, _UPSERT, ["m1", "a"], waits_for=["b"], source="store.py:14"),
            Step("b", b, "COMMIT", returned="claimed", source="store.py:15"),
            Step("a", a, "(goes on)", result="1 row"),
            Step("a", a, "COMMIT", returned="claimed"),
            Step("b", "release(m1, b)", "DELETE FROM claim", ["m1"], "0 rows", returned="false"),
        ],
        repeated=(10, 10),
        command="deadheat replay found.replay.json store.py:Leases",
    )


def contended():
    stuck = Operation("c", "release", {"message": "m1", "handle": "c"}, 4 * MS, None)
    stuck.error = Error("stuck", "no answer in 10 s")
    operations = [claim("b", 2 * MS, 5 * MS, False), claim("a", MS, 3 * MS), stuck]
    summary = "c's release never ended."
    return Finding("progress", "contend", summary, None, "claims", "sqlite", "round 3", operations)


def checked(*findings, inconclusive=None, target="store.py:Leases", command="check"):
    exercised = dict.fromkeys(("one-winner", "release-rights", "no-leaked-error", "progress"), 1200)
    run = Run("explore", "claims", "postgres", 1.5, 900, exercised=exercised)
    run.inconclusive = inconclusive
    return conclude(command, target, _PROFILE, [CLAIMS], [run], findings, seed=7)


def failing():
    twin = Finding("one-winner", "contend", "Two won.", None, "claims", "sqlite")
    return checked(twin, stepped(), contended())


def cut_short():
    return checked(inconclusive="The budget ran out.")


def loaded(claimers=(1, 4, 16)):
    result = checked(command="load")
    result.load = [
        LoadStep(
            claimers=count,
            operations=5000 * count,
            per_second=1000.0 * count + repeat,
            p50_ms=0.25 * count,
            p95_ms=0.5 * count,
            p99_ms=2.0 * count,
            database="postgres",
            repeat=repeat,
        )
        for count in claimers
        for repeat in (1, 2)
    ]
    return result


def too_slow():
    limits = [
        Finding(
            "max-p99", "load", f"p99 was {2 * n} ms.", None, "claims", "postgres", f"{n} claimers"
        )
        for n in (4, 16)
    ]
    result = checked(*limits, command="load")
    result.load = loaded().load
    result.load[0].warnings = ["Nothing overlapped."]
    return result


def catalogue(*statuses):
    verdict = "fail" if "missed" in statuses else "inconclusive"
    finding = stepped()
    finding.where = f"entry-0: {finding.where}"
    return Result(
        command="regressions",
        verdict="pass" if set(statuses) == {"caught"} else verdict,
        target="regressions",
        findings=[finding],
        regressions=[
            RegressionOutcome(f"entry-{index}", "one-winner", ["explore"], status, [], 0.5)
            for index, status in enumerate(statuses)
        ],
    )


def awkward():
    """With that text wherever a user's or a store's own can turn up."""
    text, first, second = AWKWARD, stepped(), contended()
    first.summary, first.where, first.command = f"{text}\n# {text}", text, text
    first.steps = [Step(text, text, text, [text], text, [], text, text), Step("b", "", "", [], "")]
    first.steps.append(Step("b", text, "SELECT $1", [text], waits_for=[text]))
    first.operations = [Operation("setup", "post", {"room": text}, 0, 1, text)]
    second.operations = [claim(text, 0, 1), claim("b", 0, 1)]
    second.operations[1].error = Error("failed", text)
    result = checked(first, second, inconclusive=text, target=text)
    result.notes, result.runs[0].covered = [text], text
    return result


def huge():
    first, second = stepped(), contended()
    first.steps *= 2_000
    first.summary *= 10_000
    second.operations = [claim(f"a{n % 64}", n, n + 70) for n in range(50_000)]
    result = checked(first, second, *[stepped()] * 500)
    result.load = loaded(range(1, 1000)).load
    result.notes = [f"note {n}" for n in range(5000)]
    return result
