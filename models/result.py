"""The result of a command. Every report is drawn from it, and `report.json` is this as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from .contract import SHARED, Contract, Invariant
from .history import Operation
from .judgement import Judgement
from .load import LoadStep
from .profile import Profile
from .scenario import Scenario

FORMAT = 1
ENGINES = ("model", "contend", "explore", "faults")
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
NOTHING_CONTENDED, ONLY_SAMPLED = "nothing contended", "races were only sampled"
#: A race has no contract, so all its failures count against one invariant of this name.
RACE = "race"
STALE_READ = "this read goes stale"
#: Begins the note that lists the columns and results which held generated values.
MASKED = "Masked as generated: "

Verdict = Literal["pass", "fail", "inconclusive"]
FaultKind = Literal["kill", "cut", "lose-reply"]
Status = Literal["held", "violated", "waived", "not-checked"]


class Step(msgspec.Struct, omit_defaults=True):
    """One line of a finding's lanes."""

    actor: str
    #: The operation that the actor was in, such as `claim(m1, a)`.
    operation: str
    #: Empty where the actor only went on, or ended, without a statement of its own.
    sql: str = ""
    parameters: list[str] = []
    #: What the database said: `1 row`, `error 40P01: …`, or the fault that was injected.
    result: str = ""
    #: The actors that it had to wait for. Its result comes in a later step.
    waits_for: list[str] = []
    #: What the operation returned, if it ended with this step.
    returned: str = ""
    #: `file:line` in the store, where that can be had.
    source: str = ""
    #: Its part in the race, such as `this read goes stale`.
    mark: str = ""


class DifferingRows(msgspec.Struct):
    """The rows of one table that only the schedule leaves, or only the nearest serial order."""

    table: str
    columns: list[str]
    #: Each value as JSON. A row that is on both sides has the same index in both.
    here: list[list[str]]
    serial: list[list[str]]


class Fault(msgspec.Struct, frozen=True):
    kind: FaultKind
    #: The step of the actor's operation, from 1, at which it strikes.
    step: int


class Finding(msgspec.Struct, omit_defaults=True):
    invariant: str
    engine: str
    summary: str
    #: The path of its replay file.
    replay: str | None
    contract: str = ""
    database: str = ""
    #: Where in the engine's work it turned up, such as `schedule 2 of 14, 1 preemption`.
    where: str = ""
    #: The operations that prove it.
    operations: list[Operation] = []
    steps: list[Step] = []
    #: What kind of race the steps look like, with the usual remedies.
    cause: str = ""
    #: The numbers of the steps that tell most, from 1, the most telling first.
    key_steps: list[int] = []
    rows: list[DifferingRows] = []
    #: For a crash of a service: the traceback in its log.
    traceback: str = ""
    #: For a race: how bad it is, from 1 for wrong rows to 4 for a read of half a call's work.
    rank: int = 0
    #: For a race: the tables, columns or errors by which it is told from the others of its rank.
    harms: list[str] = []
    #: The other invariants that the same calls broke.
    also_breaks: list[str] = []
    #: For a race of requests: what tells it from the run's other findings.
    name: str = ""
    #: For a race of requests: the route that each actor was sent to.
    routes: dict[str, str] = {}
    #: For a race of requests: the `file:line` to look at first.
    source: str = ""
    #: The name of an earlier finding that looks like the same fault, or else its invariant.
    folded_under: str = ""
    #: For an accepted finding: why, in the user's words.
    reason: str = ""
    #: How many reruns failed again, and how many there were.
    repeated: tuple[int, int] | None = None
    #: The command that replays it.
    command: str = ""
    scenario: Scenario | None = None
    #: The actor that took each step.
    schedule: list[str] = []
    fault: Fault | None = None
    #: The scenario before shrinking. A replay tries it too, as half a fix may pass the small one.
    shrunk_from: Scenario | None = None
    #: A contention finding that the explorer looked for and could not reproduce.
    beyond_explorer: bool = False
    #: Its actors all called one instance of the store.
    one_process: bool = False
    #: How many times the server was to be crashed, if that is how it was found.
    server_crashes: int = 0
    #: The run was cut short before this finding had been shrunk.
    draft: bool = False


