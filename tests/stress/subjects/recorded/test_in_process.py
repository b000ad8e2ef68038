"""`pytest --deadheat-race` on projects as their teams write them, with each client and driver."""

import signal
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
