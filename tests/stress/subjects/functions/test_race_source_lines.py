"""A finding's lanes name the line that sent each statement, wherever that runs."""

import asyncio
import importlib
import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from racing import COUNTER, script, session

from deadheat.stress import RaceFound, race

FILE = Path(__file__).name


def add_one(url):
    with session(url) as run:
        [(n,)] = run("select n from counter")
        run(f"update counter set n = {n + 1}")


def add_two(url):
    with session(url) as run:
        [(n,)] = run("select n from counter")
        run(f"update counter set n = {n + 2}")


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def updates(db, *functions):
    """The source of each actor's update."""
    with pytest.raises(RaceFound) as caught:
        race(script(*COUNTER), *functions, db=db)
    steps = caught.value.finding.steps
    return [source for _, source in sorted((s.actor, s.source) for s in steps if "update" in s.sql)]


def in_an_executor(function):
    def call(url):
        with ThreadPoolExecutor() as pool:
            pool.submit(function, url).result()

    return call


def through_asyncio(function):
    async def call(url):
        await asyncio.to_thread(function, url)

    return call


def behind_a_route(function):
    app = FastAPI()
    app.get("/")(function)
    return lambda url: TestClient(app).get("/", params={"url": url}).status_code


@pytest.mark.parametrize("handed_on", [in_an_executor, through_asyncio, behind_a_route])
def test_each_actor_is_followed_onto_its_own_worker_thread(db, handed_on):
    one, two = updates(db, handed_on(add_one), handed_on(add_two))
    assert one.endswith(f"{FILE}:{line_of(add_one, 'update')}"), one
    assert two.endswith(f"{FILE}:{line_of(add_two, 'update')}"), two


LIBRARY = """import psycopg

def bump(url):
    with psycopg.connect(url) as db:
        [(n,)] = db.execute("select n from counter")
        db.execute(f"update counter set n = {n + 1}")
"""


def test_a_line_in_an_installed_package_is_shown_with_its_caller(server_url, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages/counting").mkdir(parents=True)
    (folder / "sql.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder.parent)
    bump = importlib.import_module("counting.sql").bump

    def call(url):
        bump(url)

    first, second = updates(server_url, call, call)
    assert first == second and first.startswith("counting/sql.py:6, from ")
    assert first.endswith(f"{FILE}:{line_of(call, 'bump')}")
