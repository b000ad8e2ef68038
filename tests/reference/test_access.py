import socket
import time

import httpx
import jwt
import pytest

from deadheat.reference.client import Client
from deadheat.reference.service.tokens import Grant, Signer

SECRET = "only for these tests, and long enough"
SIGNER = Signer(SECRET)


@pytest.fixture(scope="module")
def url(serving, tmp_path_factory):
    with serving("--test-clock", cwd=tmp_path_factory.mktemp("db"), DEADHEAT_SECRET=SECRET) as url:
        yield url


@pytest.fixture
def bearer(url):
    clients = []

    def connect(token):
        clients.append(Client(url, token=token))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


def test_each_request_needs_a_live_token_with_our_signature(url, bearer):
    good = SIGNER.mint("a", "read", 600)
    said = jwt.decode(good, options={"verify_signature": False})
    header, _, signature = good.split(".")
    wider = SIGNER.mint("a", "write", 600).split(".")[1]
    for token, reason in [
        (None, "needs a token"),
        ("nonsense", "not signed"),
        (Signer(SECRET[::-1]).mint("a", "read", 600), "not signed"),
        (jwt.encode(said, None, "none"), "not signed"),
        (f"{header}.{wider}.{signature}", "not signed"),
        (SIGNER.sign(Grant("a", "read", int(time.time()) - 1)), "expired"),
    ]:
        with pytest.raises(PermissionError, match=reason):
            bearer(token).inbox("a")
    assert bearer(good).inbox("a") == []
    assert httpx.get(f"{url}/openapi.json", trust_env=False).status_code == 401


def test_a_read_token_writes_nothing(bearer):
    reader = bearer(SIGNER.mint("a", "read", 600, operator=True))
    message = {"id": "1", "role": "user"}
    for operation, *arguments in [
        (reader.join, "room", "a"),
        (reader.leave, "room", "a"),
        (reader.post, "room", "a", "?"),
        (reader.dm, "a", "b", "?"),
        (reader.claim, 1, "a"),
        (reader.release, 1, "a"),
        (reader.renew, 1, "a"),
        (reader.put, "q", "x"),
        (reader.put_once, "q", "x"),
        (reader.take, "q", "a"),
        (reader.take_many, "q", "a", 2),
        *((call, "q", "a", "x", "r") for call in (reader.ack, reader.fail, reader.extend)),
        (reader.advance, 1),
        (reader.create_chat, "c"),
        (reader.persist, "c", [message]),
        (reader.append_once, "c", message),
        (reader.persist_turn, "c", [message], ["1"]),
        (reader.finalize, "c", "1", "user", message),
    ]:
        with pytest.raises(PermissionError, match="needs a write token"):
            operation(*arguments)


def test_only_an_operator_acts_as_another_handle_or_moves_the_clock(bearer):
    calls = [
        ("join", "room", "b"),
        ("leave", "room", "b"),
        ("post", "room", "b", "?"),
        ("dm", "b", "a", "?"),
        ("claim", 1, "b"),
        ("release", 1, "b"),
        ("renew", 1, "b"),
        ("take", "q", "b"),
        ("take_many", "q", "b", 2),
        *((name, "q", "b", "x", "r") for name in ("ack", "fail", "extend")),
        ("inbox", "b"),
        ("advance", 1),
    ]
    agent = bearer(SIGNER.mint("a", "write", 600))
    operator = bearer(SIGNER.mint("a", "write", 600, operator=True))
    for name, *arguments in calls:
        with pytest.raises(PermissionError, match=r"own handle|operator's token"):
            getattr(agent, name)(*arguments)
        getattr(operator, name)(*arguments)
    assert agent.dm("a", "b", "as myself") > 0


def test_an_exchange_narrows_and_never_widens(bearer):
    writer = bearer(SIGNER.mint("a", "write", 600))
    delegated = writer.exchange("read", 300)
    reader = bearer(delegated)
    assert SIGNER.verify(reader.exchange()) == SIGNER.verify(delegated)
    assert SIGNER.verify(delegated).expires <= time.time() + 300
    for wider, reason in [
        ({"scope": "write"}, "cannot become a write token"),
        ({"lifetime": 400}, "expires later"),
        ({"handle": "b"}, "another handle"),
    ]:
        with pytest.raises(PermissionError, match=reason):
            reader.exchange(**wider)
    for malformed in ({"scope": "admin"}, {"scope": []}, {"lifetime": "1"}, {"handle": 1}):
        with pytest.raises(ValueError, match="must be"):
            reader.exchange(**malformed)
    issued = bearer(SIGNER.mint("root", "write", 600, operator=True)).exchange(handle="b")
    assert (SIGNER.verify(issued).handle, SIGNER.verify(issued).operator) == ("b", False)


def test_tokens_from_the_command_line(url, command, monkeypatch, tmp_path):
    (secret_file := tmp_path / "secret").write_text(f"{SECRET}\n")
    _, token = command("chat", "token", "--as", "cli", "--secret-file", secret_file)
    monkeypatch.setenv("DEADHEAT_URL", url)
    monkeypatch.setenv("DEADHEAT_TOKEN", token)
    assert command("chat", "join", "room", "--as", "cli") == (0, "joined room")
    _, narrow = command("chat", "exchange", "--scope", "read")
    code, output = command("chat", "join", "room", "--as", "cli", "--token", narrow)
    assert code == 2
    assert "needs a write token" in output
    assert narrow not in output


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.invalid"])
def test_without_a_secret_only_loopback_is_bound(host, command, monkeypatch):
    # If the guard were to fail, this test must still bind nothing.
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("tried to bind"))
    code, output = command("serve", "--host", host)
    assert code == 2
    assert "DEADHEAT_SECRET" in output


@pytest.mark.parametrize("secret", ["", "hunter2"])
def test_a_weak_secret_is_refused(secret, command, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("tried to bind"))
    monkeypatch.setenv("DEADHEAT_SECRET", secret)
    code, output = command("serve")
    assert code == 2
    assert "at least 32" in output
    assert "hunter2" not in output
