"""Code outside a database's folder reaches it only through the shared interface."""

import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy
from racing import counter, increment, read_then_write

from deadheat.models.errors import UsageError
from deadheat.stress import RaceFound, race
from deadheat.targets.database_kinds import KINDS, Kind, kind_of, open_databases

THIRD = """
from contextlib import contextmanager
from pathlib import Path

from deadheat.targets.sqlite.source import SqliteSource


class Third(SqliteSource):
    kind = "third"


@contextmanager
def open_databases(url, durable, connections):
    yield Third(Path(__file__).parent)
"""


def test_one_line_adds_a_database_to_race(monkeypatch, tmp_path):
    (tmp_path / "third_database").mkdir()
    (tmp_path / "third_database/source.py").write_text(THIRD)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(KINDS, "third", Kind("third_database", ("third",)))
    assert race(counter, increment, increment, db="third://").database == "third"
    with pytest.raises(RaceFound, match="third"):
        race(counter, read_then_write, read_then_write, db="third://")


@pytest.mark.parametrize("kind", KINDS)
def test_a_snapshot_tells_what_changed_and_puts_it_back(kind, postgres, mysql):
    with open_databases(kind) as source, source.scratch() as database:
        url = database.url.replace("postgresql:", "postgresql+psycopg:")
        url = url.replace("mysql:", "mysql+pymysql:")
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

        def run(*statements):
            with engine.begin() as connection:
                for statement in statements:
                    connection.exec_driver_sql(statement)

        rows = ", ".join(f"({n % 150})" for n in range(300))
        run("create table t (n int)", f"insert into t values {rows}")
        with closing(source.snapshot(database)) as snapshot:
            snapshot.take()
            assert snapshot.restore(0)
            run("update t set n = 8 where n = 7")
            assert snapshot.changes() == {"t": ([{"n": 8}] * 2, [{"n": 7}] * 2)}
            assert snapshot.restore(0)
            run("create index i on t (n)", "create table u (m int)", "insert into u values (1)")
            changes = snapshot.changes()
            [index] = changes.pop("(schema)").added
            assert ("KEY `i`" if kind == "mysql" else "CREATE INDEX") in index["defines"]
            assert changes == {"u": ([{"m": 1}], [])}
            assert snapshot.restore(0)
            assert snapshot.changes() == {}


@pytest.mark.parametrize(
    "module", ["targets.launcher", "targets.database_kinds", "stress.subjects.functions.api"]
)
def test_no_driver_is_imported_before_a_database_is_chosen(module):
    program = f"import sys, deadheat.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"sqlite3", "psycopg", "deadheat.targets.sqlite"}.isdisjoint(loaded)


@pytest.mark.parametrize("choice", ["postgresql", "postgres://h/d", "postgresql+asyncpg://h/d"])
def test_a_url_names_its_kind(choice):
    assert kind_of(choice) == "postgres"


@pytest.mark.parametrize("choice", ["sqlite:///file", "postgres+asyncpg", "postgresql://u:a@b@h/d"])
def test_a_bad_choice_is_refused_before_anything_is_opened(choice):
    with pytest.raises(UsageError, match=r"Unknown database|not valid"):
        open_databases(choice)
