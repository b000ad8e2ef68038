import pytest
import sqlalchemy as sa

from deadheat.reference import Entry

SECRET = "CONFIDENTIAL"


def said(name, role="user", text="hello"):
    return {"id": name, "role": role, "text": text}


def test_snapshots_turns_and_finalisations(store):
    store.create_chat("c")
    assert store.read("c") == []
    odd = said("1", text=["\0", "\ud800", 1e300, 10**30, {"z": 1, "a": None}])
    store.persist("c", [odd, said("2", "assistant")])
    store.create_chat("c")
    assert store.append_once("c", said("3", "event"))
    assert not store.append_once("c", said("3"))
    turn = [said("1", text="no"), said("2", "assistant", "done"), said("3", text="no"), said("4")]
    store.persist_turn("c", turn, ["2", "3", "absent"])
    assert store.finalize("c", "4", "user", said("4", text="done"))
    assert not store.finalize("c", "3", "user", said("3"))
    assert store.read("c") == [
        Entry(odd, 1, "user"),
        Entry(said("2", "assistant", "done"), 2, "assistant"),
        Entry(said("3", "event"), 3, "event"),
        Entry(said("4", text="done"), 4, "user"),
    ]
    assert (store.count_user_messages("c"), store.next_position("c")) == (2, 5)


def test_a_snapshot_too_large_for_one_statement(store):
    store.create_chat("c")
    snapshot = [said(str(n)) for n in range(10_002)]
    store.persist("c", snapshot[-2:])
    store.persist("c", snapshot[::-1][:1200] + snapshot[:1])
    store.persist("c", snapshot)
    assert store.next_position("c") == 10_003


def test_rejections_write_nothing_and_show_no_content(store):
    store.create_chat("c")
    store.persist("c", [said("old")])
    loop = said("x", text=SECRET)
    loop["self"] = loop
    malformed = [
        SECRET,
        [SECRET],
        {"role": "user", "text": SECRET},
        {"id": "x", "text": SECRET},
        said("", text=SECRET),
        said(SECRET * 30),
        said("x", [SECRET]),
        said("x", text=SECRET.encode()),
        said("x", text=[SECRET, float("nan")]),
        said("new", text=SECRET),
        loop,
    ]
    for message in malformed:
        with pytest.raises(ValueError, match="chat 'c': message at index 1") as rejection:
            store.persist("c", [said("new"), message])
        assert SECRET not in str(rejection.value)
    for call, reason in [
        (lambda: store.finalize("c", "old", "user", said("old", SECRET)), "another role"),
        (lambda: store.finalize("c", "old", "user", said("x", text=SECRET)), "another id"),
        (lambda: store.persist("c", SECRET), "must be a list"),
        (lambda: store.persist_turn("c", [said("new")], "old"), "must be a list"),
    ]:
        with pytest.raises(ValueError, match=reason) as rejection:
            call()
        assert SECRET not in str(rejection.value)
    assert store.read("c") == [Entry(said("old"), 1, "user")]
    assert store.next_position("c") == 2


def test_an_unknown_chat_is_rejected_by_every_operation(store):
    for operation, *arguments in [
        (store.persist, []),
        (store.append_once, said("1")),
        (store.persist_turn, [said("1")], []),
        (store.finalize, "1", "user", said("1")),
        (store.read,),
        (store.count_user_messages,),
        (store.next_position,),
    ]:
        with pytest.raises(ValueError, match="'nowhere' does not exist"):
            operation("nowhere", *arguments)


def test_a_write_that_fails_half_way_is_rolled_back(store, raw):
    store.create_chat("c")
    # The store moves the counter first, and its INSERT then collides with this row.
    raw.execute("INSERT INTO dh_entry VALUES ('c', 'in the way', 1, 'user', '{}')")
    with pytest.raises(sa.exc.IntegrityError) as failure:
        store.persist("c", [said("1", text=SECRET)])
    assert SECRET not in str(failure.value)
    assert store.next_position("c") == 1
    raw.execute("DELETE FROM dh_entry")
    assert store.append_once("c", said("1"))
    assert raw.execute("SELECT id, position FROM dh_entry").fetchall() == [("1", 1)]
