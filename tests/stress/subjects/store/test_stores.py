"""The engines against stores written as users write them: right verdicts, both ways."""

import pytest
from paths import STORES


@pytest.fixture
def check(deadheat, server_url):
    def run(store, engines, *flags):
        module, name = store.split(":")
        on_sqlite = module == "sqlite_claims" or name in LITE
        return deadheat(
            *("check", f"{STORES / module}.py:{name}", "--json", "--seed", 1),
            *("--db", "sqlite" if on_sqlite else server_url),
            *(word for engine in engines.split() for word in ("--engine", engine)),
            *flags,
        )

    return run


SEQUENTIAL = {
    "BrokenGlobalIds": "no-lost-write",
    "BrokenCaseBlind": "no-lost-write",
    "BrokenSameContent": "no-lost-write",
    "BrokenTextOrder": "stable-order",
    "BrokenPaged": "no-lost-write",
    "BrokenFinalizesEveryChat": "finalize-scope",
    "BrokenFinalizesEveryRow": "finalize-scope",
    "BrokenFinalizesAnyRole": "role-consistent",
    "BrokenQuota": "role-consistent",
    "BrokenDropsNulls": "no-lost-write",
    "BrokenDuplicates": "idempotent",
    "BrokenSharedPosition": "disjoint-positions",
    "BrokenAlwaysTrue": "idempotent",
    "BrokenValidatesLate": "rejects-malformed",
    "BrokenReversed": "contiguous-batch",
    "BrokenQuotes": "no-payload-in-errors",
}
LITE = {"Lite", "ParticularChats", *SEQUENTIAL}
LITE |= {"BrokenEmptyBatch", "BrokenClipsText", "BrokenLongChats", "BrokenReadsInPages"}
PAIRS = ("--actors", 2, "--preemptions", 1)
BRIEF = (*PAIRS, "--rounds", 3)


@pytest.mark.parametrize(
    ("store", "engines", "flags"),
    [
        ("postgres_claims:Leases", "model contend explore faults", ()),
        (
            "postgres_claims:Expiring",
            "model contend explore faults",
            ("--actors", 4, "--rounds", 5),
        ),
        ("postgres_claims:Receipts", "model contend explore", BRIEF),
        ("postgres_claims:Sweeping", "explore", PAIRS),
        ("postgres_claims:AdvisoryLock", "explore", ()),
        ("postgres_claims:TableLock", "explore", PAIRS),
        ("postgres_claims:UniqueWait", "explore", PAIRS),
        ("postgres_claims:SerializableRetry", "explore", ()),
        ("postgres_claims:TryLockLoop", "explore faults", PAIRS),
        ("postgres_claims:DeadlockRetry", "explore", PAIRS),
        ("postgres_claims:FileLock", "explore", PAIRS),
        ("postgres_claims:ConnectionPerCall", "explore", PAIRS),
        ("postgres_claims:Reconnecting", "faults", ()),
        ("postgres_claims:Rotating", "faults", ()),
        ("postgres_claims:Pipelined", "explore faults", PAIRS),
        ("postgres_claims:Psycopg2", "explore faults", PAIRS),
        ("postgres_claims:Asyncpg", "explore faults", PAIRS),
        ("postgres_claims:Alchemy", "explore", PAIRS),
        ("postgres_claims:AsyncAlchemy", "explore", PAIRS),
        ("sqlite_claims:Immediate", "model contend explore faults", ("--actors", 3)),
        ("sqlite_claims:RollbackJournal", "explore", PAIRS),
        ("sqlite_claims:BusyRetry", "explore", PAIRS),
        ("sqlite_claims:Aiosqlite", "explore", PAIRS),
        ("sqlite_claims:Alchemy", "explore", PAIRS),
        ("transcripts:Thrifty", "model explore faults", PAIRS),
        ("transcripts:Unordered", "contend explore", BRIEF),
        ("transcripts:InPieces", "explore faults", (*PAIRS, "--scenario=empty chat")),
        ("transcripts:Copy", "model explore", PAIRS),
        ("transcripts:Lite", "model faults", ()),
        ("after_faults:RetriesAndAsks", "faults", ()),
        ("real_callers:Rooms", "model contend explore", BRIEF),
        ("real_callers:Tokens", "model contend explore faults", BRIEF),
    ],
)
def test_a_correct_store_passes(check, store, engines, flags):
    done = check(store, engines, *flags)
    assert (done.code, done.json["findings"], done.json["reasons"]) == (0, [], [])
    assert {run["engine"] for run in done.json["runs"] if run["operations"]} == {*engines.split()}


