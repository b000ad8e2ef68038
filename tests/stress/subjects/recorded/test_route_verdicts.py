"""Which routes `pytest --deadheat-race` races, and what it says of each."""

import socket

import pytest
from suites import run_suite, write_files

ODD_ROUTES = """
import os, socket, sqlite3, subprocess, threading, time
from unittest import mock
import flask, pytest

app, sent = flask.Flask("a"), []
client = app.test_client()

def sql(text, file="shop.db"):
    db = sqlite3.connect(file, isolation_level=None)
    try:
        return db.execute(text).fetchall()
    finally:
        db.close()

def route(function):
    def view():
        sql("update counter set n = n + 1")
        return function() or ""
    app.post(f"/{function.__name__}", endpoint=function.__name__)(view)

@route
def safe(): pass
@route
def calls_out(): socket.create_connection(("127.0.0.1", int(os.environ["PROVIDER"]))).close()
@route
def writes_a_file():
    with open("receipts.txt", "a") as file: file.write("one")
@route
def runs_a_program(): subprocess.run(["true"])
@route
def remembers():
    sent.append(1)
    return ("", 429) if len(sent) > 1 else None
@route
def two_databases(): sql("create table if not exists t (n)", "other.db")
@app.post("/forbidden")
def forbidden(): return "", 403
@app.post("/unseen")
def unseen(): return ""
@app.get("/count")
def count(): return {"n": sql("select n from counter")[0][0]}

@pytest.fixture(autouse=True)
def counter():
    sql("drop table if exists counter"), sql("create table counter as select 0 n")

@pytest.mark.parametrize("name", os.environ["ROUTES"].split())
def test_route(name):
    assert client.post(f"/{name}").status_code < 500
    assert name == "unseen" or client.get("/count").status_code == 200

def test_under_mocks_that_would_stop_any_search():
    frozen = mock.patch.multiple(time, time=lambda: 0, monotonic=lambda: 0, sleep=lambda _: None)
    with frozen, mock.patch("subprocess.Popen") as popen, mock.patch("socket.socket") as opened:
        if "safe" in os.environ["ROUTES"]:
            assert client.post("/safe").status_code == 200
    assert not (popen.called or opened.called)
"""


@pytest.fixture
def provider():
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        listener.setblocking(False)
        yield listener


def test_a_route_that_cannot_be_raced_is_listed_and_harms_nothing(tmp_path, provider):
    write_files(tmp_path, {"test_odd.py": ODD_ROUTES})
    reasons = {
        "calls_out": f"It connects to 127.0.0.1:{provider.getsockname()[1]}",
        "writes_a_file": f"It changes a file in {tmp_path}",
        "runs_a_program": "It starts a program",
        "remembers": "Sent again from the same rows, it got 429",
        "two_databases": "other.db, which cannot be restored",
        "forbidden": "only ever refused",
    }
    variables = {"PROVIDER": str(provider.getsockname()[1]), "ROUTES": " ".join(reasons) + " safe"}
    done = run_suite(tmp_path, "--deadheat-race", "-k", "not (route and safe)", **variables)
    assert (done.code, done.report["caveat"]) == (0, "6 routes were not raced in full"), done.out
    for name, reason in reasons.items():
        status, given = done.routes[f"POST /{name}"]
        assert status == "not raced" and reason in given
    assert (done.routes["POST /safe"], done.routes["GET /count"]) == (
        ("raced", ""),
        ("only read", ""),
    )
    assert (tmp_path / "receipts.txt").read_text() == "one"
    provider.accept()[0].close()
    with pytest.raises(BlockingIOError):
        provider.accept()


def test_what_is_allowed_is_reached(tmp_path):
    write_files(tmp_path, {"test_odd.py": ODD_ROUTES})
    done = run_suite(tmp_path, "--deadheat-race", "--deadheat-allow", "./", ROUTES="writes_a_file")
    assert (done.code, done.routes["POST /writes_a_file"]) == (0, ("raced", "")), done.out
    assert any("neither restored nor compared" in each for each in done.report["notes"])


