"""Splitting and classifying SQL by its text."""

import pytest

from deadheat.targets.stepping.statements import parse_sql, split


@pytest.mark.parametrize(
    ("sql", "count"),
    [
        ("select a; select b;", 2),
        ("select ';', \";\", e'\\';', $a$ ; $$ ; $a$ -- ;\n /* ; */; select 'it''s; one'", 2),
        ("create function f() returns int begin atomic select 1; end", 1),
        (
            "create procedure f() begin atomic select case when a then 1 end; end; do ''",
            2,
        ),
        ("create rule r as on delete to t do (notify a; notify b); select 1", 2),
        ("create table t (); /* a /* nested; */ comment; */ insert into t default values", 2),
    ],
)
def test_a_simple_query_is_cut_only_between_statements(sql, count):
    assert len(split(sql)) == count


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        ("SELECT max(n) FROM t WHERE id IN ($1, $2) AND note = 'update'", "read"),
        ("select * from t for share", "data"),
        ("select * from t for no key update", "data"),
        ("select take_v2($1)", "data"),
        ('select "Take"($1)', "data"),
        ("select nextval('s')", "data"),
        ("with gone as (delete from t returning *) select * from gone", "data"),
        ("/* trace 12 */ DEALLOCATE ALL", "session"),
        ("SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nRESET ALL;", "unlock"),
        ("select oid from pg_catalog.pg_type where typname = $1", "lookup"),
        ("with gone as (delete from t returning id) select from gone, pg_type", "data"),
        ("set role a; create table t (); insert into u values (1)", "other"),
    ],
)
def test_only_a_plain_select_counts_as_a_read(sql, kind):
    assert parse_sql(sql).kind == kind
