"""A large table is skipped between schedules only if no write can have reached it."""

import pytest
from racing import COUNTER, script, session

from deadheat.stress import RaceFound, race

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

    with pytest.raises(RaceFound, match="item has a row only there") as caught:
        race(script(*TABLES), look_twice, script("update counter set n = 1"), db=db)
    assert caught.value.repeated == (10, 10) and "AssertionError" not in str(caught.value)
