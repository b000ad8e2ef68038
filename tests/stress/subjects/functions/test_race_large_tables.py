"""Of a large table, only the rows that were written to are compared and restored."""

import random
from collections import Counter
from contextlib import closing

import pytest
from racing import COUNTER, script, session

from deadheat.stress import RaceFound, race
from deadheat.targets.database_kinds import open_databases

ROWS = "with recursive n (i) as (select 1 union all select i + 1 from n where i < 1200)"
TABLES = (
    *COUNTER,
    "create table owner (id int primary key)",
    "insert into owner values (1), (2)",
    "create table item (id int, owner int references owner on delete cascade)",
    f"{ROWS} insert into item select i, case i when 1 then 1 else 2 end from n",
)


@pytest.mark.parametrize(
    "write", ["delete from item where id = 1", 'delete from "owner" where id = 1']
)
def test_a_write_that_only_a_race_brings_is_seen_and_undone(db, write):
    def look_twice(url):
        with session(url) as run:
            assert run("select count(*) from item") == [(1200,)]
            if run("select n from counter") != run("select n from counter"):
                run(write)

    with pytest.raises(RaceFound, match="too few in item") as caught:
        race(script(*TABLES), look_twice, script("update counter set n = 1"), db=db)
    assert caught.value.repeated == (10, 10) and "AssertionError" not in str(caught.value)


PRODUCTS = (
    "create table product (id int primary key, name text unique, stock int)",
    f"{ROWS} insert into product select i, 'number ' || i, 5 from n",
    "create table log (n int)",
    f"{ROWS} insert into log select i % 600 from n",
)


def sell(url):
    with session(url) as run:
        ((stock,),) = run("select stock from product where id = 700")
        run("update product set stock = %s where id = 700", stock - 1)


def test_a_lost_update_in_a_large_table_is_found(db):
    with pytest.raises(RaceFound, match=r"product.stock is 4 where id = 700") as caught:
        race(script(*PRODUCTS), sell, sell, db=db)
    assert caught.value.repeated == (10, 10)


def test_atomic_writes_to_a_large_table_pass_with_nothing_masked(db):
    atomic = script(
        "update product set stock = stock - 1 where id = 700",
        "delete from log where n = 5",
        "insert into log values (7777)",
    )
    coverage = race(script(*PRODUCTS), atomic, atomic, db=db, preemptions=1)
    assert coverage.schedules > 4 and not (coverage.generated or coverage.notes)


def test_calls_that_take_whichever_row_comes_first_get_the_first_of_the_set_up(db):
    lock, taken = "" if db == "sqlite" else "for update", []

    def take(url):
        first = f"select id from product where stock > 0 limit 1 {lock}"
        update = f"update product set stock = 0 where id = ({first}) returning id"
        ((number,),) = script(update)(url)
        taken.append(number)
        return number

    coverage = race(script(*PRODUCTS), take, take, db=db)
    assert coverage.exhaustive and not coverage.generated and sorted(taken[-2:]) == [1, 2]


def test_a_check_that_counts_on_the_order_of_the_set_up_is_no_false_alarm(db):
    def look_then_write(url):
        with session(url) as run:
            first = run("select id, name from product where stock = 5 limit 1")
            run("update product set stock = 4 where id = 1")
            return first[0][0]

    def check(url, results):
        assert 1 in results

    coverage = race(script(*PRODUCTS), look_then_write, look_then_write, db=db, check=check)
    assert coverage.exhaustive


def test_a_failure_that_does_not_repeat_on_reordered_rows_is_named_in_the_pass(server_url):
    failed = []

    def check(url, results):
        lost_an_update = script("select stock from product where id = 700")(url) == [(4,)]
        if lost_an_update and not failed:
            failed.append(True)
            raise AssertionError("only this once")

    coverage = race(script(*PRODUCTS), sell, sell, db=server_url, check=check)
    assert failed and not coverage.exhaustive
    assert "did not repeat" in " ".join(coverage.notes)


def random_write(chance):
    number, long = chance.randint(1, 1200), "x" * chance.choice([1, 3000, 9000])
    return chance.choice(
        [
            f"update product set stock = stock + 1 where id = {number}",
            f"update product set stock = stock where id = {number}",
            f"update product set name = '{long}' || id where id = {number}",
            f"update product set id = -id where id = {number} and id > 0",
            f"delete from product where id between {number} and {number + 20}",
            f"insert into product values ({chance.getrandbits(30) + 2000}, null, 1)",
            f"insert into log values ({number})",
            f"delete from log where n = {number % 600}",
            "delete from log" if number < 100 else "select 1",
        ]
    )


def contents(url):
    return {table: Counter(script(f"select * from {table}")(url)) for table in ("product", "log")}


@pytest.mark.parametrize("seed", range(6))
def test_the_changes_and_the_restore_agree_with_reading_every_row(db, seed):
    chance = random.Random(seed)
    with open_databases(db) as source, source.scratch() as database:
        script(*PRODUCTS, f"update product set name = '{'y' * 9000}' where id = 3")(database.url)
        if db == "sqlite" and seed % 2:
            script("pragma journal_mode = wal")(database.url)
        with closing(source.snapshot(database)) as snapshot:
            snapshot.take()
            snapshot.restore(0)
            before = contents(database.url)
            for _ in range(8):
                script(*(random_write(chance) for _ in range(3)))(database.url)
                snapshot.rows_only, snapshot.written = True, {"product", "log"}
                now, changes = contents(database.url), snapshot.changes()
                for table in before:
                    added, removed = (
                        Counter(tuple(row.values()) for row in rows)
                        for rows in changes.get(table, ([], []))
                    )
                    assert added == now[table] - before[table]
                    assert removed == before[table] - now[table]
                assert snapshot.restore(0)
                assert contents(database.url) == before


def test_a_deleted_row_is_seen_on_a_server_that_keeps_no_statistics(postgres_server):
    with postgres_server.scratch() as database:
        name = script("select current_database()")(database.url)[0][0]
        script(*PRODUCTS, f"alter database {name} set track_counts = off")(database.url)
        with closing(postgres_server.snapshot(database)) as snapshot:
            snapshot.take()
            snapshot.restore(0)
            script("delete from product where id = 9")(database.url)
            assert [row["id"] for row in snapshot.changes()["product"].removed] == [9]
