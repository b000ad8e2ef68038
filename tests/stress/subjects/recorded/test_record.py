"""A race file's `record`: the requests of any test command, with logins and credentials."""

import json
import socket
import sys

import pytest
from leftovers import open_yard
from paths import STORES
from suites import faults_in, routes_in

SERVICE = f"exec {sys.executable} {STORES}/noted_service.py"
KEY = "k3y/from the+environment"
TESTS = """
import json, os, sys, urllib.request

URL = os.environ["BASE_URL"]

def send(path, body, **headers):
    headers["x-key"] = os.environ["NOTES_KEY"]
    request = urllib.request.Request(URL + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

token = send("/login", {"key": os.environ["NOTES_KEY"]})
for path in sys.argv[1:]:
    send(path, {}, authorization=token)
events = urllib.request.Request(URL + "/events", headers={"accept": "text/event-stream"})
assert urllib.request.urlopen(events).read() == b"data: hello\\n\\n"
"""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("NOTES_KEY", KEY)


def write_race_file(folder, paths="", record="", ways="", more=""):
    (folder / "tests.py").write_text(TESTS)
    record = json.dumps(record or f"{sys.executable} tests.py {paths}")
    text = f'serve = "{SERVICE} {ways}"\nsetup = "{SERVICE} setup"\nrecord = {record}\n{more}'
    (folder / "race.toml").write_text(text)


@pytest.mark.parametrize("server", ["server_url", "mysql_server_url"])
def test_a_flow_with_a_login_is_raced_and_replays_with_no_credential_in_its_files(
    deadheat, tmp_path, server, request, monkeypatch
):
    server_url = request.getfixturevalue(server)
    write_race_file(tmp_path, "/like/first /like/second /like/first")
    done = deadheat("race", "race.toml", "--db", server_url, "--json")
    [fault] = faults_in(done.json)
    assert (done.code, fault["name"]) == (1, "POST /like/{id}: note.likes")
    assert routes_in(done.json) == {
        "GET /events": (
            "not raced",
            "Its answer is a stream, which was passed through and not recorded.",
        ),
        "POST /like/{id}": ("raced", ""),
        "POST /login": ("raced", ""),
    }
    files = [each for each in (tmp_path / ".deadheat").iterdir() if each.is_file()]
    assert not any("from the" in each.read_text() for each in files)
    assert "${NOTES_KEY}" in (tmp_path / fault["replay"]).read_text()

    (tmp_path / "tests.py").unlink()
    replay = [*fault["command"].split()[1:], "--db", server_url]
    assert deadheat(*replay).code == 1
    monkeypatch.delenv("NOTES_KEY")
    without = deadheat(*replay)
    assert without.code == 2 and "needs the variable NOTES_KEY" in without.err


def test_logins_in_memory_are_raced_on_the_instance_that_knows_them(deadheat, tmp_path, server_url):
    write_race_file(tmp_path, "/like/first", ways="in-memory")
    flags = ["--db", server_url, "--json", "--workers", 2]
    done = deadheat("race", "race.toml", *flags)
    [fault] = faults_in(done.json)
    assert any("not raced across two instances" in each for each in done.json["notes"])
    again = deadheat(*fault["command"].split()[1:], *flags[:3])
    assert again.code == 1 and "so record runs" in again.err


def test_a_write_after_the_reply_is_raced(deadheat, tmp_path, server_url):
    write_race_file(tmp_path, "/later", more="instances = 1")
    done = deadheat("race", "race.toml", "--db", server_url, "--json", "--request", "POST /later")
    assert [each["name"] for each in faults_in(done.json)] == ["POST /later: note.likes"]


def test_a_route_that_needs_the_outside_does_not_end_the_run(deadheat, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as provider:
        monkeypatch.setenv("PROVIDER", port := str(provider.getsockname()[1]))
        write_race_file(tmp_path, "/notify /like/first", more='database = "sqlite"')
        done = deadheat("race", "race.toml", "--json")
    status, reason = routes_in(done.json)["POST /notify"]
    assert status == "not raced" and f"127.0.0.1:{port}" in reason
    assert [each["name"] for each in faults_in(done.json)] == ["POST /like/{id}: note.likes"]


def test_an_accepted_finding_passes_and_an_ignored_column_is_not_compared(deadheat, tmp_path):
    write_race_file(tmp_path, "/like/first", more='database = "sqlite"')
    accepting = deadheat("race", "race.toml", "--accept")
    assert accepting.code == 0 and "Accepted: POST /like/{id}, sent twice" in accepting.out
    assert "PASS (1 race is accepted" in accepting.out
    (tmp_path / "race.accepted.toml").write_text('format = 1\nignore = ["note.likes"]')
    ignoring = deadheat("race", "race.toml")
    assert ignoring.code == 0 and "leaves note.likes out of the comparison" in ignoring.out


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("sleep 600 & echo 3 tests failed; exit 1", "record exited with status 1 after 0 requests"),
        ("sleep 600 & echo watching; wait", "record seems to hang: it sent no request for 3 s"),
        ("sleep 600 & echo no tests", "record sent no request to $BASE_URL"),
    ],
    ids=["fails", "hangs", "sends nothing"],
)
def test_a_command_that_goes_wrong_gets_a_message_and_leaves_nothing(record, message):
    with open_yard() as yard:
        write_race_file(yard.cwd, record=record, more='database = "sqlite"')
        process = yard.start("race", "race.toml", "--timeout", 0.5 if "wait" in record else 10)
        error = process.communicate()[1]
        assert process.returncode == 2 and message in error, error
        assert record.split("echo ")[1].partition(";")[0] in error and "Traceback" not in error
        yard.assert_clean()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('record = "true"', "it has no service"),
        ('serve = "x"\nrecord = "true"\n[[request]]\npath = "/"', "both record and [[request]]"),
        ('serve = "x"\nrecord = "curl ${BASE_URL} ${MISSING}"', "record uses ${MISSING}"),
    ],
)
def test_a_wrong_race_file_is_refused(deadheat, tmp_path, text, message):
    (tmp_path / "race.toml").write_text(text)
    done = deadheat("race", "race.toml")
    assert done.code == 2 and message in done.err
