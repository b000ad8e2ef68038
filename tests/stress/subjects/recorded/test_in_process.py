"""`pytest --deadheat-race` on projects as their teams write them, with each client and driver."""

import signal
import socket
import sys

import psycopg
import pytest
from leftovers import open_yard, wait_until
from suites import run_suite, write_files

DJANGO = {
    "pytest.ini": """
[pytest]
DJANGO_SETTINGS_MODULE = settings
pythonpath = .
filterwarnings = error
""",
    "settings.py": """
import os
import dj_database_url, pymysql

pymysql.install_as_MySQLdb()
SECRET_KEY, ROOT_URLCONF, INSTALLED_APPS, IS_OPEN = "k", "shop.urls", ["shop"], False
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": dj_database_url.parse(os.environ["SHOP_DATABASE"])}
DATABASES["default"]["TEST"] = {"NAME": os.environ.get("SHOP_TEST_NAME")}
""",
    "shop/__init__.py": "",
    "shop/models.py": """
from django.db import models

class Account(models.Model):
    balance = models.IntegerField()
    was_greeted = models.BooleanField(default=False)
""",
    "shop/urls.py": """
import time
from django.conf import settings
from django.core.cache import cache
from django.core.mail import send_mail
from django.db import transaction
from django.db.models import F
from django.http import JsonResponse
from django.urls import path, re_path
from .models import Account

def price():
    raise ConnectionError("only a test's mock knows the price")

def spend(request, number):
    assert settings.IS_OPEN
    account = Account.objects.get(pk=number)
    account.balance -= price()
    account.save()
    return JsonResponse({})

def spend_safely(request, number):
    with transaction.atomic():
        Account.objects.filter(pk=number).update(balance=F("balance") - 1)
        left = Account.objects.get(pk=number).balance
    return JsonResponse({"left": left})

def spend_under_a_cache_lock(request, number):
    if not cache.add("busy", True):
        return JsonResponse({}, status=409)
    account = Account.objects.get(pk=number)
    account.balance -= 2
    account.save()
    cache.delete("busy")
    return JsonResponse({})

async def greet(request, number):
    if not (await Account.objects.aget(pk=number)).was_greeted:
        send_mail("Welcome", "", "shop@example.com", ["ann@example.com"])
        await Account.objects.filter(pk=number).aupdate(was_greeted=True)
    return JsonResponse({})

urlpatterns = [
    re_path(r"^accounts/(?P<number>\\d+)/spend$", spend),
    path("accounts/<int:number>/safely", spend_safely),
    path("accounts/<int:number>/locked", spend_under_a_cache_lock),
    path("accounts/<int:number>/greet", greet),
]
""",
    "test_shop.py": """
from unittest import mock
from django.core import mail
from django.test import TestCase, override_settings
from shop.models import Account

class Spending(TestCase):
    def setUp(self):
        self.path = f"/accounts/{Account.objects.create(balance=100).pk}"

    @override_settings(IS_OPEN=True)
    def test_spend(self):
        with mock.patch("shop.urls.price", return_value=30) as price, self.assertNumQueries(2):
            self.client.post(f"{self.path}/spend")
        assert (price.call_count, Account.objects.get().balance) == (1, 70)

    def test_safely(self):
        assert self.client.post(f"{self.path}/safely").json() == {"left": 99}

    def test_locked(self):
        assert self.client.post(f"{self.path}/locked").status_code == 200

    async def test_greet(self):
        await self.async_client.get(f"{self.path}/greet")
        assert len(mail.outbox) == 1
""",
}


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"])
def test_django_inside_a_test_cases_transaction(tmp_path, request, database):
    write_files(tmp_path, DJANGO)
    variables = {"SHOP_DATABASE": "sqlite://:memory:"}
    if server := {"postgres": "server_url", "mysql": "mysql_server_url"}.get(database):
        name = f"test_{tmp_path.name.lower()}"
        variables = {"SHOP_DATABASE": request.getfixturevalue(server), "SHOP_TEST_NAME": name}
    done = run_suite(tmp_path, "--deadheat-race", **variables)
    assert "4 passed" in done.out
    assert done.failing_routes == [
        "GET /accounts/<int:number>/greet",
        "POST /accounts/<number>/spend",
    ]
    mailed, spent = sorted(done.faults, key=lambda each: each["name"])
    assert mailed["harms"] == ["(outside mail)"]
    assert "at 70 instead of 40" in spent["summary"] and spent["source"].startswith("shop/urls.py:")
    assert set(done.routes.values()) == {("raced", "")} and len(done.routes) == 4, done.out


