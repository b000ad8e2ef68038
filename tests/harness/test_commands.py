"""The commands as a user meets them: bad input, verify, replay and regressions."""

import json
import os
import pty
import socket
import subprocess
import sys
from contextlib import suppress

import pytest
from paths import DEADHEAT, STORED, STORES

from deadheat.reference.regressions import CATALOGUE

LITE = "databases = ['sqlite']\n    def __init__(self, url): pass\n    "
CLAIM = "def claim(self, message, handle): return "


def assert_refused(done, *words):
    assert done.code == 2, done.out + done.err
    assert [word for word in words if word not in done.err] == [], done.err
    assert "Traceback" not in done.err
    assert done.err.count("deadheat:") == 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import nowhere", ["nowhere", "install"]),
        ("def (", ["SyntaxError"]),
        ("class Stor: pass", ["no class Store", "Did you mean Stor?"]),
        (f"class Store:\n    {LITE}", ["no built-in contract"]),
        (f"class Store:\n    {LITE}def persist(self, chat, messages): pass", ["create_chat(chat)"]),
        (f"class Store:\n    {LITE}def claim(self, id, who): pass", ["claim(message, handle)"]),
        (f"class Store:\n    {LITE}{CLAIM}'yes'", ["claim", "a bool", "str"]),
        (f"class Store:\n    {LITE}{CLAIM}{{'outcome': 'won'}}", ["claimed, held, lost"]),
        (f"class Store:\n    waive = ['expiri']\n    {LITE}{CLAIM}True", ["Did you mean expiry?"]),
        (f"class Store:\n    ttl = -1\n    {LITE}{CLAIM}True", ["ttl"]),
        (f"class Store:\n    {LITE}{CLAIM}True\n    def setup(self): 1 / 0", ["setup", "Zero"]),
        ("class Store:\n    databases = ['sqlite']", ["__init__(self, url)"]),
    ],
)
def test_a_bad_target_exits_2(deadheat, tmp_path, source, words):
    (tmp_path / "store.py").write_text(source)
    assert_refused(deadheat("check", "store.py:Store", "--engine", "model"), *words)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["missing.py:Store"], ["no file missing.py"]),
        (["store"], ["not a target"]),
        (["regression:role-drif"], ["Did you mean role-drift?"]),
        (["--waive", "one-winer"], ["Did you mean one-winner?"]),
        (["--db", "oracle://u:hunter2@host/db"], ["Unknown database", "u:***@"]),
        (["--actors", "1"], ["--actors"]),
        (["exec:no-such-program", "--db", "sqlite"], ["Cannot run no-such-program"]),
        ([f"{STORES}/postgres_claims.py:Leases", "--db", "sqlite"], ["runs on postgres"]),
    ],
)
def test_bad_usage_exits_2(deadheat, args, words):
    assert_refused(deadheat("check", *args), *words)


def test_an_unreachable_database_or_service_exits_2(deadheat):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"u:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        for args in (["--db", f"postgresql://{address}/db"], [f"http://{address}"]):
            done = deadheat("check", *args)
            assert_refused(done, "Cannot")
            assert "hunter2" not in done.err


def test_without_postgresql_the_reference_says_what_was_not_checked(deadheat, tmp_path):
    env = {**os.environ, "DEADHEAT_POSTGRES_BIN": str(tmp_path)}
    done = deadheat("check", "--engine", "model", "--contract", "claims", "--json", env=env)
    assert done.code == 0
    assert [run["database"] for run in done.json["runs"]] == ["sqlite"]
    assert "apt install postgresql" in done.json["notes"][0]
    assert_refused(deadheat("check", "--db", "postgres", env=env), "apt install postgresql")
    assert deadheat("regressions", "takeover-unconditional", env=env).code == 3


CHILD = """
import json, sys, time
for line in sys.stdin:
    print("a log line", '{{"level": "info"}}', sep="\\n")
    if json.loads(line)["op"] == "describe":
        print(json.dumps({{"ok": {{"ops": ["claim"], "databases": ["sqlite"]}}}}), flush=True)
    else:
        print("about to fail", file=sys.stderr, flush=True)
        {}
"""


