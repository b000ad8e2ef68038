"""`deadheat race FILE`, on a small service that misbehaves to order."""

import json
import sys

import pytest
from paths import ROOT, STORED
from programs import need

PROGRAM = f"{sys.executable} {ROOT}/tests/stores/coupon_service.py"
REDEEM = '[[request]]\nname = "ann"\nmethod = "POST"\npath = "/coupons/X/redeem"\n'
DEPOSIT = 'faults = true\n[[request]]\nmethod = "POST"\npath = "/deposit"\n'
LOGIN = """
[[before]]
name = "login"
path = "/login"
json = { password = "hunter2-hunter2", shop = "${SHOP_KEY}" }

[[request]]
method = "POST"
path = "/coupons/${login.json.coupons.0}/redeem"
headers = { Authorization = "Bearer ${login.json.user.token}" }
"""
INVARIANT = 'invariants = ["select uses >= 0 from coupon"]\n'


@pytest.fixture
def write(tmp_path):
    def write_file(ways="", rest=REDEEM, serve=None, instances=1):
        start = f'serve = "{serve or PROGRAM} {ways}"\nsetup = "{PROGRAM} setup"\n'
        (tmp_path / "race.toml").write_text(f"{start}instances = {instances}\n{rest}")

    return write_file


@pytest.fixture
def race(deadheat, write, server_url):
    def run(*parts, db=server_url, flags=(), **more):
        write(*parts, **more)
        return deadheat("race", "race.toml", "--db", db, "--json", "--preemptions=1", *flags)

    return run


def test_a_double_spend_is_found_and_replays_until_it_is_fixed(race, write, deadheat, server_url):
    done = race("heartbeat", instances=2)
    [finding] = done.json["findings"]
    assert (done.code, finding["repeated"]) == (1, [10, 10])
    assert "leaves coupon.uses at -1 instead of 0" in finding["summary"]
    replay = [*finding["command"].split()[1:], "--db", server_url, "--json"]
    assert "the pinned schedule" in deadheat(*replay).json["findings"][0]["where"]
    write("heartbeat atomic", instances=2)
    fixed = deadheat(*replay)
    assert fixed.code == 0
    assert "heartbeat, so it was not compared" in fixed.out


def test_a_stored_replay_file_still_plays(write, deadheat, server_url):
    write()
    done = deadheat("replay", STORED / "race-1-service.json", "race.toml", "--db", server_url)
    assert done.code == 1 and "the pinned schedule" in done.out


def test_a_login_is_used_and_its_credentials_are_in_no_report(race, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "from-the-environment")
    done = race("login", INVARIANT + LOGIN)
    [finding] = done.json["findings"]
    assert "The invariant is false" in finding["summary"]
    assert [s["parameters"] for s in finding["steps"] if "length" in s["sql"]] == [["***"]] * 2
    written = "".join(path.read_text() for path in (tmp_path / ".deadheat").glob("*.*"))
    for secret in ("hunter2", "from-the-environment"):
        assert secret not in written + done.out + done.err


def test_a_command_races_a_request(race):
    psql = f"{need('PostgreSQL')}/psql $DATABASE_URL -tAc"
    job = f"{psql} 'select uses from coupon' | grep 1 && {psql} 'update coupon set uses = uses - 1'"
    rest = f'{REDEEM}[[request]]\nname = "job"\nrun = "{job}"\n'
    done = race("atomic", INVARIANT + rest)
    found = [finding["where"].partition(",")[0] for finding in done.json["findings"]]
    assert found == ["ann with job", "job with job"]


@pytest.mark.parametrize(
    ("ways", "rest", "code", "told"),
    [
        ("own-database", REDEEM, 2, "must use the database in $DATABASE_URL"),
        ("dies", REDEEM, 2, "status 3 during ann: POST /coupons/X/redeem.\nThe end of its log:"),
        ("", REDEEM.replace("/X/", "/Y/"), 2, "gave 404"),
        ("memory", REDEEM, 3, "keeps state outside the database"),
        ("login", REDEEM, 3, "never succeeded. Alone it gave 401"),
        (
            "",
            'before = [{ path = "/login", json = {}, expect = 200 }]\n' + REDEEM,
            2,
            "failed: 302",
        ),
        ("", REDEEM + "expect = 500", 2, "Give a status from 200 to 499"),
        ("", 'seed = "insert into nowhere values (1)"\n' + REDEEM, 2, "seed failed"),
        ("", 'invariants = ["delete from coupon"]\n' + REDEEM, 2, "read-only"),
        ("", LOGIN.replace("user.token", "user.tokn").replace("$", "$$", 1), 2, "mean token?"),
        (
            "",
            LOGIN.replace("$", "$$", 1).replace('"/coupons/', '"${login.headers.Location}'),
            2,
            "Requests go only to the service",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_proves_nothing_is_no_pass(race, ways, rest, code, told):
    done = race(ways, rest)
    assert (done.code, told in done.out + done.err) == (code, True), done.out + done.err


@pytest.mark.parametrize(
    ("serve", "told"),
    [
        ("echo warming up; sleep 60 #", "must listen on the port in $PORT"),
        ("echo warming up; exit 4 #", "exited with status 4 before it answered"),
    ],
)
def test_a_service_that_never_answers_is_shown_its_log(race, serve, told):
    done = race("", "start_timeout = 2\n" + REDEEM, serve=serve)
    assert done.code == 2
    assert told in done.err
    assert "warming up" in done.err


def test_a_slow_start_has_a_limit_of_its_own(race):
    done = race(serve=f"sleep 7; {PROGRAM}", flags=["--timeout", 2])
    assert done.code == 1, done


def test_a_long_setup_has_a_limit_of_its_own(deadheat, tmp_path):
    (tmp_path / "race.toml").write_text(
        f'serve = "x"\nsetup = "sleep 60"\nsetup_timeout = 1\n{REDEEM}'
    )
    done = deadheat("race", "race.toml", "--db=SQLite")
    assert done.code == 2 and "within 1 s. If it is just slow, raise setup_timeout" in done.err


def test_the_first_line_of_a_long_panic_is_shown(race):
    done = race(serve="echo 'panic: no such setting'; seq 20000; exit 2 #", db="sqlite")
    assert "Further up in its log:\n  panic: no such setting\nThe end of its log:" in done.err


@pytest.mark.parametrize(
    ("ways", "fault"), [("retry", "lose-reply"), ("no-transaction", "cut"), ("", None)]
)
def test_faults_strike_each_step(race, tmp_path, ways, fault):
    done = race(ways, DEPOSIT, instances=1 if fault else 2)
    assert [each["fault"]["kind"] for each in done.json["findings"]] == [fault] * bool(fault)
    assert done.code == bool(fault), done.out
    if fault:
        replay = json.loads((tmp_path / done.json["findings"][0]["replay"]).read_text())
        assert replay["fault"]["kind"] == fault


def test_on_sqlite_one_instance_is_sampled_and_the_result_says_so(race):
    assert race(db="sqlite").json["findings"][0]["engine"] == "contend"
    fixed = race("atomic", db="sqlite")
    assert (fixed.code, fixed.json["caveat"]) == (0, "races were only sampled")
    assert "cannot be held" in fixed.json["notes"][0]
    assert race("own-database", db="sqlite", instances=2).code == 2
