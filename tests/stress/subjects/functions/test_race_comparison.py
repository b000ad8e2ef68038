"""With no check, what is not compared exactly is either harmless or asks for a check."""

import datetime
import json
import random
import time
import uuid
from decimal import Decimal

import pytest
import sqlalchemy
from racing import COUNTER, counter, increment, script, session
from sqlalchemy import orm

from deadheat.stress import Inconclusive, RaceFound, race

draw = random.Random(1)


def changing(column, how, then=()):
    def change(url):
        with session(url) as run:
            run(f"update t set {column} = %s", how(run(f"select {column} from t")[0][0]))
            for sql in then:
                run(sql)

    return [change] * 2


@pytest.mark.parametrize(
    ("value", "how"),
    [
        ("100000000000000000.5::numeric", lambda old: old + Decimal("0.01")),
        ("0.5::numeric", lambda old: old + Decimal("1e-25")),
        ("interval '9999999 days'", lambda old: old + datetime.timedelta(microseconds=1)),
        ("""'[0.10000000000000001]'::text""", lambda old: old.replace("1]", "11]")),
    ],
)
def test_exact_values_are_compared_exactly(server_url, value, how):
    with pytest.raises(RaceFound):
        race(script(f"create table t as select {value} as v"), changing("v", how), db=server_url)


def test_floats_may_differ_in_their_last_digits_and_the_pass_says_so(db):
    setup = script("create table t as select cast(0.1 as double precision) as v")
    first, second = (
        script(*(f"update t set v = v + {n}" for n in ns)) for ns in ((0.2, 0.7), (0.3, 1.1))
    )
    assert "Floats were compared to 14 digits" in str(race(setup, first, second, db=db))
    with pytest.raises(Inconclusive, match=r"t\.v"):
        race(setup, changing("v", lambda old: old + 2e-16), db=db)


TABLE = script(
    *COUNTER,
    "create table t as select 5 as n, 1 as version, '{\"n\": 5}' as doc, '2001-01-01' as at",
    "create table ledger (total int)",
)


def some_day(_):
    return str(datetime.datetime.now() + datetime.timedelta(days=draw.uniform(1, 300)))


@pytest.mark.parametrize(
    ("column", "how", "then"),
    [
        ("n", lambda old: old + draw.randrange(10**8), ()),
        ("n", lambda old: old + draw.randrange(99), ["update t set version = version + 1"]),
        ("doc", lambda old: json.dumps({"n": json.loads(old)["n"] + draw.random()}), ()),
        ("doc", lambda old: uuid.uuid5(uuid.uuid4(), old).hex, ["update counter set n = n + 1"]),
        ("at", some_day, ["update counter set n = n + 1"]),
        ("at", lambda old: str(datetime.datetime.now()), ()),
    ],
)
def test_a_change_that_lies_in_masked_values_asks_for_a_check(column, how, then):
    with pytest.raises(Inconclusive, match=rf"t\.{column} differs.*Pass a check"):
        race(TABLE, changing(column, how, then), db="sqlite")


def test_so_does_a_running_total_in_new_rows():
    def book(url):
        with session(url) as run:
            ((total,),) = run("select coalesce(max(total), 0) from ledger")
            run("insert into ledger values (%s)", total + draw.randrange(1, 9999))

    with pytest.raises(Inconclusive, match=r"ledger\.total"):
        race(TABLE, book, book, db="sqlite")


@pytest.mark.parametrize(
    "now", [time.time, lambda: datetime.datetime.now(datetime.UTC).isoformat()]
)
def test_the_time_of_day_beside_a_real_change_is_masked_and_printed(now, capsys):
    touch = changing("at", lambda _: now(), ["update counter set n = n + 1"])
    assert "Masked as generated: t.at" in str(race(TABLE, touch, db="sqlite"))
    assert "Masked as generated: t.at" in capsys.readouterr().err


def take_a_number(url):
    with session(url) as run:
        ((n,),) = run("select n from counter")
        run("update counter set n = n + 1")
    return n


class Slotted:
    __slots__ = ("__n", "ok")

    def __init__(self, n):
        self.ok, self.__n = True, n


class Refusal(Exception):
    def __init__(self, n):
        super().__init__("refused")
        self.n = n


class Annotated(dict):
    def __init__(self, n):
        self.n = n


def nested(n):
    for _ in range(8):
        n = Slotted(n)
    return n


@pytest.mark.parametrize(
    "wrap", [Slotted, Refusal, Annotated, nested, lambda n: ValueError(f"no\n{n}"), complex]
)
def test_a_result_is_compared_with_all_that_it_holds(wrap):
    with pytest.raises(RaceFound):
        race(counter, [lambda url: wrap(take_a_number(url))] * 2, db="sqlite")
    assert race(counter, [lambda url: wrap(len(increment(url)))] * 2, db="sqlite").exhaustive


@pytest.mark.parametrize("wrap", [lambda n: (n for _ in "x"), lambda n: Slotted(lambda: n)])
def test_a_result_that_cannot_be_read_asks_for_a_check(wrap):
    with pytest.raises(Inconclusive, match=r"result of a cannot be compared whole.*pass a check"):
        race(counter, [lambda url: wrap(take_a_number(url))] * 2, db="sqlite")


def test_rows_and_mapped_objects_are_compared_by_their_values(db):
    class Base(orm.DeclarativeBase):
        pass

    class Note(Base):
        __tablename__ = "note"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    def write(url):
        url = url.replace("postgresql", "postgresql+psycopg")
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        with orm.Session(engine, expire_on_commit=False) as unit, unit.begin():
            unit.add(note := Note())
            return note, unit.execute(sqlalchemy.text("select n from counter")).all()

    assert race(script(*COUNTER, "create table note (id serial primary key)"), write, write, db=db)


def test_a_difference_in_the_schema_is_a_difference(server_url):
    def index(url):
        with session(url) as run:
            if not run("select 1 from pg_indexes where tablename = 'counter'"):
                run("create index on counter (n)")

    with pytest.raises(RaceFound, match=r"the schema has .*INDEX"):
        race(counter, index, index, db=server_url)


def test_a_lost_update_of_sqlites_user_version_is_a_difference():
    def migrate(url):
        with session(url) as run:
            run(f"pragma user_version = {run('pragma user_version')[0][0] + 1}")

    with pytest.raises(RaceFound, match="user_version = 1"):
        race(counter, migrate, migrate, db="sqlite")


def test_sqlites_schema_is_raced_as_it_was_written():
    def finish(url):
        with session(url) as run:
            for (number,) in run("select id from job where name = 'first'"):
                run("update job set done = 1 where id = %s", number)

    setup = script(
        "create table job (id integer primary key, name, done default 0)",
        "insert into job (name) values ('first')",
    )
    swap = script("begin", "delete from job", "insert into job (name) values ('next')", "commit")
    with pytest.raises(RaceFound, match=r"job.done is 1 where id = 1"):
        race(setup, finish, swap, db="sqlite")
