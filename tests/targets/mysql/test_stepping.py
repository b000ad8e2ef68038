"""What the proxy makes of MySQL's statements, transactions and locks."""

import socket
import time
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

import httpx
import pymysql
import pytest
import sqlalchemy as sa
from pymysql.constants import CLIENT
from racing import (
    COUNTER,
    connect_to_mysql,
    count,
    counter,
    increment,
    read_then_write,
    script,
    session,
)

from deadheat.models.errors import UsageError
from deadheat.stress import Inconclusive, RaceFound, race
from deadheat.targets.processes import Fork

SEATS = script(
    "create table seat (id int primary key, who text)", "insert into seat values (9, '')"
)


def found(*arguments, **options):
    with pytest.raises(RaceFound) as caught:
        race(*arguments, **options)
    return caught.value.findings[0]


def sql_of(finding, actor):
    return [step.sql for step in finding.steps if step.actor == actor and step.sql]


def as_pymysql_does(lock, url):
    with closing(connect_to_mysql(url, autocommit=False)) as db, db.cursor() as cursor:
        cursor.execute(f"select `n` from `counter` {lock}")
        cursor.execute("update `counter` set `n` = %s", [cursor.fetchone()[0] + 1])
        db.commit()


def test_a_lost_update_is_found_replayed_and_passed_once_fixed(db, tmp_path):
    racy, fixed = (partial(as_pymysql_does, lock) for lock in ("", "for update"))
    finding = found(counter, racy, racy, db=db, out=tmp_path / "out")
    assert finding.cause.startswith("Likely cause: lost update")
    assert "REPEATABLE READ allows that" in finding.cause
    assert {step.result for step in finding.steps if step.sql.startswith("select")} == {"0"}
    assert all("test_stepping.py:" in step.source for step in finding.steps if step.sql)
    [file] = (each for each in (tmp_path / "out").glob("*.json") if each.name != "report.json")
    assert found(counter, racy, racy, db=db, replay=file).schedule == finding.schedule
    assert race(counter, fixed, fixed, db=db, replay=file).exhaustive


def test_the_private_server_is_named_mysql(mysql):
    assert found(counter, read_then_write, read_then_write, db="mysql").database == "mysql"


def test_a_race_inside_one_autocommit_statement(db):
    book = script(
        "set session transaction isolation level read committed",
        "insert into seat select connection_id() + 9, 'x' from dual"
        " where not exists (select 1 from seat where who = 'x')",
    )

    def one_booking(url):
        return script("select count(*) from seat where who = 'x'")(url) == [(1,)]

    assert "COMMIT (autocommit)" in sql_of(found(SEATS, book, book, check=one_booking, db=db), "a")


def test_the_client_cannot_tell_that_its_autocommit_statement_had_a_transaction(db):
    def look(url):
        with closing(connect_to_mysql(url)) as db, db.cursor() as cursor:
            cursor.execute("insert into counter values (1), (2)")
            is_open = db.server_status & 1
            cursor.execute("select ROW_COUNT()")
            counted = cursor.description[0][0], *cursor.fetchone()
            with pytest.raises(pymysql.MySQLError):
                cursor.execute("insert into counter values (1, 2)")
            db.ping()
            return is_open, counted, db.server_status & 1

    def check(results):
        assert results == [(0, ("ROW_COUNT()", 2), 0)] * 2

    assert race(counter, look, look, check=check, db=db).exhaustive


def several(sql, url):
    results = []
    with closing(connect_to_mysql(url, client_flag=CLIENT.MULTI_STATEMENTS)) as db:
        cursor = db.cursor()
        try:
            cursor.execute(sql)
            results.append(cursor.fetchall() if cursor.description else cursor.rowcount)
            while cursor.nextset():
                results.append(cursor.fetchall() if cursor.description else cursor.rowcount)
        except pymysql.MySQLError as error:
            results.append(error.args[0])
    return results


def test_several_statements_in_one_packet_are_a_step_each(db):
    both = partial(several, "select n into @n from counter; update counter set n = @n + 1 # ; no")
    assert found(counter, both, both, check=lambda url: count(url) == 2, db=db).steps


@pytest.mark.parametrize(
    "sql",
    [
        r"""select 'a;\';' ; /* ; */ update counter set n = n where "b;" = ''; select 1 as `;`; """,
        "select n from counter; select nothing; update counter set n = 5",
        "select n from counter;; select 2",
        "begin; update counter set n = 1; select n from counter; rollback; select n from counter",
    ],
)
def test_their_answers_are_those_that_the_server_gives(db, mysql_url, sql):
    counter(mysql_url)
    wanted = [several(sql, mysql_url)] * 2
    race(counter, [partial(several, sql)] * 2, check=lambda results: results == wanted, db=db)


