import asyncio
import json
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import httpx
import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deadheat.models.contracts import CONTRACTS
from deadheat.reference import Entry, Receipt, Store
from deadheat.reference.client import Client
from deadheat.reference.service.app import Service
from deadheat.reference.service.protocol import MAX_BODY

OPERATIONS = {
    op: tuple(each.arguments)
    for contract in CONTRACTS.values()
    for op, each in contract.operations.items()
    if op not in ("create_queue", "reap")
}

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def http(serving, tmp_path_factory):
    """The service as it runs with no options: a SQLite file, the real clock and no secret."""
    folder = tmp_path_factory.mktemp("db")
    with serving(cwd=folder) as url, httpx.Client(base_url=url, trust_env=False) as http:
        assert (folder / "deadheat.db").exists()
        yield http


def test_describe_and_openapi_offer_no_clock_to_move(http):
    described = http.post("/ops/describe", json={}).json()["ok"]
    assert set(described["ops"]) == OPERATIONS.keys() - {"advance"}
    assert (described["databases"], described["ttl"]) == (["sqlite"], 300)
    fences = ["fencing-token", "fenced-ack", "fenced-fail", "fenced-extend"]
    assert described["promises"] == ["gapless", "any-text", *fences, "fifo"]
    assert http.post("/ops/advance", json={"seconds": 1}).status_code == 404
    document = http.get("/openapi.json").json()
    for name in described["ops"]:
        body = document["paths"][f"/ops/{name}"]["post"]["requestBody"]
        assert tuple(body["content"]["application/json"]["schema"]["required"]) == OPERATIONS[name]
    assert {"Claimed", "Held", "Lost", "Refused"} <= document["components"]["schemas"].keys()


def test_a_web_page_cannot_drive_it(http):
    body = json.dumps({"chat": "from a page"})
    for headers, status in [
        (JSON | {"Origin": "https://site.invalid"}, 403),
        (JSON | {"Origin": "null"}, 403),
        (JSON | {"Host": "site.invalid"}, 403),
        (JSON | {"Host": "127.0.0.1.site.invalid"}, 403),
        (JSON | {"Host": "[::1"}, 403),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({}, 415),
    ]:
        assert http.post("/ops/create_chat", content=body, headers=headers).status_code == status
    assert http.get("/ops/create_chat").status_code == 405
    assert "access-control-allow-origin" not in http.options("/ops/create_chat").headers
    assert "does not exist" in http.post("/ops/read", content=body, headers=JSON).text


