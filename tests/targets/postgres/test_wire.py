"""PostgreSQL's messages, however they are split or damaged."""

import struct

import pytest
from damage import cuts, pieces, seeded
from hypothesis import given
from hypothesis import strategies as st

from deadheat.targets.postgres import wire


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
