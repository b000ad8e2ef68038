"""race() finds just the anomalies that InnoDB is known to allow at each isolation level.

The expected table is that of Martin Kleppmann's Hermitage, https://github.com/ept/hermitage, which
plays one interleaving of each by hand. Here a scenario gives only its two transactions and what the
anomaly looks like, and the search has to find an order that shows it, or try them all.
"""

from functools import partial

import pymysql
import pytest
from racing import script, session

from deadheat.stress import RaceFound, race

SETUP = script(
    "create table box (name char(1) primary key, n int) engine = InnoDB",
    "insert into box values ('x', 1), ('y', 1)",
)
X, Y = (f"select n from box where name = '{name}'" for name in "xy")
LARGE = "select count(*) from box where n > 5"
#: A deadlock, and MariaDB's refusal to write over a row that is newer than the snapshot.
ABORTS = (1213, 1020)


def put(name, value):
    return f"update box set n = {value} where name = '{name}'"


#: By anomaly: two transactions, and whether what each read, and the rows at the end, show it.
ANOMALIES = {
    "G0": (
        [put("x", 2), put("y", 2)],
        [put("x", 3), put("y", 3)],
        lambda a, b, rows: rows["x"] != rows["y"],
    ),
    "G1a": ([put("x", 2), "rollback"], [X], lambda a, b, rows: b == [2]),
    "G1b": ([put("x", 2), put("x", 3)], [X], lambda a, b, rows: b == [2]),
    "G1c": ([put("x", 2), Y], [put("y", 2), X], lambda a, b, rows: a == b == [2]),
    "OTV": ([put("x", 2), put("y", 2)], [X, Y], lambda a, b, rows: b == [2, 1]),
    "PMP, read only": (
        [LARGE, LARGE],
        ["insert into box values ('z', 9)"],
        lambda a, b, rows: a == [0, 1],
    ),
    "PMP, with a write": (
        [LARGE, "delete from box where n > 5"],
        ["insert into box values ('z', 9)"],
        lambda a, b, rows: a == [0] and b is not None and "z" not in rows,
    ),
    "P4": (
        [X, put("x", "{0} + 1")],
        [X, put("x", "{0} + 1")],
        lambda a, b, rows: a == b == [1],
    ),
    "G-single, read only": ([X, Y], [put("x", 2), put("y", 2)], lambda a, b, rows: a == [1, 2]),
    "G-single, with a write": (
        [X, "delete from box where name = 'y' and n = 2"],
        [put("x", 2), put("y", 2)],
        lambda a, b, rows: a == [1] and "y" not in rows,
    ),
    "G2-item": ([Y, put("x", 0)], [X, put("y", 0)], lambda a, b, rows: a == b == [1]),
    "G2": (
        [LARGE, "insert into box values ('v', 9)"],
        [LARGE, "insert into box values ('w', 9)"],
        lambda a, b, rows: a == b == [0],
    ),
}
#: Where the published table says R/O, only the scenario that reads is prevented.
PREVENTED = {
    "read uncommitted": {"G0"},
    "read committed": {"G0", "G1a", "G1b", "G1c", "OTV"},
    "repeatable read": {"G0", "G1a", "G1b", "G1c", "OTV", "PMP, read only", "G-single, read only"},
    "serializable": set(ANOMALIES),
}


def transaction(settings, statements, url):
    """What it read, or None if the server aborted it."""
    seen = []
    with session(url) as run:
        try:
            for sql in (*settings, "begin", *statements, "commit"):
                seen += [value for (value,) in run(sql.format(*seen))]
        except pymysql.OperationalError as error:
            assert error.args[0] in ABORTS
            return None
    return seen


def can_happen(anomaly, settings, db):
    *transactions, shows = ANOMALIES[anomaly]

    def check(url, results):
        assert not any(isinstance(each, Exception) for each in results), results
        assert not shows(*results, dict(script("select * from box")(url))), "the anomaly"

    functions = [partial(transaction, settings, each) for each in transactions]
    try:
        assert race(SETUP, functions, check=check, db=db, preemptions=9).exhaustive
    except RaceFound as found:
        assert "the anomaly" in str(found)
        return True
    return False


@pytest.fixture
def snapshot_isolation(db):
    """Only MariaDB has this setting. It is on by default since 11.6, and the table is of before."""
    has_it = script("show variables like 'innodb_snapshot_isolation'")(db)
    return lambda value: [f"set innodb_snapshot_isolation = {value}"] * len(has_it)


@pytest.mark.parametrize("level", PREVENTED)
def test_the_published_table(level, db, snapshot_isolation):
    settings = [*snapshot_isolation("off"), f"set session transaction isolation level {level}"]
    prevented = {each for each in ANOMALIES if not can_happen(each, settings, db)}
    assert prevented == PREVENTED[level]


def test_mariadbs_snapshot_isolation_stops_a_lost_update_but_not_write_skew(db, snapshot_isolation):
    if not (settings := snapshot_isolation("on")):
        pytest.skip("MySQL has no such setting.")
    assert not can_happen("P4", settings, db)
    assert can_happen("G2-item", settings, db)