class Run(msgspec.Struct):
    """One engine, on one contract and one database."""

    engine: str
    contract: str
    database: str
    seconds: float = 0.0
    operations: int = 0
    schedules: int = 0
    exhaustive: bool = False
    scenarios: int = 0
    #: Of those, the ones in which every schedule was tried.
    exhausted: int = 0
    #: The bound up to which the others were searched.
    preemptions: int | None = None
    #: Choices of the next actor that the search asked for, and chance kept it from.
    missed: int = 0
    #: Runs in which nothing was held, to sample the orders that the explorer could not step.
    bursts: int = 0
    #: Pairs of calls that were not played, since they mirror or are equivalent to one that was.
    dropped: int = 0
    #: Operations that were in flight together with another.
    overlapped: int = 0
    #: How often each operation had each outcome.
    outcomes: dict[str, dict[str, int]] = {}
    exercised: dict[str, int] = {}
    #: What it covered, in a phrase.
    covered: str = ""
    #: Why it cannot vouch for the target, which makes the verdict inconclusive.
    inconclusive: str | None = None
    #: Why the engine does not apply here, which leaves the verdict to the others.
    not_checked: str | None = None
    #: What it left out or could not see, which leaves the verdict alone.
    gaps: list[str] = []
    #: What it saw that the contract allows, and the reader may not expect.
    notes: list[str] = []

    def record(
        self, contract: Contract, operations: Iterable[Operation], judgement: Judgement
    ) -> None:
        for operation in operations:
            counts = self.outcomes.setdefault(operation.op, {})
            outcome = contract.outcome(operation)
            counts[outcome] = counts.get(outcome, 0) + 1
        self.operations += judgement.operations
        for invariant, count in judgement.exercised.items():
            self.exercised[invariant] = self.exercised.get(invariant, 0) + count
        self.inconclusive = self.inconclusive or judgement.undecided
        self.notes += [note for note in judgement.notes if note not in self.notes]

    def add(self, part: Run) -> None:
        """Count in a share of the same run that was done elsewhere."""
        totals = ("operations", "schedules", "scenarios", "exhausted", "missed", "overlapped")
        for name in (*totals, "bursts"):
            setattr(self, name, getattr(self, name) + getattr(part, name))
        self.dropped = max(self.dropped, part.dropped)
        for op, counts in part.outcomes.items():
            self.outcomes[op] = dict(Counter(self.outcomes.get(op, {})) + Counter(counts))
        self.exercised = dict(Counter(self.exercised) + Counter(part.exercised))
        self.inconclusive = self.inconclusive or part.inconclusive
        self.not_checked = self.not_checked or part.not_checked
        self.gaps = list(dict.fromkeys([*self.gaps, *part.gaps]))
        self.notes = list(dict.fromkeys([*self.notes, *part.notes]))


class Route(msgspec.Struct):
    """What became of the requests that tests sent to one route."""

    name: str
    status: Literal["raced", "only read", "not raced"]
    #: Why it was not raced, or why some of its requests were not.
    reason: str = ""


class RegressionOutcome(msgspec.Struct):
    name: str
    breaks: str
    engines: list[str]
    status: Literal["caught", "missed", "inconclusive"]
    #: The invariants that were found broken.
    violated: list[str]
    seconds: float


