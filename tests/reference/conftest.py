import sqlite3

import psycopg
import pytest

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
