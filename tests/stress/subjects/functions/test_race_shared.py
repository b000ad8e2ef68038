"""Code that owns its connections: one engine, pool, connection or thread for all functions."""

import asyncio
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from types import SimpleNamespace

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg_pool import AsyncConnectionPool
from racing import count, counter, increment, read_then_write, script
from sqlalchemy.ext.asyncio import create_async_engine

from deadheat.stress import Inconclusive, RaceFound, race

READ, WRITE, ADD = (
    "select n from counter",
    "update counter set n = ",
    "update counter set n = n + 1",
)


@pytest.fixture
def app():
    """What a module would keep. As with an import, it is made only once."""
    with ExitStack() as stack:
        yield SimpleNamespace(closing=stack)


def with_driver(url, postgres, sqlite):
    return url.replace("://", f"+{sqlite if url.startswith('sqlite') else postgres}://", 1)


def engine_setup(app):
    def setup(url):
        assert not hasattr(app, "engine")
        app.engine = sqlalchemy.create_engine(with_driver(url, "psycopg", "pysqlite"))
        app.closing.callback(app.engine.dispose, close=False)
        counter(url)
        app.engine.connect().close()

    return setup


def add(app, atomic):
    with app.engine.begin() as db:
        db.exec_driver_sql(ADD if atomic else f"{WRITE}{db.exec_driver_sql(READ).scalar() + 1}")


def verdict(*arguments, **options):
    try:
        race(*arguments, **options)
    except RaceFound as found:
        assert found.repeated == (10, 10) and "one after the other" in str(found)
        return "fail"
    return "pass"


@pytest.mark.parametrize(("atomic", "expected"), [(False, "fail"), (True, "pass")])
@pytest.mark.parametrize("way", ["plainly", "on a thread", "blocking a loop"])
def test_a_module_level_engine(db, app, way, atomic, expected):
    def view(url):
        if way == "blocking a loop":
            return blocking()
        if way == "plainly":
            return add(app, atomic)
        with ThreadPoolExecutor() as threads:
            return threads.submit(add, app, atomic).result()

    async def blocking():
        add(app, atomic)

    assert verdict(engine_setup(app), view, view, db=db) == expected


@pytest.mark.parametrize(("atomic", "expected"), [(False, "fail"), (True, "pass")])
def test_a_module_level_async_engine_that_connects_on_first_use(db, app, atomic, expected):
    def setup(url):
        app.engine = create_async_engine(with_driver(url, "asyncpg", "aiosqlite"))
        app.closing.callback(app.engine.sync_engine.dispose, close=False)
        counter(url)

    async def view(url):
        async with app.engine.begin() as db:
            n = (await db.exec_driver_sql(READ)).scalar()
            await db.exec_driver_sql(ADD if atomic else f"{WRITE}{n + 1}")

    assert verdict(setup, view, view, db=db) == expected


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
def test_an_async_pool_that_the_setup_opens(server_url, app, driver):
    async def setup(url):
        counter(url)
        if driver == "asyncpg":
            app.pool = await asyncpg.create_pool(url, min_size=2, max_size=2)
        else:
            app.pool = AsyncConnectionPool(url, min_size=2, open=False)
            await app.pool.open(wait=True)

    async def run(sql):
        if driver == "asyncpg":
            return await app.pool.fetchval(sql)
        async with app.pool.connection() as db:
            return (await (await db.execute(sql)).fetchone())[0]

    async def view(url):
        await run(f"{WRITE}{await run(READ) + 1} returning n")

    async def check():
        assert await run(READ) == 2

    with pytest.raises(RaceFound, match=r"(?s)assert 1 == 2.*test_race_shared.py:\d+"):
        race(setup, view, view, check=check, db=server_url)


