import json
import socket

import pytest

from deadheat.reference.client import Client


def test_a_question_from_post_to_takeover(database_url, serving, launch, command, monkeypatch):
    def chat(handle, *words):
        return command("chat", *words, "--as", handle)

    with serving("--db", database_url, "--test-clock") as url, Client(url) as client:
        monkeypatch.setenv("DEADHEAT_URL", url)
        for handle in "abcd":
            assert chat(handle, "join", "ops") == (0, "joined ops")
        message = json.loads(chat("asker", "post", "ops", "Who knows?", "--json")[1])["id"]
        assert chat("asker", "inbox") == (0, "")

        claimers = {h: launch("chat", "claim", message, "--as", h, "--url", url) for h in "abcd"}
        lines = {handle: claimer.communicate()[0].strip() for handle, claimer in claimers.items()}
        assert [claimer.returncode for claimer in claimers.values()] == [0] * 4
        (winner,) = (h for h in lines if lines[h] == f"claimed #{message} → asker")
        rival, *others = losers = sorted(lines.keys() - {winner})
        lost = f"#{message} already claimed by {winner}"
        assert {lines[h] for h in losers} == {f"{lost} 0s ago (claimable again in 5m0s)"}

        client.advance(40)
        assert chat(rival, "claim", f"#{message}") == (
            0,
            f"{lost} 40s ago (claimable again in 4m20s)",
        )
        assert chat(winner, "claim", message) == (0, f"you already hold #{message}")
        assert json.loads(chat(winner, "claim", message, "--json")[1])["outcome"] == "held"
        first = f"(claim) {winner} claimed #{message}"
        assert chat("asker", "inbox") == (0, first)
        assert [chat(handle, "inbox") for handle in "abcd"] == [(0, "")] * 4

        with launch("chat", "--as", "asker", "inbox", "--follow", DEADHEAT_URL=url) as follower:
            try:
                assert follower.stdout.readline() == f"{first}\n"
                client.advance(260)
                takeover = f"claimed #{message} → asker (taken over from {winner})"
                assert chat(rival, "claim", message) == (0, takeover)
                assert follower.stdout.readline() == f"(claim) {rival} claimed #{message}\n"
            finally:
                follower.terminate()
        assert chat(winner, "inbox") == (0, f"(claim) {rival} took over your claim on #{message}")
        assert json.loads(chat("asker", "inbox", "--after", 1, "--json")[1]) == [
            {"kind": "claimed", "message": message, "by": rival}
        ]
        assert [chat(handle, "inbox") for handle in losers] == [(0, "")] * 3

        direct = json.loads(chat(rival, "dm", "asker", "I do", "--json")[1])["id"]
        assert chat(others[0], "leave", "ops") == (0, "left ops")
        for handle, action, target, reason in [
            (rival, "claim", 999, "unknown"),
            (winner, "claim", direct, "dm"),
            ("asker", "claim", message, "own"),
            (others[0], "claim", message, "not_member"),
            (winner, "release", message, "not_allowed"),
            (winner, "release", direct, "not_claimed"),
        ]:
            code, line = chat(handle, action, target)
            assert code == 1
            assert line.startswith(f"cannot {action} #{target}: ") and line.endswith(f"({reason})")
        assert chat(rival, "release", message) == (0, f"released #{message}")

        client.join("ops", "x\n\x1b[2J")
        client.claim(message, "x\n\x1b[2J")
        assert "by x\\n\\x1b[2J 0s ago" in chat(rival, "claim", message)[1]


@pytest.fixture
def closed_port():
    """A loopback port that is ours, with nothing listening on it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_bad_usage_of_chat(command, closed_port):
    url = f"http://me:hunter2@127.0.0.1:{closed_port}"
    for words, remedy in [
        (["claim", "ops", "--as", "a", "--url", url], "give a message id"),
        (["claim", "1", "--url", url], "--as HANDLE"),
        (["claim", "1", "--as", "a", "--url", url], "deadheat serve"),
        (["claim", "1", "--as", "a", "--url", "hunter2"], "must look like http://"),
        (["inbox", "--as", "a", "--url", url, "--token", "hunter2\né"], "one word"),
        (["token", "--as", "a"], "DEADHEAT_SECRET"),
    ]:
        code, output = command("chat", *words)
        assert code == 2
        assert remedy in output
        assert "hunter2" not in output
    for action in ("claim", "release"):
        assert "message id" in command("chat", action, "--help")[1]