@pytest.mark.parametrize(
    ("store", "engine", "invariant"),
    [
        ("postgres_claims:BrokenReadThenWrite", "contend", "one-winner"),
        ("postgres_claims:BrokenReadThenWrite", "explore", "one-winner"),
        ("postgres_claims:BrokenOneStatement", "explore", "one-winner"),
        ("postgres_claims:BrokenFunction", "explore", "one-winner"),
        ("postgres_claims:BrokenLoserOverwrites", "explore", "release-rights"),
        ("postgres_claims:BrokenRelease", "explore", "release-rights"),
        ("postgres_claims:BrokenSerializable", "explore", "no-leaked-error"),
        ("postgres_claims:BrokenTryLock", "explore", "one-winner"),
        ("postgres_claims:BrokenPipelined", "explore", "one-winner"),
        ("postgres_claims:BrokenPsycopg2", "explore", "one-winner"),
        ("postgres_claims:BrokenAsyncpg", "explore", "one-winner"),
        ("postgres_claims:BrokenAlchemy", "explore", "one-winner"),
        ("postgres_claims:BrokenTakeover", "explore", "one-winner"),
        ("postgres_claims:BrokenReceiptNumbers", "explore", "no-leaked-error"),
        ("postgres_claims:BrokenPagedInbox", "model", "receipts"),
        ("postgres_claims:BrokenCaseBlindRelease", "model", "release-rights"),
        ("postgres_claims:BrokenShortLife", "model", "expiry"),
        ("postgres_claims:BrokenLongLife", "model", "expiry"),
        ("postgres_claims:BrokenSwallowsErrors", "faults", "one-winner"),
        ("sqlite_claims:BrokenDeferred", "explore", "no-leaked-error"),
        ("sqlite_claims:BrokenDeferredJournal", "explore", "no-leaked-error"),
        ("sqlite_claims:BrokenImpatient", "explore", "no-leaked-error"),
        ("sqlite_claims:BrokenImplicit", "explore", "one-winner"),
        ("sqlite_claims:BrokenAiosqlite", "explore", "one-winner"),
        ("sqlite_claims:BrokenAlchemy", "explore", "no-leaked-error"),
        ("transcripts:BrokenNoLock", "explore", "stable-order"),
        ("transcripts:BrokenCopy", "explore", "stable-order"),
        ("transcripts:BrokenInPieces", "faults", "atomic-batch"),
        ("transcripts:BrokenInHundreds", "faults", "atomic-batch"),
        ("transcripts:BrokenSharedNumbers", "explore", "no-leaked-error"),
        ("transcripts:BrokenAnyText", "model", "any-text"),
        ("transcripts:BrokenBurns", "model", "slot-economy"),
        ("transcripts:BrokenGapless", "model", "gapless"),
        ("after_faults:BrokenRetriesClaims", "faults", "one-winner"),
        ("after_faults:BrokenRetriesReleases", "faults", "one-winner"),
        ("after_faults:BrokenLockFile", "faults", "no-leaked-error"),
        ("after_faults:BrokenDatesLater", "faults", "expiry"),
        ("after_faults:BrokenQuotesItsQuery", "faults", "no-payload-in-errors"),
        ("after_faults:BrokenRetriesBlindly", "faults", "no-lost-write"),
        ("real_callers:BrokenEmptyBatch", "model", "no-leaked-error"),
        ("real_callers:BrokenClipsText", "model", "no-lost-write"),
        ("real_callers:BrokenLongChats", "model", "no-lost-write"),
        ("real_callers:BrokenReadsInPages", "explore", "atomic-batch"),
        ("real_callers:BrokenJoinsOnce", "model", "no-leaked-error"),
        ("real_callers:BrokenRacingJoins", "explore", "no-leaked-error"),
        ("real_callers:BrokenAnyRoom", "explore", "eligibility"),
        ("real_callers:BrokenTokensNotSticky", "explore", "release-rights"),
        ("real_callers:BrokenStickyRelease", "explore", "release-rights"),
        *((f"transcripts:{name}", "model", invariant) for name, invariant in SEQUENTIAL.items()),
    ],
)
def test_a_broken_store_fails(check, store, engine, invariant):
    # The explorer runs on every core, so which of its findings comes first is a matter of timing.
    stops = engine != "explore" and store != "transcripts:BrokenTextOrder"
    done = check(store, engine, *PAIRS, *["--fail-fast"] * stops)
    assert done.code == 1
    assert invariant in done.violated
    [finding] = [each for each in done.json["findings"] if each["invariant"] == invariant]
    assert finding["repeated"] == [10, 10]


@pytest.mark.parametrize(
    ("store", "fixed"),
    [
        ("postgres_claims:BrokenRemembersLosses", "postgres_claims.py:Releasing"),
        ("transcripts:BrokenRemembersTheEnd", "transcripts.py:Thrifty"),
    ],
)
def test_an_instance_that_trusts_its_memory_fails_beside_another(
    check, deadheat, server_url, store, fixed
):
    done = check(store, "contend", *PAIRS, "--rounds", 1)
    finding = next(each for each in done.json["findings"] if "in turn" in each["where"])
    assert finding["repeated"] == [10, 10]
    codes = [
        deadheat("replay", finding["replay"], target, "--db", server_url).code
        for target in (done.json["target"], f"{STORES}/{fixed}")
    ]
    assert codes == [1, 0]