@pytest.mark.parametrize(
    ("then", "code", "words"),
    [
        ("sys.exit(7)", 2, "status 7"),
        ("""print('{"ok": 5}', flush=True)""", 2, "must be a bool"),
        ("""print('{"error": "no"}', flush=True)""", 2, '"rejected" or "failed"'),
        ("time.sleep(1000)", 1, "never ended"),
    ],
)
def test_a_bad_child_is_reported_with_the_end_of_its_log(deadheat, tmp_path, then, code, words):
    (tmp_path / "child.py").write_text(CHILD.format(then))
    done = deadheat("check", f"exec:'{sys.executable}' child.py", "--db", "sqlite", "--timeout", 3)
    assert done.code == code
    assert words in done.out + done.err
    assert "about to fail" in done.out + done.err


def test_unexercised_and_waived_invariants_are_not_called_held(deadheat):
    target = f"{STORES}/sqlite_claims.py:Immediate"
    done = deadheat("check", target, "--engine", "model", "--waive", "progress", "--json")
    statuses = done.json["invariants"]
    assert [statuses[name] for name in ("one-winner", "repeat-claim", "expiry", "progress")] == [
        *("held", "not-checked", "not-checked", "waived")
    ]
    assert set(done.json["runs"][0]["outcomes"]["claim"]) == {"true", "false"}
    assert deadheat("check", target, "--engine", "model", "--waive", "one-winner").code == 3


def test_a_seed_repeats_a_model_run(deadheat):
    def outcomes(seed):
        flags = ["--engine", "model", "--seed", seed, "--json"]
        done = deadheat("check", f"{STORES}/sqlite_claims.py:Immediate", *flags)
        return done.json["runs"][0]["outcomes"]

    assert outcomes(5) == outcomes(5) != outcomes(6)


QUICK = [*DEADHEAT, "check", f"{STORES}/sqlite_claims.py:Immediate", "--engine=model"]


def test_only_a_terminal_gets_a_line_that_is_redrawn(tmp_path):
    options = {"cwd": tmp_path, "env": {**os.environ, "TERM": "xterm", "FORCE_COLOR": "1"}}
    ours, theirs = pty.openpty()
    with subprocess.Popen(QUICK, stdout=subprocess.DEVNULL, stderr=theirs, **options) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0 and b"[0/1] " in shown and b"ok   model" in shown
    assert shown.count(b"\x1b[?25l") == shown.count(b"\x1b[?25h"), "the cursor is left hidden"
    logged = subprocess.run(QUICK, capture_output=True, **options).stderr
    assert logged.startswith(b"ok   model") and b"[0/1]" not in logged and b"\x1b" not in logged


def test_a_closed_pipe_is_not_blamed_on_the_store(tmp_path):
    ours, theirs = os.pipe()
    os.close(ours)
    done = subprocess.run(QUICK, cwd=tmp_path, stdout=theirs, stderr=theirs)
    os.close(theirs)
    assert done.returncode == 2


HISTORY = (STORED / "history-1.jsonl").read_text()


@pytest.mark.parametrize(
    "data",
    [
        HISTORY.encode(),
        ("\n" + HISTORY).replace("\n", "\r\n \r\n").encode("utf-8-sig"),
        HISTORY.encode("utf-16"),
        HISTORY.rstrip().encode(),
    ],
    ids=["clean", "bom-crlf-blank", "utf-16", "no-last-newline"],
)
def test_verify_names_the_invariant_and_the_proof(deadheat, tmp_path, data):
    (tmp_path / "h.jsonl").write_bytes(data)
    done = deadheat("verify", "h.jsonl", "--json")
    assert (done.code, done.violated) == (1, {"one-winner"})
    assert [op["actor"] for op in done.json["findings"][0]["operations"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["empty"]),
        (HISTORY.replace('"format": 1', '"format": 2'), ["format 2", "Upgrade"]),
        (HISTORY.replace('"claims"', '"claim"'), ["Did you mean claims?"]),
        (HISTORY[:-20], ["line 5", "not JSON"]),
        (HISTORY.replace('"end": 900', '"end": 9'), ["line 2", "ends before"]),
        (HISTORY.replace('"handle": "a"', '"who": "a"'), ["line 2", "handle"]),
        (HISTORY + "[" * 100_000, ["line 6", "deep"]),
    ],
    ids=range(7),
)
def test_a_malformed_history_exits_2(deadheat, tmp_path, text, words):
    (tmp_path / "h.jsonl").write_text(text)
    assert_refused(deadheat("verify", "h.jsonl"), *words)


