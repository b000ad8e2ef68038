import os
import sqlite3
import subprocess
import sys
from contextlib import contextmanager

import psycopg
import pytest
import sqlalchemy as sa

from deadheat.harness import cli
from deadheat.reference import Store


@pytest.fixture
def store(database_url):
    with Store(database_url, test_clock=True) as store:
        yield store


@pytest.fixture
def question(store):
    """A message by `asker`, in a room with a, b and c."""
    for handle in "abc":
        store.join("room", handle)
    return store.post("room", "asker", "Who knows?")


@pytest.fixture
def raw(database_url):
    """A connection that goes past the store."""
    if database_url.startswith("sqlite"):
        connection = sqlite3.connect(database_url.removeprefix("sqlite:///"), isolation_level=None)
    else:
        connection = psycopg.connect(database_url, autocommit=True)
    yield connection
    connection.close()


@pytest.fixture
def sent():
    """The first word of each statement that a store opened after this gives to its driver."""
    verbs = []

    class Cursor(psycopg.Cursor):
        def execute(self, query, *args, **options):
            verbs.append(query.split()[0])
            return super().execute(query, *args, **options)

    def trace(connection):
        driver = connection.connection.driver_connection
        if isinstance(driver, sqlite3.Connection):
            driver.set_trace_callback(lambda sql: verbs.append(sql.split()[0]))
        else:
            driver.cursor_factory = Cursor

    sa.event.listen(sa.Engine, "engine_connect", trace)
    yield verbs
    sa.event.remove(sa.Engine, "engine_connect", trace)


@pytest.fixture(scope="session")
def launch():
    """Start the deadheat command, with none of the developer's own settings."""

    def start(*arguments, cwd=None, **variables):
        clean = {k: v for k, v in os.environ.items() if not k.startswith("DEADHEAT_")}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "deadheat.harness", *map(str, arguments)],
            env=clean | variables,
            cwd=cwd,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    return start


@pytest.fixture(scope="session")
def serving(launch):
    """Run `deadheat serve` on a free port for the length of a `with` block, and give its URL."""

    @contextmanager
    def serve(*arguments, **options):
        with launch("serve", "--port", 0, *arguments, **options) as daemon:
            try:
                url = daemon.stdout.readline().strip()
                assert url.startswith("http://127.0.0.1:")
                yield url
            finally:
                daemon.terminate()
        assert daemon.returncode == 0

    return serve


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the deadheat command in this process, and give its exit code and all of its output."""
    monkeypatch.setattr(cli, "interrupt_on_signals", lambda: None)
    for name in ("URL", "TOKEN", "SECRET"):
        monkeypatch.delenv(f"DEADHEAT_{name}", raising=False)

    def run(*arguments):
        try:
            code = cli.main([str(word) for word in arguments])
        except SystemExit as exit_:
            code = exit_.code
        return code, "".join(capsys.readouterr()).strip()

    return run