class Result(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    command: str = "check"
    verdict: Verdict
    target: str
    seed: int | None = None
    invariants: dict[str, Status] = {}
    #: For each invariant, how often it was put to the test, or why it was not.
    evidence: dict[str, str] = {}
    runs: list[Run] = []
    findings: list[Finding] = []
    #: The findings that the user has accepted, which leave the verdict alone.
    accepted: list[Finding] = []
    routes: list[Route] = []
    #: One entry per step of a load test.
    load: list[LoadStep] = []
    regressions: list[RegressionOutcome] = []
    #: Why the verdict is not a pass, where no finding says so.
    reasons: list[str] = []
    #: What the reader should know although it leaves the verdict alone.
    notes: list[str] = []
    #: For a pass that says less than a whole check's would: in which way.
    caveat: str = ""


def conclude(
    command: str,
    target: str,
    profile: Profile,
    contracts: Sequence[Contract],
    runs: Sequence[Run],
    findings: Sequence[Finding],
    *,
    seed: int | None = None,
    reasons: Sequence[str] = (),
    notes: Sequence[str] = (),
    lenient: bool = False,
) -> Result:
    """Draw the verdict. `reasons` are those, beyond the runs' own, why it cannot be a pass.

    That calls ended without errors says nothing yet about a contract. With `lenient` it is enough,
    for a replay, which asks only whether its own few operations are right now.
    """
    exercised: Counter[str] = Counter()
    why, remarks = list(reasons), list(notes)
    for run in runs:
        exercised.update(run.exercised)
        where = ", ".join(filter(None, (run.contract, run.database)))
        if run.inconclusive:
            why.append(f"{run.engine} ({where}): {run.inconclusive}")
        remarks += [f"{run.engine} ({where}): {gap}" for gap in run.gaps] + run.notes
        if run.missed:
            remarks.append(f"{run.engine} ({where}): {missed_choices(run.missed)}")
        if run.not_checked:
            remarks.append(f"{run.engine} was not checked on {run.database}: {run.not_checked}")
    violated = {finding.invariant: finding for finding in reversed(findings)}
    statuses: dict[str, tuple[Status, str]] = {}
    listed = {name: each for contract in contracts for name, each in contract.invariants.items()}
    for name, invariant in sorted(listed.items(), key=lambda item: item[0] in SHARED):
        status: Status
        if name in violated:
            status, evidence = "violated", violated[name].summary
        elif name in profile.waive:
            status, evidence = "waived", "the target does not promise it"
        elif exercised[name] and (name in profile.promises or not invariant.opt_in):
            status = "held"
            evidence = f"tested {exercised[name]:,} time{'s' * (exercised[name] != 1)}"
        else:
            status, evidence = "not-checked", _why_not_checked(name, invariant, profile)
        statuses[name] = status, evidence
    held = {name for name, (status, _) in statuses.items() if status == "held"}
    if not (why or findings or (held if lenient else held.difference(SHARED))):
        least = ", or ".join(contract.least_test for contract in contracts)
        why = [f"No invariant of the contract was put to the test. That takes {least}."]
    return _result(command, target, seed, statuses, runs, findings, why, remarks)


def conclude_race(
    command: str,
    target: str,
    *,
    runs: Sequence[Run] = (),
    findings: Sequence[Finding] = (),
    accepted: Sequence[Finding] = (),
    seed: int | None = None,
    reasons: Sequence[str] = (),
    notes: Sequence[str] = (),
    held: str = "",
) -> Result:
    """As `conclude`, for calls that have no contract. `held` says what a pass covered."""
    status: tuple[Status, str] = "held", held
    if findings:
        status = "violated", findings[0].summary
    elif reasons:
        status = "not-checked", "not settled"
    known = sum(not each.folded_under for each in accepted)
    caveat = f"{known} race{'s are' if known > 1 else ' is'} accepted" * bool(known)
    if caveat and status[0] == "held":
        status = "waived", f"{caveat}; no other was found {held}"
    lists = [note[len(MASKED) : -1] for note in notes if note.startswith(MASKED)]
    places = sorted({place for each in lists for place in each.split(", ")})
    notes = [f"{MASKED}{', '.join(places)}." if it.startswith(MASKED) else it for it in notes]
    result = _result(command, target, seed, {RACE: status}, runs, findings, reasons, notes)
    result.accepted, result.caveat = [*accepted], caveat * (result.verdict == "pass")
    return result


def _result(
    command: str,
    target: str,
    seed: int | None,
    statuses: dict[str, tuple[Status, str]],
    runs: Sequence[Run],
    findings: Sequence[Finding],
    reasons: Sequence[str],
    notes: Sequence[str],
) -> Result:
    return Result(
        command=command,
        verdict="fail" if findings else "inconclusive" if reasons else "pass",
        target=target,
        seed=seed,
        invariants={name: status for name, (status, _) in statuses.items()},
        evidence={name: evidence for name, (_, evidence) in statuses.items()},
        runs=[*runs],
        findings=[*findings],
        reasons=list(dict.fromkeys(reasons)),
        notes=list(dict.fromkeys(notes)),
    )


def missed_choices(count: int) -> str:
    return (
        f"Chance kept the search from {count:,} of its choices, as when the server picks among "
        "waiters. The schedules behind those were not played."
    )


def _why_not_checked(name: str, invariant: Invariant, profile: Profile) -> str:
    if invariant.opt_in and name not in profile.promises:
        return "opt-in; list it in promises"
    if profile.ops and invariant.needs and profile.ops.isdisjoint(invariant.needs):
        return f"needs {' or '.join(invariant.needs)}"
    return invariant.untested