def test_a_history_with_no_operations_is_inconclusive(deadheat, tmp_path):
    (tmp_path / "h.jsonl").write_text(HISTORY.splitlines()[0])
    assert deadheat("verify", "h.jsonl").code == 3


def test_replay_fails_until_the_whole_fault_is_fixed(deadheat, server_url):
    def replay(*target):
        return deadheat("replay", path, *target, "--db", server_url, "--json")

    store = f"{STORES}/postgres_claims.py"
    found = deadheat(
        "check",
        f"{store}:BrokenReadThenWrite",
        "--db",
        server_url,
        "--engine",
        "explore",
        "--actors",
        2,
        "--json",
    )
    path = found.json["findings"][0]["replay"]
    assert_refused(replay(), "BrokenReadThenWrite", "name the target")
    assert replay(f"{store}:BrokenReadThenWrite").violated == {"one-winner"}
    # Half a fix: one statement now, which the old schedule does not split.
    assert replay(f"{store}:BrokenOneStatement").violated == {"one-winner"}
    for fixed in (f"{store}:Leases", "reference"):
        done = replay(fixed)
        assert done.code == 0
        assert done.json["runs"][0]["schedules"] > 3


def test_a_contention_finding_that_cannot_be_explored_never_replays_as_fixed(deadheat, tmp_path):
    source = "import os\nclass Store:\n    " + LITE + "def claim(self, message, handle):\n"
    racy = "        name = message.encode().hex()\n        free = not os.path.exists(name)\n"
    racy += "        os.sched_yield()\n        open(name, 'w').close()\n        return free\n"
    (tmp_path / "store.py").write_text(source + racy)
    found = deadheat("check", "store.py:Store", "--engine", "contend", "--actors", 4, "--json")
    path = found.json["findings"][0]["replay"]
    assert deadheat("replay", path, "store.py:Store").code == 1
    assert deadheat("replay", path, f"{STORES}/sqlite_claims.py:Immediate").code == 3


@pytest.mark.parametrize("path", sorted(STORED.glob("replay-*.json")), ids=lambda p: p.stem)
def test_stored_replay_files_fail_on_their_regression_and_pass_on_the_reference(
    deadheat, server_url, path
):
    stored = json.loads(path.read_text())
    flags = ["--db", server_url if stored["database"] == "postgres" else "sqlite", "--json"]
    assert stored["invariant"] in deadheat("replay", path, *flags).violated
    assert deadheat("replay", path, "reference", *flags).code == 0


def test_regressions_are_all_caught(deadheat, postgres):
    done = deadheat("regressions", "--seed", 1, "--json")
    caught = {each["name"]: each["violated"] for each in done.json["regressions"]}
    assert len(caught) == 33
    assert [name for name in caught if CATALOGUE[name].breaks not in caught[name]] == []
    assert done.code == 0


def test_acknowledged_writes_must_outlive_a_crash_of_the_server(deadheat, tmp_path, postgres):
    flags = ["--engine", "faults", "--server-crashes", 1, "--actors", 2, "--seed", 1, "--json"]
    done = deadheat("check", f"{STORES}/postgres_claims.py:Leases", *flags)
    assert done.code == 0
    assert "1 crash" in done.json["runs"][-1]["covered"]
    done = deadheat("check", f"{STORES}/postgres_claims.py:BrokenUnlogged", *flags)
    assert done.violated == {"one-winner"}
    path = done.json["findings"][0]["replay"]
    assert deadheat("replay", path, f"{STORES}/postgres_claims.py:BrokenUnlogged").code == 1