def test_ddl_commits_what_came_before_it(db):
    def change(url):
        with session(url) as run:
            run("begin")
            run("update counter set n = n + 1")
            run("create table if not exists note (n int)")
            run("update counter set n = n + 1")
            run("commit")

    def never_half(results):
        return results[1] != 1

    assert found(counter, change, count, check=never_half, db=db).steps
    cause = found(counter, change, faults=True, db=db).cause
    assert "split transaction" in cause and "no DDL" in cause


def test_turning_autocommit_on_commits(db):
    change = script("set autocommit = 0", "update counter set n = 1", "set autocommit = 1")
    finding = found(counter, change, count, check=lambda results: results[1] == 0, db=db)
    assert sql_of(finding, "a")[-1] == "set autocommit = 1"


@pytest.mark.parametrize(
    ("take", "free"),
    [
        (["begin", "select n from counter for update"], ["commit"]),
        (["begin", "update gate set n = n + 1"], ["commit"]),
        (["begin", "insert into gate values (7) on duplicate key update n = 7"], ["commit"]),
        (["select get_lock('gate', 60)"], ["select release_lock('gate')"]),
        (["set @name = 'gate'", "do get_lock(@name, 60)"], []),
        (["lock tables counter write"], ["unlock tables"]),
    ],
)
def test_each_kind_of_lock_is_waited_for(db, take, free):
    def add(url):
        with session(url) as run:
            for sql in take:
                run(sql)
            run("update counter set n = %s", run("select n from counter")[0][0] + 1)
            for sql in free:
                run(sql)

    setup = script(*COUNTER, "create table gate (n int primary key)", "insert into gate values (0)")
    # A wait that was not seen would last until the timeout, and be a finding.
    assert race(setup, add, add, add, check=lambda url: count(url) == 3, db=db, preemptions=1)


def test_a_wait_is_still_seen_after_the_holder_has_moved_the_row(db):
    grow = "update seat set who = concat(who, repeat('x', 99)) where id = 9"
    change = script("begin", "select who from seat where id = 9 for update", grow, grow, "commit")
    assert race(SEATS, change, change, db=db).exhaustive


def test_no_deleted_key_is_purged_while_a_schedule_is_played(db):
    def snapshots_open(url):
        increment(url)
        status = script("show engine innodb status")(url)[0][2]
        return "read view will not see" in status or "\n0 read views open" not in status

    race(counter, snapshots_open, increment, check=lambda results: results[0], db=db)


def test_a_named_lock_that_is_not_had_is_a_clean_refusal(db):
    def add(url):
        with session(url) as run:
            if run("select get_lock('busy', 0)") != [(1,)]:
                return httpx.Response(409)
            run("update counter set n = n + 1")
            return httpx.Response(200)

    assert any("409" in note for note in race(counter, add, add, db=db).notes)


def test_a_wait_that_the_explorer_made_too_long_is_not_blamed(db):
    def add(patience, url):
        with session(url) as run:
            if run(f"select get_lock('slow', {patience})") != [(1,)]:
                raise TimeoutError
            run("update counter set n = n + 1")
            time.sleep(0.06)

    if "MariaDB" not in script("select version()")(db)[0][0]:
        pytest.skip("MySQL waits only for whole seconds.")
    covered = race(counter, partial(add, 60), partial(add, 0.03), preemptions=1, db=db)
    assert any("was not blamed" in note for note in covered.notes)


def test_ddl_waits_for_a_transaction_that_has_only_read(db):
    def reader(url):
        with session(url) as run:
            return [run(sql) for sql in ("begin", *["select * from counter"] * 2, "commit")]

    alter = script("alter table counter add m int")
    assert race(counter, reader, alter, schedule="aab", db=db).exhaustive


def claim(url):
    with session(url) as run:
        run("begin")
        if not run("select who from seat where id = 1 for update"):
            run("insert into seat values (1, 'me')")
        run("commit")


def test_a_deadlock_on_a_gap_is_named(db):
    finding = found(SEATS, claim, claim, db=db)
    assert "Deadlock: a waits for b, b waits for a; the server aborted" in finding.summary
    assert finding.cause.startswith("Likely cause: gap lock")
    assert any(step.waits_for for step in finding.steps)


def test_other_deadlocks_are_not_put_down_to_a_gap(db):
    def both(*keys):
        return script(
            "begin", *(f"update seat set who = 'x' where id = {n}" for n in keys), "commit"
        )

    def setup(url):
        SEATS(url)
        script("insert into seat values (1, '')")(url)

    assert "cause: lock order" in found(setup, both(1, 9), both(9, 1), db=db).cause
    share = "select who from seat where id = 9 lock in share mode"
    upgrade = script("begin", share, "update seat set who = 'x' where id = 9", "commit")
    assert "cause: shared locks" in found(setup, upgrade, upgrade, db=db).cause


