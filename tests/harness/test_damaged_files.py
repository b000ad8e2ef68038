"""Histories and replay files that are damaged, or saved in unusual ways."""

import json
from contextlib import suppress

import pytest
from damage import seeded, values
from hypothesis import given
from hypothesis import strategies as st
from paths import STORED

from deadheat.models.errors import UsageError
from deadheat.models.history_file import read_history
from deadheat.reports.replay_file import read_store_replay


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
        assert read_store_replay(file).format == 1


def test_a_replay_file_reads_the_same_however_it_was_saved(tmp_path):
    clean = STORED / "replay-1-explore.json"
    saved = tmp_path / "saved.json"
    saved.write_bytes(clean.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert read_store_replay(saved) == read_store_replay(clean)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [('"format": 1', '"format": 2', "Upgrade"), ('"op": "leave"', '"op": "close"', "not in the")],
)
def test_a_replay_file_is_only_data(tmp_path, old, new, words):
    file = tmp_path / "edited.json"
    file.write_text((STORED / "replay-1-explore.json").read_text().replace(old, new))
    with pytest.raises(UsageError, match=words):
        read_store_replay(file)
