"""A database's rows are read as data, and loaded whole into another."""

from contextlib import closing

import pytest

from deadheat.targets.database_kinds import open_databases
from deadheat.targets.database_source import SqlError

ODD = '"a ""b"'
TABLES = {
    "sqlite": f"""
        create table {ODD} (id integer primary key autoincrement, v, twice as (id * 2));
        create table keyless (v, other references {ODD});
        create table log (v);
        create virtual table search using fts5 (v);
        create trigger logs after insert on keyless begin insert into log values (1); end;
    """,
    "postgres": f"""
        create type mood as enum ('glad', 'sad');
        create table {ODD} (id int generated always as identity primary key, v text,
            twice int generated always as (id * 2) stored, other int);
        create table keyless (v jsonb, other int references {ODD}, m mood[], b bytea,
            f float8, t timestamptz, "100%" char(3));
        create table log (v int);
        create materialized view search as select v from {ODD};
        create function logs() returns trigger language plpgsql
            as 'begin insert into log values (1); return new; end';
        create trigger logs after insert on keyless for each row execute function logs();
    """,
    "mysql": f"""
        set sql_mode = 'ansi_quotes';
        create table {ODD} (id int auto_increment primary key, v text, twice int as (length(v)));
        create table keyless (v json, other int references {ODD} (id), b blob, f float, bits bit(9),
            t timestamp(6) null, m enum('glad', 'sad'), l varchar(5) character set latin1);
        create table log (v int);
        create view search as select v from {ODD};
        create trigger logs after insert on keyless for each row insert into log values (1);
    """,
}
ROWS = {
    "mysql": f"""
        insert into {ODD} (v) values ('it''s \\\\ "é"'), (''), (null), (null), (null), (null);
        delete from {ODD} where id = 6;
        set time_zone = '+02:00';
        insert into keyless values ('null', 1, x'00ff', 1.2345678, 300, '2020-01-01', 'sad', 'é');
    """,
    "sqlite": f"""
        insert into {ODD} (v) values (x'00ff'), (9e999), (0.1 + 0.2), ('it''s'), (null), (1 << 62);
        delete from {ODD} where id = 6;
        insert into keyless (rowid, v, other) values (7, '1', 1);
        insert into search values ('a word');
    """,
    "postgres": f"""
        insert into {ODD} (v) values (E'it''s \\\\ "é"'), (''), (null), (null), (null), (null);
        delete from {ODD} where id = 6;
        insert into keyless values ('null', 1, '{{glad,NULL}}', '\\x00ff', 0.1::float8 + 0.2,
            '2020-01-01 00:00+02', 'a');
        refresh materialized view search;
    """,
}


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def two(request):
    """Sessions on two databases with the same tables, of which the first has rows; and ODD."""
    server = {"postgres": "server_url", "mysql": "mysql_server_url"}.get(request.param)
    choice = request.getfixturevalue(server) if server else "sqlite"
    with (
        open_databases(choice) as source,
        source.scratch() as one,
        source.scratch() as other,
        closing(source.sql_session(one)) as first,
        closing(source.sql_session(other)) as second,
    ):
        first.run_script(TABLES[source.kind] + ROWS[source.kind])
        second.run_script(TABLES[source.kind] + "insert into log values (5)")
        yield first, second, '`a "b`' if source.kind == "mysql" else ODD


def test_every_value_and_counter_arrives_and_no_trigger_runs(two):
    first, second, odd = two
    second.load_rows(first.read_rows())
    for session in (first, second):
        session.run_script(f"insert into {odd} (v) values ('next')")
    for table in (odd, "keyless", "log", "search"):
        query = f"select * from {table}"
        assert second.read(query) == first.read(query) != []
    assert second.read_rows()[:2] == first.read_rows()[:2]
    assert second.read(f"select max(id) from {odd}") == [(7,)]


def test_rows_fit_a_schema_that_a_fix_has_changed(two):
    first, second, _ = two
    second.run_script(
        "alter table keyless drop column v; alter table log add version int default 3"
    )
    second.load_rows(first.read_rows())
    assert second.read("select v, version from log") == [(1, 3)]


def test_rows_that_break_a_new_rule_are_refused_and_change_nothing(two):
    first, second, _ = two
    second.run_script("alter table log add version int check (v <> 1)")
    with pytest.raises(SqlError, match=r"(?i)check|constraint"):
        second.load_rows(first.read_rows())
    assert second.read("select v from log") == [(5,)]
