"""`[[outside]]`: what a service sends there is part of the outcome."""

import sys
from functools import partial

import pytest
from paths import STORES

PROGRAM = f"exec {sys.executable} {STORES}/billing_service.py"
PIECES = {
    "sqlite": {"PATH": "path"},
    "postgres": {
        "DBNAME": "name",
        **{it.upper(): it for it in ("host", "port", "user", "password")},
    },
}
STAND_INS = {
    "charge": 'PAYMENTS = "${payments.url}"\n[[outside]]\nname = "payments"\njson.status = "paid"',
    "mail": 'MAIL = "${mail.host}:${mail.port}"\n[[outside]]\nname = "mail"\nsmtp = true',
}
SHOWN = {
    "charge": "(outside payments) POST /v1/charges",
    "mail": "(outside mail) mail to ann@a.test: Reçu",
}
both = pytest.mark.parametrize("db", PIECES)


@pytest.fixture
def race(deadheat, tmp_path, server_url):
    def run(db, ways="", what="charge", top="", more="", name="pay", command=("race", "--seed=1")):
        pieces = "".join(f'DB_{it} = "${{database.{part}}}"\n' for it, part in PIECES[db].items())
        # On SQLite it takes two instances to step a request.
        top += "\ninstances = 1" * (db == "postgres" and "instances" not in top)
        (tmp_path / "race.toml").write_text(
            f'serve = "{PROGRAM} {ways}"\nsetup = "{PROGRAM} setup"\n{top}\n'
            f"[env]\n{pieces}{STAND_INS[what]}\n{more}\n"
            f'[[request]]\nname = "{name}"\nmethod = "POST"\npath = "/{what}"\n'
            'headers.Origin = "http://127.0.0.1:${PORT}"\n'
        )
        where = server_url if db == "postgres" else db
        return deadheat(*command, "race.toml", "--db", where, "--json", "--preemptions=1")

    return run


@both
@pytest.mark.parametrize(
    ("what", "ways"),
    [("charge", ""), ("mail", ""), ("charge", "late"), ("mail", "at-once"), ("charge", "pings")],
)
def test_sending_twice_fails_and_replays_until_it_is_fixed(race, db, what, ways):
    race, shown = partial(race, top="" if ways else "instances = 2"), SHOWN[what]
    done = race(db, ways, what)
    assert done.code == 1, done
    finding = done.json["findings"][0]
    assert finding["repeated"] == [10, 10] and "(outside " in finding["harms"][0]
    assert sorted(step["actor"] for step in finding["steps"] if step["sql"] == shown) == ["a", "b"]
    replay = ("replay", finding["replay"])
    again = race(db, ways, what, command=replay)
    assert "the pinned schedule" in again.json["findings"][0]["where"]
    fixed = race(db, f"{ways} fixed", what, command=replay)
    assert (fixed.code, bool(fixed.json["caveat"])) == (0, ways == "pings"), fixed
    assert ("/v1/ping`, so they were not compared" in fixed.out) == (ways == "pings")


@pytest.mark.parametrize(("ways", "code"), [("keyed", 0), ("retries", 1), ("retries fixed", 0)])
def test_calls_with_one_idempotency_key_count_once(race, ways, code):
    done = race("postgres", ways)
    assert done.code == code, done


@both
def test_a_call_counts_even_if_its_answer_is_not_waited_for(race, db):
    assert [race(db, ways).code for ways in ("no-wait", "no-wait fixed")] == [1, 0]


@pytest.mark.parametrize(("ways", "code"), [("", 1), ("at-once fixed", 0)])
def test_calls_are_compared_in_bursts_too(race, ways, code):
    done = race("sqlite", ways, top="instances = 1")
    assert done.code == code, done


@both
def test_the_calls_of_the_set_up_are_no_part_of_an_outcome_and_hide_none(race, db):
    before = 'before = [{ method = "POST", path = "/always-mail" }]'
    assert race(db, "at-once fixed", "mail", top=before).code == 0
    assert race(db, "at-once", "mail", top=before).code == 1


@both
def test_a_request_that_only_calls_out_has_written(race, db):
    done = race(db, "read-only")
    assert done.code == 0, done


@both
def test_a_stand_in_that_is_never_called_is_no_pass(race, db):
    done = race(db, "silent")
    assert done.code == 3 and "payments was never called" in done.json["reasons"][0], done


def test_with_invariants_a_pass_says_that_the_calls_were_not_compared(race):
    done = race("postgres", top="invariants = [\"select current_user = '${database.user}'\"]")
    assert (done.code, done.json["caveat"]) == (0, "what the stand-ins were sent was not compared")


def test_a_stand_in_can_be_left_out_of_the_comparison(race):
    assert race("postgres", more="compare = false").code == 0


def test_each_worker_has_stand_ins_of_its_own(race):
    more = "".join(f'[[request]]\nmethod = "POST"\npath = "/{n}/charge"\n' for n in range(2))
    done = race("postgres", "fixed", more=more, command=("race", "--seed=1", "--workers=2"))
    assert (done.code, len(done.json["runs"]), "worker" in done.err) == (0, 6, False), done


def test_a_name_may_be_in_any_script(race, tmp_path):
    name = "支払い: re\u0301gler a/b 1.0"
    done = race("sqlite", name=name, command=("race", "--request", name))
    file = tmp_path / done.json["findings"][0]["replay"]
    assert file.parent.name == ".deadheat" and "支払い" in file.name
    assert "the pinned schedule" in race("sqlite", name=name, command=("replay", file)).out
