"""What is MySQL's own in the reference store. `deadheat check` covers its contracts there."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from leftovers import wait_until
from pymysql.constants import CLIENT
from racing import connect_to_mysql, script, session

from deadheat.models.errors import UsageError
from deadheat.reference import Entry, Receipt, Store


def restore(url):
    with closing(connect_to_mysql(url, client_flag=CLIENT.MULTI_STATEMENTS)) as db:
        cursor = db.cursor()
        cursor.execute((Path(__file__).parent / "dumps/version-2.mysql.sql").read_text())
        while cursor.nextset():
            pass


def test_its_dump_still_opens(mysql_url):
    restore(mysql_url)
    with Store(mysql_url, test_clock=True) as store:
        assert (store.database, store.claim(1, "b").holder) == ("mysql", "a")
        assert store.renew(1, "a") and not store.put_once("q", "waiting")
        assert [each.job for each in store.take_many("q", "b", 5)] == ["waiting"]
        store.advance(300)
        won = store.claim(1, "b")
        assert (won.previous_holder, won.token) == ("a", 2)
        assert store.inbox("asker") == [Receipt("claimed", 1, by) for by in "ab"]
        assert store.post("room", "asker", "?") == 3
        assert store.read("c") == [Entry({"id": "1", "role": "user", "text": "\0é"}, 1, "user")]


def test_a_newer_schema_and_another_clock_are_refused(mysql_url):
    restore(mysql_url)
    with pytest.raises(UsageError, match="made with a test clock"):
        Store(mysql_url)
    script("update dh_store set version = 3")(mysql_url)
    with pytest.raises(UsageError, match=r"version 3.*Upgrade deadheat"):
        Store(mysql_url, test_clock=True)


def test_a_start_that_died_halfway_is_finished(mysql_url):
    Store(mysql_url).close()
    script("delete from dh_store", "drop table dh_claim", "drop index dh_job_order on dh_job")(
        mysql_url
    )
    with Store(mysql_url) as store:
        store.put("q", "j")
        assert store.take("q", "w").job == "j"
        store.join("room", "a")
        won = store.claim(store.post("room", "asker", "?"), "a")
        assert abs(won.claimed_at / 1000 - time.time()) < 60


@pytest.mark.parametrize("collation", ["utf8mb4_general_ci", "utf8mb4_bin", "latin1_swedish_ci"])
def test_ids_are_compared_exactly_whatever_the_collation(mysql_url, collation):
    script(f"alter database collate {collation}")(mysql_url)
    names = ["e", "E", "é", "e ", "😀", "😁", "😀" * 255]
    with Store(mysql_url.replace("mysql:", "mariadb:")) as store:
        assert all(store.put_once(names[-1], name) for name in names)
        assert [each.job for each in store.take_many(names[-1], "w", 9)] == names


def test_puts_that_deadlock_behind_an_ack_are_tried_again(mysql_url):
    def waiting():
        status = script("show engine innodb status")(mysql_url)[0][2]
        return status.partition("LIST OF TRANSACTIONS")[2].count("LOCK WAIT")

    with Store(mysql_url) as store, session(mysql_url) as run, ThreadPoolExecutor() as threads:
        store.put("q", "j")
        run("begin")
        run("delete from dh_job where queue = 'q' and job = 'j'")
        puts = [threads.submit(store.put_once, "q", "j") for _ in range(2)]
        wait_until(lambda: waiting() == 2)
        run("commit")
        assert sorted(each.result() for each in puts) == [False, True]