def test_bad_bodies_get_a_4xx_that_quotes_nothing(http):
    def persist(text):
        return '{"chat": "c", "messages": [{"id": "1", "role": "user", "text": ' + text + "}]}"

    http.post("/ops/create_chat", json={"chat": "c"})
    huge = persist(json.dumps("CONFIDENTIAL" * (MAX_BODY // 12))).encode()
    for operation, body, status in [
        ("persist", '{"chat": CONFIDENTIAL', 400),
        ("persist", b'"CONFIDENTIAL\xff"', 400),
        ("persist", '["CONFIDENTIAL"]', 400),
        ("persist", '{"CONFIDENTIAL": 1}', 400),
        ("persist", '{"chat": "c", "messages": [{"text": "CONFIDENTIAL"}]}', 400),
        ("persist", persist('["CONFIDENTIAL", NaN]'), 400),
        ("persist", persist("9" * 5000), 400),
        ("persist", persist("[" * 100 + '"CONFIDENTIAL"' + "]" * 100), 400),
        ("persist", persist("[" * 100_000 + '"CONFIDENTIAL"' + "]" * 100_000), 400),
        ("persist", huge, 413),
        ("persist", iter([huge]), 413),
        ("claim", '{"message": ["CONFIDENTIAL"], "handle": "a"}', 400),
        ("inbox", '{"handle": "a", "wait": "CONFIDENTIAL"}', 400),
        ("CONFIDENTIAL", "{}", 404),
    ]:
        response = http.post(f"/ops/{operation}", content=body, headers=JSON)
        assert (response.status_code, response.json()["error"]["kind"]) == (status, "rejected")
        assert "CONFIDENTIAL" not in response.text
    assert http.post("/ops/read", json={"chat": "c"}).json() == {"ok": []}


def test_the_client_keeps_a_transcript(http):
    odd = {"id": "1", "role": "user", "text": "\0 \udc00 é", "nothing": None}
    draft, done = ({"id": "2", "role": "assistant", "text": text} for text in ("", "done"))
    with Client(str(http.base_url)) as client:
        client.create_chat("client")
        client.persist("client", [odd])
        assert client.append_once("client", draft)
        client.persist_turn("client", [odd, done], {"2"})
        assert client.finalize("client", "1", "user", odd)
        assert client.read("client") == [Entry(odd, 1, "user"), Entry(done, 2, "assistant")]
        assert (client.count_user_messages("client"), client.next_position("client")) == (1, 3)
        with pytest.raises(ValueError, match="needs a role"):
            client.append_once("client", {"id": "3"})


def test_the_client_renews_a_claim_and_works_a_queue(http):
    with Client(str(http.base_url)) as client:
        client.join("leases", "a")
        message = client.post("leases", "asker", "?")
        assert [client.claim(message, "a").token for _ in ("claimed", "held")] == [1, 1]
        assert [client.renew(message, handle) for handle in "ab"] == [True, False]
        client.put("client", "x")
        assert [client.put_once("client", job) for job in "xyz"] == [False, True, True]
        first, rest = client.take("client", "a"), client.take_many("client", "b", 5)
        assert [each.job for each in (first, *rest)] == ["x", "y", "z"]
        assert client.take("client", "a") is None
        for call in (client.extend, client.fail):
            assert [call("client", who, "x", first.receipt) for who in "ba"] == [False, True]
        assert [client.ack("client", "b", "y", rest[0].receipt) for _ in "12"] == [True, False]
        assert client.take("client", "c").job == "x"


TEXT = st.text(st.sampled_from("a1\0\ud800é'%") | st.characters(), max_size=4)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.just(2**63),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
NAME = st.sampled_from("ab")
MESSAGE = st.fixed_dictionaries({"id": NAME | TEXT, "role": NAME | TEXT, "text": ANYTHING})
PLAUSIBLE = {
    "message": st.integers(0, 3) | MESSAGE,
    "messages": st.lists(MESSAGE, max_size=3),
    "finalize_ids": st.lists(NAME),
    "limit": st.integers(0, 3),
    "seconds": st.integers(0, 400),
}


@st.composite
def requests(draw):
    name = draw(st.sampled_from([*OPERATIONS, "describe"]))
    arguments = {key: draw(PLAUSIBLE.get(key, NAME)) for key in OPERATIONS.get(name, ())}
    keys = st.sampled_from([*arguments, "after"])
    arguments |= draw(st.dictionaries(keys, ANYTHING, max_size=1))
    whole = st.just(json.dumps(arguments))
    return name, draw(st.one_of(whole, whole.map(str.encode), st.binary(max_size=8)))


def test_no_request_gets_a_5xx(database_url, serving):
    statuses = set()

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(requests())
    def send(request):
        name, body = request
        response = http.post(f"/ops/{name}", content=body, headers=JSON)
        statuses.add(response.status_code)
        assert response.status_code < 500
        assert list(response.json()) == ["ok" if response.status_code == 200 else "error"]

    with (
        serving("--db", database_url, "--test-clock") as url,
        httpx.Client(base_url=url, trust_env=False) as http,
    ):
        send()
    assert statuses == {200, 400}


def test_a_waiting_handle_misses_no_receipt_from_another_process(postgres_url, serving):
    with (
        ThreadPoolExecutor(3) as pool,
        Store(postgres_url) as store,
        serving("--db", postgres_url) as url,
        Client(url) as client,
        psycopg.connect(postgres_url, autocommit=True) as raw,
    ):

        def await_blocked(count, future):
            blocked = """SELECT count(*) FROM pg_stat_activity
                         WHERE datname = current_database() AND wait_event_type = 'Lock'"""
            while not future.done() and raw.execute(blocked).fetchone()[0] < count:
                pass

        # The slow claim stops between numbering its receipt and committing it.
        raw.execute("""
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
            CREATE TRIGGER stall AFTER INSERT ON dh_receipt
                FOR EACH ROW WHEN (NEW.winner = 'slow') EXECUTE FUNCTION stall();
            SELECT pg_advisory_lock(1)""")
        received = pool.submit(lambda: list(islice(client.follow("asker"), 2)))
        for count, handle in enumerate(["slow", "quick"], 1):
            store.join("room", handle)
            await_blocked(count, pool.submit(store.claim, store.post("room", "asker", "?"), handle))
        assert store.inbox("asker") == []
        raw.execute("SELECT pg_advisory_unlock(1)")
        assert received.result(30) == [
            Receipt("claimed", 1, "slow"),
            Receipt("claimed", 2, "quick"),
        ]


def test_waiting_inboxes_share_one_poll(database_url, monkeypatch):
    async def wait_for_receipt(service, other):
        waiting = [asyncio.create_task(service.inbox(f"h{n}", wait=60)) for n in range(300)]
        while calls["inbox_sizes"] < 2:
            await asyncio.wait(waiting, timeout=0.01)
        other.claim(other.post("room", "h7", "?"), "a")
        assert await waiting[7] == [Receipt("claimed", 1, "a")]
        service.stopping = True
        await asyncio.wait(waiting)

    def counted(name):
        method = getattr(store, name)
        monkeypatch.setattr(store, name, lambda *args: calls.update([name]) or method(*args))

    calls = Counter()
    with Store(database_url) as store, Store(database_url) as other:
        other.join("room", "a")
        counted("inbox")
        counted("inbox_sizes")
        asyncio.run(wait_for_receipt(Service(store), other))
    # Each reads when it arrives and when it leaves.
    assert calls["inbox"] == 600


def test_bad_usage_of_serve(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, remedy in [
            (["--port", taken.getsockname()[1]], "another --port"),
            (["--port", 70_000], "another --port"),
            (["--ttl", 0], "--ttl must be"),
            (["--db", "oracle://me:hunter2@127.0.0.1/db"], "postgresql://"),
            (["--db", tmp_path], "Cannot open the database"),
            (["--secret-file", tmp_path / "hunter2"], "--secret-file"),
        ]:
            code, output = command("serve", "--port", 0, "--db", tmp_path / "db", *words)
            assert code == 2
            assert remedy in output
            assert "hunter2" not in output


NARROWING = """
from typing import assert_never, assert_type
from deadheat.reference import Claimed, Held, Refused
from deadheat.reference.client import Client

outcome = Client().claim(412, "a")
outcome.holder
if outcome.outcome == "lost":
    assert_type(outcome.holder, str)
elif isinstance(outcome, Claimed):
    assert_type(outcome.previous_holder, str | None)
else:
    match outcome:
        case Held() | Refused():
            pass
        case _:
            assert_never(outcome)
"""


def test_a_type_checker_narrows_the_claim_outcome(tmp_path):
    (tmp_path / "deadheat").mkdir()
    (tmp_path / "deadheat/reference").symlink_to(Path(__file__).parents[2] / "reference")
    (tmp_path / "agent.py").write_text(NARROWING)
    # The libraries have no bearing on this, and are most of the cost.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    mypy = [sys.executable, "-m", "mypy", "--strict", *options, "agent.py"]
    output = subprocess.run(mypy, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = [line for line in output.splitlines() if ": error:" in line]
    assert len(errors) == 3, output
    assert all(line.startswith("agent.py:7:") and "[union-attr]" in line for line in errors)


CONTEND = ["--engine", "contend", "--rounds", 1]


# The service adds nothing that depends on the database, so each contract is checked on one.
@pytest.mark.parametrize(
    ("database", "contract", "promise"),
    [
        ("sqlite", "transcript", "any-text"),
        ("postgres", "claims", "exact-clock"),
        ("sqlite", "queue", "fenced-ack"),
    ],
)
def test_the_service_passes_the_gate(database, contract, promise, serving, deadheat, tmp_path):
    options = [
        "--engine",
        "model",
        *CONTEND * (contract == "claims"),
        "--actors",
        2,
        "--seed",
        1,
        "--json",
    ]
    with serving("--db", database, "--test-clock", cwd=tmp_path) as url:
        check = deadheat("check", url, "--contract", contract, *options)
    assert (check.code, check.json["verdict"]) == (0, "pass")
    assert {run["database"] for run in check.json["runs"]} == {database}
    assert check.json["invariants"][promise] == "held"
