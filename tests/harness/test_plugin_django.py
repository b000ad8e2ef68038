"""The `race` fixture in a Django project that has no line for deadheat but its tests."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

PROJECT = {
    "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = settings\npythonpath = .",
    "shop/__init__.py": "",
    "shop/models.py": """
from django.db import models

class Account(models.Model):
    balance = models.IntegerField()
""",
    "shop/urls.py": """
from django.db.models import F
from django.http import JsonResponse
from django.urls import path
from .models import Account

def spend(request):
    account = Account.objects.get()
    if account.balance < 100:
        return JsonResponse({}, status=402)
    account.balance -= 100
    account.save()
    return JsonResponse({"left": account.balance})

def spend_safely(request):
    spent = Account.objects.filter(balance__gte=100).update(balance=F("balance") - 100)
    return JsonResponse({}, status=200 if spent else 402)

urlpatterns = [path("spend", spend), path("safely", spend_safely)]
""",
    "test_shop.py": """
import asyncio
from concurrent.futures import ThreadPoolExecutor
import pytest
from django.db import connection, transaction
from django.db.models import F
from deadheat.models.errors import UsageError
from deadheat.stress import Inconclusive, RaceFound
from shop.models import Account
from shop.urls import spend

pytestmark = pytest.mark.django_db

@pytest.fixture(autouse=True)
def account():
    return Account.objects.create(balance=100)

def deposit():
    account = Account.objects.get()
    account.balance += 10
    account.save()

async def deposit_async():
    account = await Account.objects.aget()
    account.balance += 10
    await account.asave()

def on_a_thread():
    def work():
        deposit()
        connection.close()
    with ThreadPoolExecutor() as threads:
        threads.submit(work).result()

@pytest.mark.parametrize(
    "function", [deposit, deposit_async, on_a_thread, lambda: asyncio.run(deposit_async())]
)
def test_lost_update(race, function):
    with pytest.raises(RaceFound, match="balance is 110"):
        race(None, function, function)
    assert Account.objects.get().balance == 100

def test_a_setup_a_check_and_faults(race):
    def add():
        with transaction.atomic():
            Account.objects.update(balance=F("balance") + 10)

    empty = lambda: Account.objects.update(balance=0)
    assert race(empty, add, add, check=lambda: Account.objects.get().balance == 20).exhaustive
    assert race(None, add, faults=True).faults

def test_the_client(race, client, async_client):
    for each in (client, async_client):
        with pytest.raises(RaceFound, match="one after the other"):
            race(None, [lambda: each.post("/spend")] * 2)
        assert race(None, [lambda: each.post("/safely")] * 2).exhaustive

def test_a_transaction_round_the_race(race):
    with transaction.atomic(), pytest.raises(UsageError, match="outside atomic"):
        race(None, deposit, deposit)

@pytest.mark.django_db(databases=["default", "other"])
def test_a_second_database(race):
    def both():
        return Account.objects.count(), Account.objects.using("other").count()

    with pytest.raises(Inconclusive, match="'other'"):
        race(None, both, both)
""",
}


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
def test_plain_orm_code_and_the_test_client(kind, tmp_path, request):
    default = other = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}
    if kind != "sqlite":
        fixture, engine = (
            ("mysql_server_url", kind) if kind == "mysql" else ("server_url", "postgresql")
        )
        server = urlsplit(request.getfixturevalue(fixture))
        default = {"ENGINE": f"django.db.backends.{engine}", "NAME": "shop"}
        default |= {"OPTIONS": {"ssl_disabled": True}} if kind == "mysql" else {}
        default |= {"HOST": server.hostname, "PORT": server.port}
        default |= {"USER": server.username, "PASSWORD": server.password}
    settings = f"""
import pymysql
pymysql.install_as_MySQLdb()
SECRET_KEY, INSTALLED_APPS, ROOT_URLCONF = "test", ["shop"], "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {{"default": {default}, "other": {other | {"NAME": "other.db"}}}}
"""
    (tmp_path / "shop").mkdir()
    for name, text in {**PROJECT, "settings.py": settings}.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:locust"],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "8 passed" in done.stdout, done.stdout + done.stderr
