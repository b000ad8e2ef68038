import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from deadheat.models.errors import UsageError
from deadheat.reference import Entry, Receipt, Store
from deadheat.stress import race

# One import, then a fork per opener: they start together, and the test stays cheap.
OPENERS = """
import multiprocessing, sys
import psycopg
from deadheat.reference import Store

def open_and_advance(barrier):
    barrier.wait(60)
    with Store(sys.argv[1], test_clock=True) as store:
        store.advance(1)
        store.post("room", "asker", "?")

fork = multiprocessing.get_context("fork")
barrier = fork.Barrier(8)
openers = [fork.Process(target=open_and_advance, args=[barrier]) for _ in range(8)]
for opener in openers:
    opener.start()
for opener in openers:
    opener.join()
sys.exit(any(opener.exitcode for opener in openers))
"""


def restore(raw, version):
    database = "sqlite" if isinstance(raw, sqlite3.Connection) else "postgres"
    dump = (Path(__file__).parent / "dumps" / f"version-{version}.{database}.sql").read_text()
    (raw.executescript if database == "sqlite" else raw.execute)(dump)


@pytest.mark.parametrize("version", [None, 1])
def test_many_processes_open_a_new_or_older_database_at_once(database_url, raw, version):
    if version:
        restore(raw, version)
    subprocess.run([sys.executable, "-c", OPENERS, database_url], check=True)
    assert raw.execute("SELECT version FROM dh_store").fetchall() == [(2,)]
    assert raw.execute("SELECT count(*) FROM dh_message").fetchone() == (10 if version else 8,)


@pytest.mark.parametrize("db", ["sqlite", "postgres"])
def test_two_migrations_can_be_interleaved_at_any_statement(server_url, db):
    def make(url):
        sqlite = db == "sqlite"
        raw = sqlite3.connect(url.removeprefix("sqlite:///")) if sqlite else psycopg.connect(url)
        with closing(raw):
            restore(raw, 1)
            raw.commit()

    def opens(url):
        with Store(url, test_clock=True) as store:
            return store.claim(1, "b").holder

    def both_saw_the_claim(results):
        return list(results) == ["a", "a"]

    where = server_url if db == "postgres" else db
    covered = race(make, opens, opens, check=both_saw_the_claim, db=where, preemptions=1)
    assert covered.schedules > 2


def test_a_migration_that_fails_or_is_refused_changes_nothing(database_url, raw):
    restore(raw, 1)
    with pytest.raises(UsageError, match="made with a test clock"):
        Store(database_url)
    raw.execute("CREATE TABLE dh_job (in_the_way int)")
    with pytest.raises(UsageError, match="dh_job"):
        Store(database_url, test_clock=True)
    assert raw.execute("SELECT version FROM dh_store").fetchall() == [(1,)]
    raw.execute("DROP TABLE dh_job")
    with Store(database_url, test_clock=True) as store:
        assert store.claim(1, "a").outcome == "held"


def test_opening_an_up_to_date_database_is_one_read(sent, store, database_url):
    sent.clear()
    Store(database_url, test_clock=True).close()
    assert [verb for verb in sent if verb != "PRAGMA"] == ["SELECT"]


def test_keys_stop_raw_inserts(store, question, raw):
    store.claim(question, "a")
    store.create_chat("c")
    store.persist("c", [{"id": "1", "role": "user"}])
    for sql in (
        f"INSERT INTO dh_claim VALUES ({question}, 'b', 0, 0)",
        "INSERT INTO dh_entry VALUES ('c', 'another id', 1, 'user', '{}')",
        "INSERT INTO dh_entry VALUES ('c', '1', 2, 'user', '{}')",
    ):
        with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError), match=r"(?i)unique"):
            raw.execute(sql)


def test_a_newer_schema_is_refused(store, database_url, raw):
    raw.execute("UPDATE dh_store SET version = 3")
    with pytest.raises(UsageError, match=r"version 3.*Upgrade deadheat"):
        Store(database_url, test_clock=True)


@pytest.mark.parametrize("test_clock", [True, False])
def test_a_database_keeps_its_kind_of_clock(database_url, test_clock):
    Store(database_url, test_clock=test_clock).close()
    with pytest.raises(UsageError, match=r"made with (a test|the real) clock"):
        Store(database_url, test_clock=not test_clock)


@pytest.mark.parametrize("version", [1, 2])
def test_a_dump_of_each_version_still_opens(database_url, raw, version):
    restore(raw, version)
    with Store(database_url, test_clock=True) as store:
        assert store.claim(1, "b").holder == "a"
        held = store.claim(1, "a")
        assert held.expires_at - held.claimed_at == 300_000
        assert store.renew(1, "a")
        assert store.put_once("q", "waiting") == (version == 1)
        assert [each.job for each in store.take_many("q", "b", 5)] == ["waiting"]
        store.advance(300)
        won = store.claim(1, "b")
        assert (won.previous_holder, won.token) == ("a", held.token + 1)
        jobs = ["running"] * (version == 2) + ["waiting"]
        assert [each.job for each in store.take_many("q", "b", 5)] == jobs
        assert store.inbox("asker") == [Receipt("claimed", 1, by) for by in "ab"]
        assert store.post("room", "asker", "?") == 3
        store.append_once("c", {"id": "2", "role": "assistant"})
        assert store.read("c")[0] == Entry({"id": "1", "role": "user", "text": "\0é"}, 1, "user")
        assert store.next_position("c") == 3


def test_bad_urls_get_a_remedy_and_show_no_password(tmp_path, postgres_url):
    (tmp_path / "notes").write_text("not a database " * 20)
    missing = sa.make_url(postgres_url).set(database="missing", password="hunter2")
    for url in (
        "oracle://me:hunter2@localhost/db",
        "hunter2",
        "sqlite://",
        f"sqlite:///{tmp_path}/no/folder.db",
        f"sqlite:///{tmp_path}/notes",
        missing.render_as_string(hide_password=False),
    ):
        with pytest.raises(UsageError, match=r"URL|sqlite:///FILE") as refusal:
            Store(url)
        assert "hunter2" not in str(refusal.value)


def test_the_other_spellings_of_a_postgres_url(postgres_url):
    for scheme in ("postgres", "postgresql+psycopg"):
        with Store(postgres_url.replace("postgresql", scheme, 1)) as store:
            assert store.database == "postgres"


def test_a_closed_store_does_not_reconnect(store):
    store.close()
    with pytest.raises(RuntimeError, match="closed"):
        store.inbox("a")
