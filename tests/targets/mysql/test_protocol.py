"""Reading MySQL's SQL and its packets."""

import struct

import pytest

from deadheat.targets.mysql import dialect, wire
from deadheat.targets.mysql.answer import Answer


@pytest.mark.parametrize(
    ("kind", "statements"),
    [
        (
            "session",
            [
                "SET NAMES utf8mb4",
                "/*!40101 SET @old = @@sql_mode */",
                "SET sql_mode = CONCAT(@@sql_mode, ',ANSI')",
                "SELECT VERSION(), @@sql_mode # from t",
                "select last_insert_id()",
                "SHOW WARNINGS",
                "set time_zone = @@global.time_zone, sql_mode = concat('', @@global.sql_mode)",
            ],
        ),
        ("read", ["select 'for update' from t", "SHOW TABLES", "describe t", "select now()"]),
        (
            "data",
            [
                "set @n = (select n from t)",
                "set @n = mine()",
                "set global x = 1",
                "set a = 1, @@GLOBAL.x := 1",
                "select 1 from t lock in share mode",
                "select get_lock('a', 1)",
                "with c as (select 1) delete from t",
                "set statement max_statement_time = 1 for update t set n = 1",
                "select 1 /*!50000 from t for update */",
            ],
        ),
        ("begin", ["BEGIN", "start transaction read only"]),
        ("end", ["COMMIT", "rollback to savepoint s"]),
        ("other", ["begin not atomic select 1; end", "lock tables t read", "xa start 'x'"]),
    ],
)
def test_kinds(kind, statements):
    assert [sql for sql in statements if dialect.read(sql).parsed.kind != kind] == []


def test_a_shape_has_no_values():
    one, other = (f"select `a b` from t where n = {it}" for it in (r"'it\'s'", '"x" -- y'))
    assert dialect.read(one).parsed.shape == dialect.read(other).parsed.shape


def test_where_statements_end():
    body = "create trigger t before insert on a for each row begin set @a = 1; end; select 2"
    assert dialect.split(f"select ';'; {body}") == ["select ';'", f" {body}"]
    assert len(dialect.split(r"select '\'; select 1 # '")) == 1
    assert len(dialect.split(r"select '\'; select 1 # '", backslashes=False)) == 2


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("'a, (b', 5", "'a, (b'"),
        ("LEFT(CONCAT('a', DATABASE()), 64), 5", "LEFT(CONCAT('a', DATABASE()), 64)"),
        ("?, ?", "?"),
        ("@name, 5", None),
        ("concat('a', ?), 5", None),
        ("mine('a'), 5", None),
    ],
)
def test_a_locks_name_is_taken_only_if_it_is_the_same_in_any_session(arguments, name):
    assert dialect.lock_name_in(f"select get_lock({arguments})") == name


def test_the_values_of_a_prepared_statement():
    types = bytes([8, 128, 6, 0, 253, 0, 12, 0, 252, 0, 5, 0])
    values = struct.pack("<Q", 2**63) + b"\2\xc3\xa9\7\xeb\7\1\2\3\4\5" + struct.pack("<d", 0.5)
    head = b"\x17" + bytes(9) + b"\2"
    wanted = (str(2**63), "NULL", "é", "2027-01-02 03:04:05", "…", "0.5"), types
    assert wire.parameters(head + b"\1" + types + values, 6, b"", {4}) == wanted
    assert wire.parameters(head + b"\0" + values, 6, types, {4}) == wanted
    assert wire.parameters(head, 6, b"", ()) == ((), b"")


@pytest.mark.parametrize(
    ("capabilities", "packets", "rows"),
    [
        (0, [b"\1", b"column", b"\xfe\0\0\2\0", b"\0\0\1", b"\xfe\0\0\2\0"], 1),
        (wire.NO_EOF, [b"\1", b"column", b"\0\0\1", b"\xfe\0\0\2\0\0\0"], 1),
        (0, [b"\1", b"column", b"\xfe\0\0\x42\0"], -1),
        (wire.NO_EOF, [b"\1", b"column", b"\xfe\0\0\x42\0\0\0"], -1),
        (0, [b"\0\1\0\x0a\0\0\0", b"\xff\1\0#HY000no"], -1),
    ],
)
def test_an_answer_ends_with_its_last_packet(capabilities, packets, rows):
    answer = Answer(wire.EXECUTE, capabilities)
    assert [*map(answer.add, packets)] == [False] * (len(packets) - 1) + [True]
    assert answer.fetched == rows
