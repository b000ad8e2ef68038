import sqlite3

import pytest

from deadheat.targets.sqlite.pages import rowids_on_changed_pages


def suspects(write, page_size=4096, most=10_000):
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.execute(f"pragma page_size = {page_size}")
    db.execute("pragma secure_delete = off")
    db.execute("create table t (id integer primary key, body text)")
    rows = [(n, "x" * 200) for n in (-(2**63), -1, *range(1, 3000), 2**63 - 1)]
    db.executemany("insert into t values (?, ?)", [*rows, (5000, "y" * 200_000)])
    old = db.serialize()
    db.execute(write)
    return rowids_on_changed_pages(old, db.serialize(), most)


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
@pytest.mark.parametrize("rowid", [-(2**63), -1, 1, 128, 2000, 2**63 - 1])
def test_a_written_row_is_among_few(rowid, page_size):
    found = suspects(f"update t set body = 'other' where id = {rowid}", page_size)
    assert rowid in found and len(found) < 1000


def test_rows_on_pages_that_were_freed_untouched_are_among_them():
    assert suspects("delete from t where id between 500 and 1500") >= set(range(500, 1501))


def test_a_change_in_the_end_of_a_long_row_cannot_be_told():
    assert suspects("update t set body = substr(body, 2) || 'z' where id = 5000") is None


def test_too_many_rows_are_not_listed():
    assert suspects("update t set body = 'other' where id < 3000", most=100) is None
