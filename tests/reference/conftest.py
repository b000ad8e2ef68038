import sqlite3

import psycopg
import pytest
import sqlalchemy as sa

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
