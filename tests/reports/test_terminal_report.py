"""The terminal's output. After a deliberate change, run with UPDATE_SNAPSHOTS=1."""

import io
import os
from pathlib import Path

import pytest
import sample_results as samples

from deadheat.models.result import Finding, Step, conclude_race
from deadheat.reports.lanes import lanes, rows
from deadheat.reports.sqltext import abridged, with_values
from deadheat.reports.tables import aligned
from deadheat.reports.terminal import render


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.mark.parametrize(
    ("name", "result", "columns"),
    [
        ("pass", samples.checked(), 120),
        ("fail", samples.failing(), 120),
        ("fail-narrow", samples.failing(), 80),
        ("inconclusive", samples.cut_short(), 120),
        ("regressions", samples.catalogue("caught", "missed"), 120),
    ],
)
def test_snapshot(monkeypatch, name, result, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = render(result, io.StringIO(), Path(".deadheat"))
    snapshot = Path(__file__).with_name("snapshots") / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text, encoding="utf-8")
    assert text == snapshot.read_text(encoding="utf-8")


def test_what_several_runs_say_alike_is_said_once_before_the_verdict():
    result = samples.checked()
    runs = ["claims, sqlite", "queue, sqlite", "claims, postgres", "queue, postgres", "Own, sqlite"]
    result.notes = [*(f"explore ({run}): Left out." for run in runs), "Another."]
    result.notes += ["contend (claims, sqlite): Left out."]
    assert render(result, io.StringIO()).splitlines()[-5:] == [
        "Note: explore (claims and queue, sqlite and postgres; Own, sqlite): Left out.",
        "Note: Another.",
        "Note: contend (claims, sqlite): Left out.",
        "",
        "PASS  store.py:Leases, seed 7",
    ]


def test_many_invariants_that_held_are_only_named():
    result = samples.checked()
    result.invariants |= {f"rule-{n}": "held" for n in range(30)}
    text = render(result, io.StringIO())
    assert [name for name in result.invariants if name not in text] == []
    assert "needs advance" in text and text.count("\n") < 20


def test_colour_is_for_a_terminal_that_wants_it(monkeypatch):
    assert "\x1b[1;31mFAIL\x1b[0m" in render(samples.failing(), Terminal())
    monkeypatch.setenv("NO_COLOR", "1")
    assert render(samples.failing(), Terminal()) == render(samples.failing(), io.StringIO())


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252", "shift_jis"])
def test_awkward_text_stays_text_in_any_encoding(encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    text = render(samples.awkward(), stream)
    stream.write(text)
    assert samples.AWKWARD_SHOWN in text
    assert not {*"\x1b\x00\u202e"} & {*text}


def test_without_unicode_the_arrows_are_still_arrows():
    text = render(samples.failing(), io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert "-> 0 rows" in text and "=> claimed" in text and "\\u" not in text


def test_every_step_that_missed_a_limit_is_shown():
    text = render(samples.too_slow(), io.StringIO())
    assert "p99 was 8 ms" in text and "p99 was 32 ms" in text


def test_a_load_test_shows_throughput_latency_and_warnings():
    text = render(samples.too_slow(), io.StringIO())
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "claimers per second won per second overlap evenness lock waits errors" in lines
    assert "claimers calls p50 ms p95 ms p99 ms max ms" in lines
    assert any(line.startswith("4 4,001 0 ") for line in lines)
    assert "On postgres, at 1: Nothing overlapped." in lines


def test_a_load_test_shows_the_workloads_own_figures():
    result = samples.loaded()
    result.load[2].figures = {"wait_p50_ms": 2.5, "redeliveries": 1200}
    lines = [" ".join(line.split()) for line in render(result, io.StringIO()).splitlines()]
    assert {"claimers wait p50 ms redeliveries", "4 2.50 1,200"} <= set(lines)


def test_cells_are_never_markup_and_wide_characters_keep_the_columns():
    rows = [["[bold]:x:", "1"], ["日本", "22"]]
    assert aligned(rows, right=[1]) == ["[bold]:x:   1", "日本       22"]


def test_a_long_finding_shows_its_two_ends():
    result = samples.huge()
    result.notes, result.load = [], []
    text = render(result, io.StringIO())
    assert "15,940 steps left out" in text and "49,960 operations left out" in text
    assert text.count("\n") < 300


def test_any_number_of_lanes_keep_their_order():
    steps = [Step(f"a{n:02}", "claim(m1)", "SELECT 1", result="1 row") for n in range(20)]
    starts = [
        line.index("SELECT") for line in lanes(Finding("race", "", "", None, steps=steps), 80)[1:]
    ]
    assert len(starts) == 20 and starts == sorted(set(starts))


@pytest.mark.parametrize(
    ("sql", "values", "shown", "left"),
    [
        ("a = $2::TEXT and b = $1", ["7", "it's"], "a = 'it''s' and b = 7", []),
        ("values (?, ?, '?')", ["x", "NULL"], "values ('x', NULL, '?')", []),
        ("body ? $1 -- $1\n and '--' = $9", ["k"], "body ? 'k' and '--' = $9", []),
        ("a = :name", ["x"], "a = :name", ["x"]),
    ],
)
def test_values_go_where_their_placeholders_were(sql, values, shown, left):
    assert with_values(sql, values) == (shown, left)


def test_abridging_keeps_the_conditions_and_the_locks():
    columns = ", ".join(f"claim.column_{n}" for n in range(30))
    sql = f"SELECT {columns} FROM claim WHERE claim.holder = 'a.b' FOR UPDATE"
    assert abridged(sql, 56, 200) == "SELECT … FROM claim WHERE holder = 'a.b' FOR UPDATE"
    assert abridged(sql, len(sql), len(sql)) == sql
    cut = abridged("DELETE FROM claim WHERE " + "a = 1 AND " * 50 + "holder = 'b'", 60, 60)
    assert len(cut) <= 60 and cut.startswith("DELETE FROM claim") and cut.endswith("holder = 'b'")


def test_an_orms_sql_keeps_what_it_writes():
    update = (
        'update "public"."conversation_message" set "body" = 1, "updated_at" = 2 where '
        '"public"."conversation_message"."id" = 7 returning "id", "body", "updated_at", "role"'
    )
    assert abridged(update, 40, 200) == (
        "update conversation_message set body = 1, updated_at = 2 where id = 7 returning …"
    )
    insert = "insert into app.entry (chat, position, id, role) values ('chat', 3, 'm1', 'user')"
    assert abridged(insert, 40, 200) == "insert into entry (…) values ('chat', 3, 'm1', 'user')"


def test_empty_transactions_are_left_out_of_the_lanes():
    sent = ["BEGIN", "ROLLBACK", "BEGIN", "select 1", "COMMIT"]
    assert [row.number for row in rows([Step("a", "f()", sql) for sql in sent])] == [3, 4, 5]


def test_what_several_pairs_note_alike_is_noted_once():
    notes = [f"Masked as generated: t.at, t.c{n}." for n in range(9)]
    notes += [f"ann with {other}: The search ended." for other in ("ann", "bob")]
    text = render(conclude_race("race", "race.toml", notes=notes), io.StringIO())
    assert [line for line in text.splitlines() if line.startswith("Note")] == [
        "Note: Masked as generated: t.at, t.c0, t.c1, t.c2 and 6 more.",
        "Note: ann with ann; ann with bob: The search ended.",
    ]
