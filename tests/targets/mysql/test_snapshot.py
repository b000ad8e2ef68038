"""Putting a MySQL database back, telling how it has changed, and copying it."""

from contextlib import closing

import pytest
from racing import script, session

from deadheat.stress import Inconclusive, RaceFound, race
from deadheat.targets.database_copy import CopyError
from deadheat.targets.mysql.admin import Admin
from deadheat.targets.mysql.dump import dump

EVERYTHING = [
    """create table `odd-``name` (
        id int auto_increment primary key, name varchar(9) unique, ratio float, bits bit(9),
        raw blob, doc json, place point, kind enum('2', '1'), old text character set latin1,
        at timestamp(6) null default now(6) on update now(6), twice int as (bits * 2) stored)""",
    r"""insert into `odd-``name` (name, ratio, bits, raw, doc, place, kind, old) values
        ('a', 1.2345678, 257, x'00ff27', '{"é": [1]}', point(1, 2), '1', 'é\\\'\n'),
        ('gone', null, null, '', null, null, null, null)""",
    "delete from `odd-``name` where name = 'gone'",
    "create table child (parent int, foreign key (parent) references `odd-``name` (id))",
    "create table log (what text)",
    "create trigger t after insert on child for each row insert into log values ('added')",
    "insert into child values (1), (1)",
    "create view z as select * from child",
    "create view a as select * from z",
    "create procedure p() begin select 1; select 2; end",
    "create table account (id int primary key, name varchar(9), n int)",
    "insert into account values (1, 'ann', 1), (2, 'bob', 2)",
]


@pytest.fixture
def database(mysql_server):
    with mysql_server.scratch() as database:
        script(*EVERYTHING)(database.url)
        yield database


@pytest.fixture
def snapshot(mysql_server, database):
    with closing(mysql_server.snapshot(database)) as snapshot:
        snapshot.take()
        yield snapshot


def whole(database):
    with Admin(database) as admin:
        return list(dump(admin.ask))


@pytest.mark.parametrize(
    ("sql", "changed"),
    [
        ("update `odd-``name` set ratio = 1.2345679e0 + 1e-7", {"odd-`name"}),
        ("update account set name = 'Ann' where id = 1", {"account"}),
        ("update account set name = 'ann ' where id = 1", {"account"}),
        ("update account set n = 3 - n", {"account"}),
        ("insert into child values (1)", {"child", "log"}),
        ("delete from child limit 1", {"child"}),
        ("insert ignore into `odd-``name` (name) values ('a')", set()),
        ("truncate log", {"log"}),
        ("alter table account add m int", {"(schema)", "account"}),
        ("drop table child", {"(schema)", "child"}),
        ("drop trigger t", {"(schema)"}),
        ("drop view z", {"(schema)"}),
        ("drop procedure p", {"(schema)"}),
        ("create table new select 1 as n", {"new"}),
    ],
)
def test_a_change_is_seen_and_undone(database, snapshot, sql, changed):
    before = whole(database)
    assert snapshot.restore(0)
    script(sql)(database.url)
    assert snapshot.changes().keys() == changed
    assert snapshot.restore(0)
    assert whole(database) == before


def test_only_the_changed_rows_of_a_large_table_are_read(database, snapshot):
    script("insert into account values " + ",".join(f"({n}, 'x', 0)" for n in range(3, 1500)))(
        database.url
    )
    snapshot.take()
    before = whole(database)
    for sql, added, removed in (
        ("update account set n = 9 where id = 7", [7], [7]),
        ("update account set id = 2000 where id = 7", [2000], [7]),
    ):
        snapshot.restore(0)
        script(sql)(database.url)
        change = snapshot.changes()["account"]
        assert [[row["id"] for row in side] for side in change] == [added, removed]
    snapshot.restore(0)
    assert whole(database) == before


def test_auto_increment_is_moved_and_put_back(database, snapshot):
    def draw():
        return script("insert into `odd-``name` () values ()", "select last_insert_id()")(
            database.url
        )

    snapshot.restore(1)
    [(moved,)], [move] = draw(), snapshot.moves
    assert moved in move.ids and not snapshot.keys()
    snapshot.restore(0)
    assert draw() == [(3,)]
    assert snapshot.keys()["child", "parent"] == ("odd-`name", False)


def test_who_drew_which_id_is_no_race_but_a_second_row_is(db):
    setup = script("create table purchase (id serial, who text)")

    def buy(who, once=False):
        def function(url):
            with session(url) as run:
                if not (once and run("select 1 from purchase")):
                    run("insert into purchase (who) values (%s)", who)
                    run("insert into purchase (who) values (last_insert_id())")

        return function

    assert race(setup, buy("a"), buy("b"), db=db).exhaustive
    with pytest.raises(RaceFound, match="purchase"):
        race(setup, buy("a", once=True), buy("b", once=True), db=db)


def test_a_row_that_came_and_went_leaves_nothing_to_lock(db):
    """Its entry would stay in the index for as long as an older snapshot is open, and the two would
    then queue for that entry and never deadlock on the gap."""

    def visit(url):
        with session(url) as run:
            run("begin")
            run("select id from seat where id = 1 for update")
            run("insert into seat values (1)")
            run("delete from seat where id = 1")
            run("commit")

    with session(db) as older:
        older("start transaction with consistent snapshot")
        with pytest.raises(RaceFound, match="gap lock"):
            race(script("create table seat (id int primary key)"), visit, visit, db=db)


def test_a_sequence_of_mariadbs_is_put_back(db):
    if "MariaDB" not in script("select version()")(db)[0][0]:
        pytest.skip("MySQL has no sequences.")
    draw = script("select next value for numbers")

    def check(results):
        return sorted(results) == [[(1,)], [(2,)]]

    assert race(script("create sequence numbers"), draw, draw, check=check, db=db).schedules > 1


def test_a_change_to_the_server_is_no_pass(db):
    change = script("set global max_connect_errors = @@global.max_connect_errors")
    with pytest.raises(Inconclusive, match="cannot restore or compare what `set global`"):
        race(None, change, change, db=db)


def test_a_template_is_copied_whole_and_only_read(mysql_server, database):
    before, name = whole(database), database.url.rpartition("/")[2]
    script(f"create trigger u before delete on child for each row delete from {name}.log")(
        database.url
    )
    with mysql_server.scratch(name) as copy:
        assert whole(copy) == whole(database)
        script("delete from child")(copy.url)
        assert script("select * from log")(copy.url) == []
    script("drop trigger u")(database.url)
    assert whole(database) == before


def test_a_copy_in_a_file_loads_whole_or_not_at_all(mysql_server, database, tmp_path):
    file = tmp_path / "copy"
    (original := mysql_server.copy({"DATABASE_URL": database.url})).save(file)
    assert ("account", "('1','ann','1')") in original.lines(file)
    with mysql_server.scratch() as other:
        copy = mysql_server.copy({"DATABASE_URL": other.url})
        (tmp_path / "cut").write_text(file.read_text()[:-9])
        with pytest.raises(CopyError):
            copy.load(tmp_path / "cut")
        assert script("show tables")(other.url) == []
        copy.load(file)
        assert whole(other) == whole(database)
        values = script("select ratio + 0e0, bits + 0, raw, kind, old from `odd-``name`")
        assert values(other.url) == values(database.url)
