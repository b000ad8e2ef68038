"""Workers that are started separately, and the user classes under the `locust` command."""

import json
import re
import socket

import httpx
import pytest
from paths import DOCS

#: An hour behind, and running 2 % fast.
SKEW = """
import time
_steady, _wall = time.monotonic_ns, time.time
time.monotonic_ns = lambda: _steady() * 102 // 100 - 3600 * 10**9
time.time = lambda: _wall() - 3600
"""

#: A workload that the load engine has never heard of, with a last round and a figure of its own.
DRAINING = """
from deadheat.models.claims.contract import CLAIMS
from deadheat.models.claims.workloads import Spread
from deadheat.models.contracts import WORKLOADS, workloads_of
from deadheat.models.workload import Round

class Draining(Spread):
    drained = 0

    def lead(self, play, going):
        play(Round(endless=True))
        play(Round())

    def take_turn(self, user):
        if user.round.endless:
            return super().take_turn(user)
        self.claim(user, user.id("drain"), 0)

    def count(self, operations, measured):
        self.drained += sum(each.args["message"].endswith("drain") for each in operations)

    def figures(self):
        return {"drained": self.drained}

workloads_of(CLAIMS)["draining"], WORKLOADS["draining"] = Draining, CLAIMS
"""


def test_a_contract_can_bring_a_workload(background, store, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(DRAINING)
    flags = ("--workload", "draining", "--claimers", 3, "--processes", 2, "--duration", 0.3)
    process = background.start("load", store("Lite"), *flags, "--json", PYTHONPATH="site")
    out, err = process.communicate()
    assert process.returncode == 0, out + err
    assert json.loads(out)["load"][0]["figures"] == {"drained": 3}


@pytest.mark.parametrize(
    ("name", "workload", "code"), [("Expiring", "churn", 0), ("CheckThenWrite", "herd", 1)]
)
def test_the_verdict_is_right_with_a_skewed_clock(
    background, store, server_url, tmp_path, name, workload, code
):
    common = ["load", store(name), "--db", "sqlite" if code else server_url]
    master = background.start(
        *(*common, "--workload", workload, "--claimers", 2, "--duration", 1, "--json"),
        *("--expect-workers", 2, "--master-bind-port", 0),
    )
    port = re.search(r"127\.0\.0\.1:(\d+)", background.await_line(master, "Waiting"))[1]
    (tmp_path / "skew").mkdir()
    (tmp_path / "skew/sitecustomize.py").write_text(SKEW)
    worker = [*common, "--worker", "--master-port", port]
    workers = [background.start(*worker), background.start(*worker, PYTHONPATH="skew")]
    result = json.loads(master.communicate()[0])
    assert master.returncode == code, result
    assert [each.wait(60) for each in workers] == [0, 0]
    if code:
        assert {each["actor"] for each in result["findings"][0]["operations"]} == {"w1c1", "w2c1"}
    else:
        held = {name for name, status in result["invariants"].items() if status == "held"}
        assert held >= {"one-winner", "expiry", "release-rights"}
        assert result["load"][0]["workers"] == 2 and result["load"][0]["overlap"] > 0


def test_the_documented_locustfile_in_the_web_ui(background, store, server_url, tmp_path, until):
    page = (DOCS / "load-testing.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    example = example.replace("store.py:Leases", store("Leases"))
    (tmp_path / "locustfile.py").write_text(example.replace('"postgres"', repr(server_url)))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    locust = background.start("--web-host", "127.0.0.1", "--web-port", port, module="locust")

    def stats():
        try:
            rows = web.get("/stats/requests").json()["stats"]
        except httpx.TransportError:
            assert locust.poll() is None, locust.communicate()
            return None
        return {row["name"]: row["num_requests"] for row in rows}

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as web:
        until(stats)
        assert web.post("/swarm", data={"user_count": 3, "spawn_rate": 100}).json()["success"]
        until(lambda: stats().get("claim false", 0) > 20)
        web.get("/stop")
    locust.terminate()
    log = locust.communicate()[1]
    assert locust.returncode == 0 and "Traceback" not in log, log
    assert re.search(r"PASS: \d+ operations checked", log)
    assert (tmp_path / ".deadheat/locust-postgres-herd.history.jsonl").exists()
    assert not background.survivors() and not list(background.temporary.iterdir())