@pytest.mark.parametrize(
    ("routes", "flags", "reason"),
    [
        ("forbidden", [], "Nothing was raced"),
        ("unseen", [], "No SQL of any request was seen"),
        ("", [], "The tests made no request"),
        ("safe", ["--deadheat-budget", 0.001], "The budget ran out"),
    ],
)
def test_a_run_that_raced_nothing_is_no_pass(tmp_path, routes, flags, reason):
    write_files(tmp_path, {"test_odd.py": ODD_ROUTES})
    done = run_suite(tmp_path, "--deadheat-race", *flags, ROUTES=routes)
    assert (done.code, done.report["verdict"]) == (3, "inconclusive"), done.out
    assert reason in done.report["reasons"][0] and "INCONCLUSIVE" in done.out.splitlines()[-1]


def test_a_failing_test_still_fails_a_run_with_no_race(tmp_path):
    write_files(tmp_path, {"test_odd.py": ODD_ROUTES + "\ndef test_wrong(): assert False"})
    done = run_suite(tmp_path, "--deadheat-race", ROUTES="safe")
    assert (done.code, done.report["verdict"]) == (1, "pass")


FORMS = """
import sqlite3
import flask

app = flask.Flask("a")

def sql(text):
    db = sqlite3.connect("shop.db", isolation_level=None)
    try:
        return db.execute(text).fetchall() or db.total_changes
    finally:
        db.close()

@app.before_request
def note_the_visit():
    if flask.request.method == "GET":
        sql("update visit set n = n + 1")

for name in "efgh":
    app.get(f"/{name}", endpoint=name)(lambda: "")

@app.post("/<any(form, json):kind>")
def sign_up(kind):
    taken = [it for it in ("name", "email") if sql(f"select 1 from user where {it} = 'ann'")]
    if not taken and sql("insert or ignore into user values ('ann', 'ann')"):
        return flask.redirect("/")
    return f"<form>{taken} is taken</form>" if kind == "form" else {"taken": taken}

def test_form():
    sql("create table user (name unique, email unique)")
    assert app.test_client().post(KIND).status_code == 302

@app.post("/seats/<int:number>/sell", defaults={"how": "sell"})
@app.post("/seats/<int:number>/block", defaults={"how": "block"})
def take(number, how):
    other = {"sell": "block", "block": "sell"}[how]
    if sql(f"select 1 from seat where id = {number} and {other}"):
        return "", 409
    sql(f"update seat set {how} = 1 where id = {number}")
    return ""

def test_seats():
    sql("create table seat (id integer primary key, sell default 0, block default 0)")
    sql("insert into seat (id) values (1), (2), (3)")
    for path in ("1/sell", "2/block", "3/sell"):
        assert app.test_client().post(f"/seats/{path}").status_code == 200
    sql("update seat set sell = 0")
    assert app.test_client().post("/seats/3/block").status_code == 200

def test_pages():
    sql("create table visit as select 0 n")
    for name in "efgh":
        assert app.test_client().get(f"/{name}").status_code == 200
"""


@pytest.mark.parametrize(("kind", "code"), [("form", 0), ("json", 1)])
def test_a_form_that_is_shown_again_with_other_errors_is_a_clean_refusal(tmp_path, kind, code):
    write_files(tmp_path, {"test_forms.py": f"KIND = '/{kind}'{FORMS}"})
    done = run_suite(tmp_path, "--deadheat-race", "test_forms.py::test_form")
    assert (done.code, "A clean refusal" in done.out) == (code, not code), done.out


def test_a_pair_on_two_rows_does_not_stand_for_a_like_pair_on_one(tmp_path):
    write_files(tmp_path, {"test_forms.py": FORMS})
    done = run_suite(tmp_path, "--deadheat-race", "-k", "seats")
    seat = "POST /seats/<int:number>"
    assert done.failing_routes == [f"{seat}/block with {seat}/sell"], done.out


def test_a_write_that_every_page_makes_is_raced_on_the_first_ones_only(tmp_path):
    write_files(tmp_path, {"test_forms.py": FORMS})
    done = run_suite(tmp_path, "--deadheat-race", "-k", "pages")
    assert [status for status, _ in done.routes.values()] == ["raced"] * 3 + ["only read"]
    assert done.code == 0 and "Many routes send `update visit" in done.out