def test_a_transaction_on_a_connection_that_both_functions_use(server_url, app):
    connect = cache(lambda: app.closing.enter_context(psycopg.connect(app.url, autocommit=True)))

    def setup(url):
        app.url = url
        counter(url)

    def transaction(end):
        def run(url):
            for sql in ("begin", ADD, end):
                connect().execute(sql)

        return run

    with pytest.raises(RaceFound, match="one after the other"):
        race(setup, transaction("commit"), transaction("rollback"), db=server_url)
    connect().close()


def test_faults_on_a_shared_engine(db, app):
    def deposit(url):
        try:
            add(app, atomic=True)
        except sqlalchemy.exc.OperationalError:
            add(app, atomic=True)

    with pytest.raises(RaceFound, match="lost the reply"):
        race(engine_setup(app), deposit, faults=True, db=db)


def test_a_poller_is_let_through_and_named(server_url, app):
    stopped, setup = threading.Event(), engine_setup(app)

    def poll():
        while not stopped.wait(0.02):
            with suppress(sqlalchemy.exc.SQLAlchemyError), app.engine.connect() as db:
                db.exec_driver_sql("select count(*) from counter")

    def start(url):
        setup(url)
        threading.Thread(target=poll, daemon=True).start()

    app.closing.callback(stopped.set)
    covered = race(start, [lambda url: add(app, atomic=True)] * 2, db=server_url, preemptions=1)
    assert not covered.exhaustive and "taken for background" in str(covered)


@pytest.mark.parametrize("shares_url", [False, True])
def test_one_thread_for_all_sql(db, app, shares_url):
    def setup(url):
        app.url = url
        counter(url)

    def on_the_thread(function, url):
        return worker.submit(function, app.url if shares_url else url).result()

    def bump(url):
        on_the_thread(script(f"{WRITE}{on_the_thread(count, url) + 1}"), url)

    def look_twice(url):
        return on_the_thread(count, url), on_the_thread(count, url)

    def add_twice(url):
        on_the_thread(increment, url), on_the_thread(increment, url)

    with ThreadPoolExecutor(1) as worker:
        with pytest.raises(RaceFound):
            race(setup, bump, bump, db=db)
        # Two jobs of one function between two of the other, which a queue alone would never give.
        with pytest.raises(RaceFound, match="The check"):
            race(setup, look_twice, add_twice, check=lambda results: results[0] != (0, 2), db=db)
        add = [lambda url: on_the_thread(increment, url)] * 2
        assert race(setup, add, db=db, preemptions=1, faults=True).faults >= 8
        assert "submit" not in vars(worker)


def test_a_shared_thread_that_is_no_executor_is_inconclusive():
    jobs = queue.SimpleQueue()

    def work():
        for url, done in iter(jobs.get, None):
            done.put(increment(url))

    def add(url):
        jobs.put((url, done := queue.SimpleQueue()))
        return done.get()

    threading.Thread(target=work, name="writer", daemon=True).start()
    with pytest.raises(Inconclusive, match=r"thread writer.*a thread of its own"):
        race(counter, [lambda url: (count(url), add(url))[1]] * 2, db="sqlite")
    jobs.put(None)


def test_a_function_whose_own_threads_come_in_any_order_is_sampled():
    chance = random.Random(1)

    def note(url, function):
        script(f"select {function}(n) from counter")(url)

    def work(url):
        with ThreadPoolExecutor() as threads:
            list(threads.map(note, [url] * 4, chance.sample(["min", "max", "sum", "count"], 4)))
        increment(url)

    assert "sampled at random" in str(race(counter, work, work, db="sqlite"))


def test_a_function_may_run_a_loop_of_its_own(db):
    def view(url):
        asyncio.run(asyncio.to_thread(read_then_write, url))

    assert verdict(counter, view, view, db=db) == "fail"


def test_an_asyncio_lock_that_the_functions_share_is_no_hang(server_url):
    lock = asyncio.Lock()

    async def view(url):
        async with lock:
            db = await asyncpg.connect(url)
            await db.execute(f"{WRITE}{await db.fetchval(READ) + 1}")
            await db.close()

    assert race(counter, view, view, db=server_url, preemptions=1).bursts
