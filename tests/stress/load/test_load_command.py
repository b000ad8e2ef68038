"""`deadheat load` on each kind of target and workload."""

import json
import shlex
import sys
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from command_line import parsed
from paths import DOCS

from deadheat.stress.load.preparation import Preparation
from deadheat.targets.environment import Environment
from deadheat.targets.target import parse_target


def operations_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


def test_the_reference_passes_on_both_databases(load, deadheat, server_url, tmp_path):
    done = load("--db", "sqlite", "--db", server_url, "--claimers", "3", "--json")
    assert done.code == 0, done.out
    assert done.json["invariants"]["one-winner"] == "held"
    lite, postgres = done.json["load"]
    assert (lite["database"], lite["concurrency"]) == ("sqlite", "processes")
    assert (postgres["database"], postgres["concurrency"]) == ("postgres", "greenlets")
    assert "WAL" in lite["durability"] and "fsync=off" in postgres["durability"]
    assert lite["lock_waits"] is None and postgres["lock_waits"]["samples"] > 0
    assert postgres["overlap"] > 0.5
    for step, run in zip(done.json["load"], done.json["runs"], strict=True):
        assert step["winners"]["count"] + step["losers"]["count"] == step["operations"] > 0
        assert 0 < step["p50_ms"] <= step["p95_ms"] <= step["p99_ms"] <= step["max_ms"]
        history = operations_of(tmp_path / step["history"])
        assert len(history) == run["operations"]
        rivals = defaultdict(set)
        for each in history:
            if each["op"] == "claim":
                rivals[each["args"]["message"]].add(each["actor"])
        # All but the opening question, and those in flight at the end, had all three.
        assert sum(len(actors) < 3 for actors in rivals.values()) <= 3
    assert deadheat("verify", postgres["history"]).code == 0
    password = server_url.split(":")[2].split("@")[0]
    assert not any(password in path.read_text() for path in (tmp_path / ".deadheat").iterdir())


def test_two_winners_in_different_workers_fail_and_can_be_replayed(load, deadheat, server_url):
    target = "regression:claim-check-then-write"
    done = load(target, "--db", server_url, "--claimers", 2, "--processes", 2, "--json")
    assert (done.code, done.violated) == (1, {"one-winner"})
    [finding] = done.json["findings"]
    assert {each["actor"] for each in finding["operations"]} == {"w1c1", "w2c1"}
    replayed = deadheat("replay", finding["replay"], "--db", server_url, "--json")
    assert replayed.code == 1 and "one-winner" in replayed.violated


def test_a_fixed_rate_counts_the_backlog_and_limits_fail(load, store, server_url, tmp_path):
    # Two claimers can make 100 claims a second at most.
    done = load(
        *(store("Slow"), "--db", server_url, "--workload", "spread", "--claimers", 2),
        *("--rate", 1000, "--duration", 0.6, "--max-p99", 10, "--min-rate", 500),
    )
    report = json.loads((tmp_path / ".deadheat/report.json").read_text())
    [step] = report["load"]
    assert done.code == 1
    assert [finding["invariant"] for finding in report["findings"]] == ["max-p99", "min-rate"]
    assert report["invariants"]["one-winner"] == "held"
    assert step["max_ms"] > 400 and step["overlap"] < 0.3
    assert "was not reached" in done.out and "winners" in done.out and "--max-p99" in done.out


@pytest.mark.parametrize(
    ("name", "workload", "code"), [("Log", "many-chats", 0), ("LogWithoutTransaction", None, 1)]
)
def test_transcript_writers(load, store, name, workload, code):
    options = ["--workload", workload] if workload else []
    done = load(store(name), "--claimers", 3, "--json", *options)
    assert done.code == code, done.out
    assert done.json["load"][0]["workload"] == (workload or "hot-chat")
    assert done.json["invariants"]["contiguous-batch"] == ("violated" if code else "held")


def test_programs_run_side_by_side_until_one_dies(load, store, tmp_path):
    (tmp_path / "programs").mkdir()
    program = shlex.join([sys.executable, "-S", store("").rstrip(":")])
    done = load(f"exec:{program}", "--db", "sqlite", "--claimers", "4,5", "--json")
    assert done.code == 3
    [step] = done.json["load"]
    assert step["claimers"] == 4 and step["overlap"] > 0.8 and step["concurrency"] == "greenlets"
    assert len(list((tmp_path / "programs").iterdir())) > 4
    assert "exited with status 7 before it answered claim" in done.json["reasons"][0]
    assert not done.json["findings"]


def test_a_service_with_a_header(load, tmp_path):
    holders = {}

    class Service(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_POST(self):
            args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = {"ops": ["claim"]}
            if self.path == "/ops/claim":
                time.sleep(0.01)
                answer = holders.setdefault(args["message"], args["handle"]) == args["handle"]
            body = json.dumps({"ok": answer}).encode()
            self.send_response_only(200 if self.headers["X-Key"] == "open-sesame" else 401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        done = load(url, "--header", "X-Key: open-sesame", "--claimers", "1,4", "--repeats", 2)
        server.shutdown()
    assert done.code == 0, done.out
    report = (tmp_path / ".deadheat/report.json").read_text()
    steps = json.loads(report)["load"]
    assert [(s["claimers"], s["repeat"]) for s in steps] == [(1, 1), (4, 1), (1, 2), (4, 2)]
    assert len({step["history"] for step in steps}) == 4
    assert steps[0]["overlap"] == 0 and steps[1]["overlap"] > 0.8
    assert "test instance" in done.err and "open-sesame" not in done.out + done.err + report


@pytest.mark.parametrize("name", ["Psycopg2", "Asyncpg"])
def test_a_store_that_would_make_users_take_turns_gets_processes(store, server_url, name):
    with Environment() as env:
        subject = env.examine(parse_target(store(name)), [server_url])
        with Preparation(env, subject, "herd", False).step(subject.sources[0], 2, None) as step:
            assert step[0].isolated


def test_the_documented_commands_are_valid():
    page = (DOCS / "load-testing.md").read_text().replace("\\\n", "")
    examples = [shlex.split(line) for line in page.splitlines() if line.startswith("deadheat ")]
    assert len(examples) >= 5
    for _, *args in examples:
        parsed(args)
