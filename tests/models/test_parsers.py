"""Our own parsers, on any split of the bytes, on truncation, and on damage."""

import json
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import STORED

from deadheat.harness.replay_file import read_replay
from deadheat.models import jsontext
from deadheat.models.errors import UsageError
from deadheat.models.history_file import read_history
from deadheat.targets.postgres import wire
from deadheat.targets.stepping.statements import parse_sql, split
from deadheat.targets.stores.exec import Replies

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
cuts = st.lists(st.integers(0, 10**6), max_size=12)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "é", "\x00", "\ud800", "a\nb"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


def pieces(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[a:b] for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


def startup(code, rest=b""):
    return struct.pack("!II", 8 + len(rest), code) + rest


bodies = st.binary(max_size=20) | st.integers(0, 200_000).map(bytes)
frames = st.lists(
    st.builds(wire.frame, st.sampled_from([b"Q", b"d", b"N", b"S"]), bodies), max_size=6
)
openings = st.sampled_from(
    [
        [startup(196608, b"user\0a\0\0")],
        [startup(wire.GSS_REQUEST), startup(wire.SSL_REQUEST), startup(196608, b"\0")],
        [startup(wire.CANCEL_REQUEST, bytes(8))],
    ]
)


@seeded
@given(openings, frames, cuts, st.integers(0, 30))
def test_frames_survive_any_split_and_truncation(opening, rest, places, missing):
    messages = [*opening, *rest]
    data = b"".join(messages)
    data = data[: max(len(data) - missing, 0)]
    parser = wire.Frames(startup=True)
    got = [frame for piece in pieces(data, places) for frame in parser.feed(piece)]
    whole = [m for n, m in enumerate(messages, 1) if sum(map(len, messages[:n])) <= len(data)]
    assert got == whole


@pytest.mark.parametrize(
    ("first", "data"), [(False, b"Q\x7f\xff\xff\xff"), (False, b"Q\0\0\0\3"), (True, b"GET / HTTP")]
)
def test_an_impossible_length_is_refused_at_once(first, data):
    with pytest.raises(wire.WireError):
        wire.Frames(startup=first).feed(data)


@seeded
@given(st.binary(max_size=60))
def test_showing_parameters_never_fails(data):
    assert all(isinstance(text, str) for text in wire.parameters(wire.frame(b"B", b"\0\0" + data)))


@seeded
@given(st.lists(values, max_size=4), st.sampled_from([b"\n", b"\r\n", b"\n\nlog {\n[1]\n"]), cuts)
def test_replies_survive_any_split_and_any_log(results, between, places):
    replies = [{"ok": each} for each in results]
    data = b"\xef\xbb\xbf" + b"".join(jsontext.dumps(reply) + between for reply in replies)
    parser = Replies()
    got = [item for piece in pieces(data + b'{"ok": tr', places) for item in parser.feed(piece)]
    assert [item for item in got if isinstance(item, dict)] == replies


def test_a_reply_that_is_too_deep_or_too_long_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="deep"):
        Replies().feed(b'{"ok": ' + b"[" * 150 + b"]" * 150 + b"}\n")
    monkeypatch.setattr(jsontext, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="longer"):
        Replies().feed(b'{"ok": "' + b"x" * 2000)
    parser = Replies()
    assert parser.feed(b"x" * 2000) == []
    assert parser.feed(b'{"ok": 1}\n{"ok": 2}\n')[1:] == [{"ok": 2}]


def damaged(document, path, value):
    if not path or not document or not isinstance(document, dict | list):
        return value
    keys = list(document) if isinstance(document, dict) else range(len(document))
    key = keys[path[0] % len(keys)]
    document[key] = damaged(document[key], path[1:], value)
    return document


damage = (st.lists(st.integers(0, 30), min_size=1, max_size=6), values, st.integers(0, 3))


@seeded
@given(*damage)
def test_a_damaged_history_is_judged_or_refused(tmp_path_factory, path, value, missing):
    lines = [json.loads(line) for line in (STORED / "history-1.jsonl").read_text().splitlines()]
    text = "\n".join(map(json.dumps, damaged(lines, path, value)))
    file = tmp_path_factory.getbasetemp() / "damaged.jsonl"
    file.write_text(text[: len(text) - missing * 7])
    with suppress(UsageError):
        history = read_history(file)
        assert history.contract.judge(history.profile, history.operations).operations <= 4


@seeded
@given(*damage)
def test_a_damaged_replay_file_is_read_or_refused(tmp_path_factory, path, value, missing):
    text = json.dumps(
        damaged(json.loads((STORED / "replay-1-explore.json").read_text()), path, value)
    )
    file = tmp_path_factory.getbasetemp() / "damaged.json"
    file.write_text(text[: len(text) - missing // 3])
    with suppress(UsageError):
        assert read_replay(file).format == 1


def test_a_replay_file_reads_the_same_however_it_was_saved(tmp_path):
    clean = STORED / "replay-1-explore.json"
    saved = tmp_path / "saved.json"
    saved.write_bytes(clean.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert read_replay(saved) == read_replay(clean)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [('"format": 1', '"format": 2', "Upgrade"), ('"op": "leave"', '"op": "close"', "not in the")],
)
def test_a_replay_file_is_only_data(tmp_path, old, new, words):
    file = tmp_path / "edited.json"
    file.write_text((STORED / "replay-1-explore.json").read_text().replace(old, new))
    with pytest.raises(UsageError, match=words):
        read_replay(file)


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
