"""All that a request does is seen: its whole reply, and the SQL that follows it."""

import sys

import pytest
from paths import ROOT

from deadheat.stress.oracles.serial.answers import Answer
from deadheat.stress.subjects.service.race_file import Call
from deadheat.stress.subjects.service.success import why_no_success

PROGRAM = f"{sys.executable} {ROOT}/tests/stores/ticket_service.py"


@pytest.fixture
def race(deadheat, tmp_path, server_url):
    def run(route, top="", more="", db=server_url, flags=(), instances=1):
        start = f'serve = "{PROGRAM}"\nsetup = "{PROGRAM} setup"\n{top}\n'
        start += f"instances = {instances}\n"
        request = f'[[request]]\nname = "{route}"\nmethod = "POST"\npath = "/{route}"\n{more}'
        (tmp_path / "race.toml").write_text(start + request)
        return deadheat("race", "race.toml", "--db", db, "--json", "--preemptions", 1, *flags).json

    return run


@pytest.mark.parametrize(
    ("route", "rank", "told"),
    [
        ("hints", 2, 'body is "2"; one after the other gives "1"'),
        ("long", 2, 'xx2"; one after'),
        ("cut_short", 3, "HTTP 200, cut short"),
    ],
)
def test_the_whole_of_the_last_reply_is_the_answer(race, route, rank, told):
    [finding] = race(route)["findings"]
    assert (finding["rank"], told in finding["summary"]) == (rank, True), finding["summary"]


def test_cookies_are_sent_as_a_browser_would_and_a_pass_shows_the_answers(race):
    before = 'before = [{ path = "/admin/cookies" }, { path = "/forget" }]'
    result = race("echo", before)
    assert result["verdict"] == "pass"
    assert "echo: POST /echo answered 200 kept=1" in result["notes"]


def test_a_request_that_only_meets_the_login_page_proves_nothing(race):
    result = race("to_login")
    assert result["verdict"] == "inconclusive"
    assert "it only met a login page" in result["reasons"][0]
    assert race("to_login", more="expect = 302")["verdict"] == "pass"


FORM = '<h2>Welcome</h2><form><input name="p" type="password"></form>'


@pytest.mark.parametrize(
    ("path", "status", "location", "body", "wrote_to", "met"),
    [
        ("/redeem", 302, "/accounts/login/?next=/redeem", "", ["coupon"], "a login page"),
        ("/redeem", 303, "https://id.example/oauth/authorize?x=1", "", [], "a login page"),
        ("/verify", 302, "/api/auth/error?error=INVALID_TOKEN", "", ["token"], "an error page"),
        ("/verify", 302, "/?error=expired", "", [], "an error page"),
        ("/redeem", 200, "", FORM, ["django_session"], "a login page"),
        ("/redeem", 200, "", "<title>Page not found</title>", [], "an error page"),
        ("/graphql", 200, "", '{"errors": [{}]}', [], "an error in the reply's body"),
        ("/graphql", 200, "", '{"errors": [], "data": 1}', [], None),
        ("/redeem", 302, "/thanks", "", [], None),
        ("/logout", 302, "/login", "", ["session"], None),
        ("/join", 302, "/login", "", ["member"], None),
        ("/posts", 200, "", FORM, ["blog_catalog"], None),
        ("/settings", 200, "", FORM, ["profile"], None),
    ],
)
def test_what_counts_as_a_success(path, status, location, body, wrote_to, met):
    answer = Answer(str(status), body, {"location": location})
    assert why_no_success(Call(method="POST", path=path), answer, wrote_to) == met


@pytest.mark.parametrize("database", ["postgres", "sqlite"])
def test_sql_that_follows_the_reply_after_a_sleep_is_raced(race, server_url, database):
    result = race("later", db=server_url if database == "postgres" else database, instances=2)
    assert [each["harms"] for each in result["findings"]] == [["ticket.n"]]


def test_sql_that_is_first_late_after_the_calls_were_tried_is_raced(race):
    assert [each["harms"] for each in race("later_at_last")["findings"]] == [["ticket.n"]]


def test_and_passes_once_it_is_atomic(race):
    result = race("later_safely", instances=2)
    assert result["verdict"] == "pass"
    assert "sends SQL after its reply" in " ".join(result["notes"])
    assert "not compared" not in " ".join(result["notes"])


def test_a_flush_is_not_put_down_to_a_request(race):
    result = race("buffered")
    assert result["verdict"] == "pass", result
    assert "`insert into batch values (…)`, were taken for background" in " ".join(result["notes"])


def test_a_read_in_a_requests_transaction_is_its_own_though_a_poller_sends_it_too(race):
    result = race("reads_like_the_poller", top='env = { POLL = "1" }')
    assert result["verdict"] == "pass", result
    assert "`select n from batch`, were taken for background" in " ".join(result["notes"])


def test_requests_that_share_a_connection_fail(race):
    assert race("shared")["findings"][0]["harms"] == ["ticket.n"]


def test_the_search_goes_on_after_a_request_that_never_ends(race):
    ranks = [each["rank"] for each in race("hangs", flags=["--timeout", 1])["findings"]]
    assert ranks == [1, 3]
