"""A program's replies, however they are split and whatever it logs between them."""

import pytest
from damage import cuts, pieces, seeded, values
from hypothesis import given
from hypothesis import strategies as st

from deadheat.models import jsontext
from deadheat.targets.stores.exec import Replies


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