#: Each gives `client`, and an application with a safe and an unsafe way to add to a counter.
FLASK_WITH_THE_TESTS_SESSION = """
import flask, sqlalchemy as sa
from sqlalchemy import orm

engine, app = sa.create_engine(URL.replace("postgresql:", "postgresql+psycopg2:")), flask.Flask("a")
session = orm.scoped_session(orm.sessionmaker(engine))

@app.post("/add/<how>")
def add(how):
    n = session.scalar(sa.text("select n from counter"))
    session.execute(sa.text(SAFE if how == "safe" else f"update counter set n = {n + 1}"))
    session.commit()
    return ""

@pytest.fixture
def client():
    with engine.begin() as db:
        db.execute(sa.text(TABLE))
    with engine.connect() as db, db.begin() as outer, app.app_context():
        session.remove()
        session.configure(bind=db, join_transaction_mode="create_savepoint")
        session.execute(sa.text(ROW))
        yield app.test_client()
        outer.rollback()
"""
FASTAPI_WITH_AN_OVERRIDE_THAT_NEVER_COMMITS = """
import fastapi, sqlalchemy as sa
from fastapi.testclient import TestClient
from sqlalchemy import orm

app = fastapi.FastAPI()

def committing_session():
    raise ConnectionError

@app.post("/add/{how}")
def add(how: str, db=fastapi.Depends(committing_session)):
    n = db.scalar(sa.text("select n from counter"))
    db.execute(sa.text(SAFE if how == "safe" else f"update counter set n = {n + 1}"))

@pytest.fixture
def client():
    options = {"connect_args": {"check_same_thread": False}, "poolclass": sa.StaticPool}
    with orm.Session(sa.create_engine("sqlite://", **options)) as db:
        db.execute(sa.text(TABLE)), db.execute(sa.text(ROW))
        app.dependency_overrides[committing_session] = lambda: db
        yield TestClient(app)
"""
ASYNC_CLIENT = """
class Client:
    def __init__(self, app, run):
        import httpx
        self._client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://t")
        self.post = lambda path: run(self._client.post(path))
"""
HTTPX_WITH_ASYNC_SQLALCHEMY = f"""
import asyncio, fastapi, sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
{ASYNC_CLIENT}
url = URL.replace("postgresql:", "postgresql+asyncpg:").replace("sqlite:", "sqlite+aiosqlite:")
app, engine = fastapi.FastAPI(), create_async_engine(url)

@app.post("/add/{{how}}")
async def add(how: str):
    async with AsyncSession(engine) as db, db.begin():
        n = await db.scalar(sa.text("select n from counter"))
        await db.execute(sa.text(SAFE if how == "safe" else f"update counter set n = {{n + 1}}"))

async def set_up():
    async with engine.begin() as db:
        await db.execute(sa.text(TABLE)), await db.execute(sa.text(ROW))

@pytest.fixture
def client():
    with asyncio.Runner() as runner:
        runner.run(set_up())
        yield Client(app, runner.run)
        runner.run(engine.dispose())
"""
STARLETTE_WITH_A_POOL = """
import contextlib, asyncpg, psycopg_pool
from starlette import applications, responses, routing, testclient

async def add(request):
    how, pools = request.path_params["how"], request.state
    if how == "safe":
        with pools.psycopg.connection() as db:
            db.execute(SAFE)
    else:
        n = await pools.asyncpg.fetchval("select n from counter")
        await pools.asyncpg.execute("update counter set n = $1", n + 1)
    return responses.Response()

@contextlib.asynccontextmanager
async def lifespan(app):
    async with asyncpg.create_pool(URL, min_size=1) as pool:
        await pool.execute(f"{TABLE}; {ROW}")
        with psycopg_pool.ConnectionPool(URL, min_size=1, open=False) as other:
            yield {"asyncpg": pool, "psycopg": other}

@pytest.fixture
def client():
    routes = [routing.Route("/add/{how}", add, methods=["POST"])]
    with testclient.TestClient(applications.Starlette(routes=routes, lifespan=lifespan)) as client:
        yield client
"""
FLASK_WITH_ONE_CONNECTION = """
import flask, sqlite3

app, db = flask.Flask("a"), sqlite3.connect(URL.removeprefix("sqlite:///"))
db.row_factory = sqlite3.Row
db.executescript(f"pragma journal_mode = wal; {TABLE}; {ROW}")

@app.post("/add/<how>")
def add(how):
    with db:
        n = db.execute("select n from counter").fetchone()["n"]
        db.execute(SAFE if how == "safe" else f"update counter set n = {n + 1}")
    return ""

@pytest.fixture
def client():
    yield app.test_client()
    assert db.execute("select n from counter").fetchone()["n"] == 2
"""
COUNTER = """
import os, pytest

URL, SAFE = os.environ["COUNTER_URL"], "update counter set n = n + 1"
TABLE = "create table counter (id integer primary key, n integer)"
ROW = "insert into counter values (1, 0)"
{}

def test_both_ways(client):
    assert client.post("/add/safe").status_code == 200
    assert client.post("/add/unsafe").status_code == 200
"""