@pytest.mark.parametrize(
    ("ids", "store", "engines"),
    [
        ("[a-z0-9._-]{1,32}", "Particular", "model"),
        (r"\d{1,9}", "Particular", "explore faults"),
        ("[0-9a-f]{8}(-[0-9a-f]{4}){3}", "ParticularChats", "model"),
    ],
)
def test_a_store_is_sent_only_the_ids_that_it_accepts(check, monkeypatch, ids, store, engines):
    monkeypatch.setenv("IDS", ids)
    assert check(f"real_callers:{store}", engines, *PAIRS).code == 0


def test_a_finding_has_plain_names_in_place_of_those_ids(check, monkeypatch):
    monkeypatch.setenv("IDS", r"\d{1,9}")
    [finding] = check("real_callers:BrokenParticular", "explore", *PAIRS).json["findings"]
    assert finding["steps"][0]["parameters"] == ["m1"]


def test_load_keeps_to_them_too(deadheat, server_url, monkeypatch):
    target = f"{STORES}/real_callers.py:Particular"
    load = ("load", target, "--db", server_url, "--claimers", 2, "--duration", 0.5)
    monkeypatch.setenv("IDS", "[A-Z]{20}")
    assert deadheat(*load).code == 0
    monkeypatch.setenv("IDS", "[A-Z]{6}")
    assert "too few" in deadheat(*load).err


@pytest.mark.parametrize(
    ("ids", "words"), [("[ab]{3}", "too few ids"), ("(", "regular expression")]
)
def test_ids_that_cannot_serve_are_refused(check, monkeypatch, ids, words):
    monkeypatch.setenv("IDS", ids)
    done = check("real_callers:Particular", "model")
    assert (done.code, words in done.err) == (2, True)


def test_a_waiver_of_the_other_contract_takes_no_fault_away(check):
    runs = [
        check("postgres_claims:Releasing", "faults", *flags).json["runs"][0]
        for flags in ((), ("--waive", "idempotent"))
    ]
    assert runs[0]["covered"] == runs[1]["covered"]


def test_a_deadlock_that_reaches_the_caller_names_its_cycle(check):
    done = check("postgres_claims:BrokenDeadlock", "explore", *PAIRS)
    [finding] = done.json["findings"]
    assert "a waits for b" in finding["summary"]
    assert "b waits for a" in finding["summary"]
    assert any(step.get("waits_for") for step in finding["steps"])


@pytest.mark.parametrize(
    ("store", "engine"), [("BrokenLockLeak", "explore"), ("BrokenLockRow", "faults")]
)
def test_a_lock_that_outlives_its_holder_breaks_progress(check, store, engine):
    done = check(f"postgres_claims:{store}", engine, "--timeout", 3, *PAIRS)
    assert done.violated == {"progress"}


@pytest.mark.parametrize(
    ("store", "engine", "reason"),
    [
        ("Erratic", "explore", "acts differently"),
        ("Unsteppable", "explore", "commits as it runs"),
        ("Elsewhere", "explore", "could be held"),
        ("Elsewhere", "faults", "could be held"),
    ],
)
def test_what_cannot_be_explored_is_inconclusive(check, store, engine, reason):
    done = check(f"postgres_claims:{store}", engine)
    assert done.code == 3
    assert reason in done.json["reasons"][0]


def test_so_is_a_store_that_is_only_partly_stepped(check):
    done = check("sqlite_claims:HalfSeen", "explore", *PAIRS)
    assert (done.code, "by another way" in done.json["reasons"][0]) == (3, True)


def test_lanes_show_sql_values_row_counts_and_source_lines(check):
    for store in ("postgres_claims:BrokenReadThenWrite", "sqlite_claims:BrokenImplicit"):
        [finding] = check(store, "explore", *PAIRS).json["findings"]
        first = finding["steps"][0]
        assert first["sql"].startswith("select holder from lease")
        assert (first["parameters"], first["result"]) == (["m1"], "0 rows")
        file, line = first["source"].split(",")[0].split(":")
        assert "FIND" in (STORES / file).read_text().splitlines()[int(line) - 1]


def test_a_contention_finding_is_handed_to_the_explorer(check):
    [finding] = check("postgres_claims:BrokenReadThenWrite", "contend").json["findings"]
    assert finding["engine"] == "contend"
    assert len(finding["scenario"]["actors"]) == 2
    assert set(finding["schedule"]) == {"a", "b"}


def test_a_store_that_goes_on_after_a_cut_is_also_killed_at_each_step(check):
    """Both send one statement and its commit. Two cuts, a lost reply, and one kill or two."""
    stores = ("postgres_claims:Leases", "after_faults:BrokenRetriesClaims")
    runs = [
        check(each, "faults", "--scenario=claim by h1, free").json["runs"][0] for each in stores
    ]
    assert [run["schedules"] / run["scenarios"] for run in runs] == [4, 5]
