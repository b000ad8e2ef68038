"""With eventsourcing 9.0.3 a reader of the log can pass an event for good. With 9.1.0 it cannot."""

from functools import cache
from urllib.parse import urlsplit
from uuid import uuid4

from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore

from deadheat.stress import race


@cache
def log(url):
    at = urlsplit(url)
    store = PostgresDatastore(at.path[1:], at.hostname, at.port, at.username, at.password)
    return PostgresApplicationRecorder(store)


def setup(url):
    log(url).create_table()


def write(url):
    log(url).insert_events([StoredEvent(uuid4(), 1, "topic", b"state")])


def read(url, after=0):
    return [event.id for event in log(url).select_notifications(after + 1, 10)]


def nothing_is_passed_over(url, results):
    *written, seen = results
    assert written == [None, None]
    assert seen + read(url, after=max(seen, default=0)) == read(url)


def test_a_reader_sees_every_event():
    print(race(setup, write, write, read, check=nothing_is_passed_over))