@pytest.mark.parametrize(
    ("project", "database"),
    [
        (FLASK_WITH_THE_TESTS_SESSION, "postgres"),
        (FLASK_WITH_ONE_CONNECTION, "sqlite"),
        (FASTAPI_WITH_AN_OVERRIDE_THAT_NEVER_COMMITS, "sqlite"),
        (HTTPX_WITH_ASYNC_SQLALCHEMY, "sqlite"),
        (HTTPX_WITH_ASYNC_SQLALCHEMY, "postgres"),
        (STARLETTE_WITH_A_POOL, "postgres"),
    ],
    ids=["session", "connection", "override", "aiosqlite", "asyncpg", "pools"],
)
def test_each_way_to_give_an_application_its_database(tmp_path, request, project, database):
    # Both ways have one route, and with this the same reads, so only their writes tell them apart.
    write_files(tmp_path, {"test_counter.py": COUNTER.format(project)})
    url = request.getfixturevalue(f"{database}_url")
    done = run_suite(tmp_path, "--deadheat-race", COUNTER_URL=url)
    assert "1 passed" in done.out
    [fault] = done.faults
    assert "leaves counter.n at 2 instead of 3" in fault["summary"], done.out
    assert fault["source"].startswith("test_counter.py:")
    assert list(done.routes.values()) == [("raced", "")], done.out
    assert any(each["exhaustive"] for each in done.report["runs"])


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


WAITS = """
def test_waits():
    open("waiting", "w").close()
    import threading
    threading.Event().wait()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_stopped_leaves_no_process_and_no_database(postgres_url, server_url, number):
    def scratch_databases():
        with psycopg.connect(server_url) as db:
            return {name for (name,) in db.execute("select datname from pg_database")}

    before = scratch_databases()
    with open_yard() as yard:
        write_files(yard.cwd, {"test_a.py": COUNTER.format(HTTPX_WITH_ASYNC_SQLALCHEMY) + WAITS})
        command, env = [sys.executable, "-m", "pytest"], {"COUNTER_URL": postgres_url}
        process = yard.start("--deadheat-race", command=command, env=env)
        wait_until(lambda: (yard.cwd / "waiting").exists() and scratch_databases() > before)
        process.send_signal(number)
        out = process.communicate()[0]
        assert number == signal.SIGKILL or "The run was interrupted" in out
        wait_until(lambda: not yard.processes(), 30)
        assert scratch_databases() == before