def test_a_slow_statement_is_not_taken_for_a_blocked_one(db):
    def slow(url):
        with session(url) as run:
            run("begin")
            run("update counter set n = %s", run("select n, sleep(0.02) from counter")[0][0] + 1)
            run("commit")

    steps = found(counter, slow, slow, db=db).steps
    assert [step.waits_for for step in steps if "sleep" in step.sql] == [[], []]


def test_a_procedure_that_commits_as_it_runs_is_no_pass(db):
    body = "begin select n into @n from counter; update counter set n = @n + 1; end"
    setup, call = script(*COUNTER, f"create procedure bump() {body}"), script("call bump()")
    with pytest.raises(Inconclusive, match=r"`call bump\(\)` commits as it runs"):
        race(setup, call, call, db=db)


def test_faults(db):
    def retries(url):
        try:
            increment(url)
        except pymysql.OperationalError:
            increment(url)

    assert race(counter, increment, faults=True, db=db).faults
    finding = found(counter, retries, faults=True, db=db)
    assert finding.fault.kind == "lose-reply" and "retry after a commit" in finding.cause


def test_functions_that_share_a_connection_pool(db):
    engines = []

    def setup(url):
        counter(url)
        address = url.replace("mysql:", "mysql+pymysql:") + "?ssl_disabled=true"
        engines.append(sa.create_engine(address))

    def add(lock, url):
        with engines[-1].begin() as tx:
            n = tx.exec_driver_sql(f"select n from counter {lock}").scalar()
            tx.exec_driver_sql(f"update counter set n = {n + 1}")

    assert "lost update" in found(setup, [partial(add, "")] * 2, db=db).cause
    race(setup, [partial(add, "for update")] * 2, db=db)


def test_a_large_value_and_a_local_file_pass_whole(db, tmp_path):
    (tmp_path / "rows").write_text("1\n2\n" * 20_000)
    large = "x" * (2**24 + 5)

    def setup(url):
        counter(url)
        with closing(connect_to_mysql(url, local_infile=True, max_allowed_packet=2**26)) as db:
            cursor = db.cursor()
            cursor.execute("select %s", [large])
            assert cursor.fetchone() == (large,)
            cursor.execute("set global local_infile = 1")
            cursor.execute("create temporary table loaded (n int)")
            assert (
                cursor.execute(f"load data local infile '{tmp_path}/rows' into table loaded")
                == 40_000
            )

    assert race(setup, increment, increment, db=db).exhaustive


def test_tls_and_compression_are_not_offered_and_tls_is_refused_by_name(db):
    def setup(url):
        counter(url)
        with closing(connect_to_mysql(url)) as plain:
            assert not plain.server_capabilities & (CLIENT.SSL | CLIENT.COMPRESS)
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), 10) as client:
            client.recv(1000)
            client.sendall(b" \0\0\1" + (CLIENT.SSL | CLIENT.PROTOCOL_41).to_bytes(32, "little"))
            assert b"cannot step TLS" in client.recv(1000)
        with pytest.raises(pymysql.OperationalError, match="Access denied"):
            connect_to_mysql(url, password="another")

    assert race(setup, increment, increment, db=db)


def test_sql_that_is_a_mistake_is_no_pass(db):
    wrong = script("update no_such_table set n = 1")
    with pytest.raises(UsageError, match="fails even with nobody to race"):
        race(counter, increment, wrong, db=db)


def test_a_write_to_a_second_database_is_no_pass(db, mysql_url):
    counter(mysql_url)
    name = urlsplit(mysql_url).path[1:]
    for statements in (
        [f"update {name}.counter set n = 1"],
        [f"use {name}", "delete from counter"],
    ):
        with pytest.raises(Inconclusive, match=f"the second database {name}"):
            race(counter, increment, script(*statements), db=db)


def test_a_connection_that_goes_round_the_proxy_is_no_pass(db):
    kept = []

    def round_about(url):
        kept.append(connect_to_mysql(f"{db}{urlsplit(url).path}"))
        increment(url)

    with pytest.raises(Inconclusive, match="by another address"):
        race(counter, round_about, increment, db=db)


def test_runs_on_one_server_do_not_take_each_others_named_locks(db):
    def try_lock(url):
        with session(url) as run:
            got = run("select get_lock('only one', 0)")[0][0]
            run("update counter set n = n + 1")
            return got

    failures = []

    def run():
        try:
            for _ in range(3):
                race(counter, try_lock, try_lock, check=lambda results: 1 in results, db=db)
        except BaseException as error:
            failures.append(error)

    other = Fork(lambda: run() or len(failures))
    run()
    assert (other.wait(120), failures) == (0, [])
