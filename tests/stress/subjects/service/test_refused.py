"""A run reaches only what it started. All that is aimed at here, the test has started itself."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest
from paths import DEADHEAT, ROOT
from providers import provider as open_provider
from seccomp_ban import WITHOUT_SECCOMP

PROGRAM = f"{sys.executable} {ROOT}/tests/stores/calling_service.py"
TABLE = "create table counter as select 0 as n"
REQUEST = '[[request]]\nmethod = "POST"\npath = "/add"\n'


@pytest.fixture
def provider(monkeypatch):
    with open_provider() as server:
        monkeypatch.setenv("PROVIDER", server.address)
        yield server


@pytest.fixture
def own(postgres_url):
    """The user's own database, on the very server that holds the scratch one."""
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute(TABLE)
        yield db


@pytest.fixture
def race(deadheat, tmp_path, server_url):
    def run(serve, *flags, top=f'seed = "{TABLE}"', db=server_url, rest=REQUEST):
        (tmp_path / "race.toml").write_text(f'serve = "{serve}"\n{top}\n{rest}')
        return deadheat("race", "race.toml", "--db", db, "--preemptions", 1, "--json", *flags)

    return run


@pytest.fixture
def check(deadheat, server_url):
    def run(serve, *flags):
        contract = f"--contract={ROOT}/tests/stores/shared_counters.py:Counter"
        flags = (contract, "--db", server_url, "--engine=model", "--fail-fast", "--json", *flags)
        return deadheat("check", f"serve:{serve}", *flags)

    return run


def count(db):
    return db.execute("select n from counter").fetchone()[0]


def address_of(url):
    return urlsplit(url).netloc.rpartition("@")[2]


def said(done):
    return "\n".join([*done.json["reasons"], *done.json["notes"]]) if done.out else done.err


def test_a_service_reaches_its_own_database_only_with_allow(race, own, postgres_url):
    serve, address = f"OWN_DATABASE={postgres_url} {PROGRAM}", address_of(postgres_url)
    done = race(serve)
    assert (done.code, count(own)) == (3, 0)
    assert f'allow = ["{address}"]' in said(done) and "may have changed" not in said(done)
    done = race(serve, "--allow", address)
    assert (done.code, count(own) > 0) == (2, True)
    assert f"allowed a connection to {address}, and may have changed that" in done.err


def test_the_proxy_leads_to_no_other_database_of_the_server(race, own):
    done = race(f"OWN_NAME={own.info.dbname} {PROGRAM} own-name")
    assert (done.code, count(own)) == (3, 0)
    assert f"a login to the database '{own.info.dbname}'" in said(done)


def test_a_migration_reaches_another_database_only_with_allow(race, postgres_url):
    setup, address = f"OWN_DATABASE={postgres_url} {PROGRAM} setup", address_of(postgres_url)
    with psycopg.connect(postgres_url, autocommit=True) as db:
        for allow, told, table in (([], "setup failed", None), ([address], "no table", "counter")):
            done = race(PROGRAM, top=f'setup = "{setup}"\nallow = {json.dumps(allow)}')
            assert (done.code, told in done.err, address in done.err) == (2, True, True)
            assert db.execute("select to_regclass('counter')::text").fetchone() == (table,)


def test_a_call_that_the_service_shrugs_off_is_no_pass_until_it_is_allowed(race, provider):
    done = race(f"{PROGRAM} start request")
    assert (done.code, provider.delivered) == (3, [])
    assert f'allow = ["{provider.address}"]' in said(done)
    port = provider.server_address[1]
    done = race(f"{PROGRAM} request", "--allow", f"localhost:{port}", db="sqlite")
    assert (done.code, provider.delivered[0]) == (0, b"request")
    assert f"{provider.address}. What it changed there was neither restored nor" in said(done)


@pytest.mark.parametrize("ways", ["overlap", "overlap timer"])
def test_a_call_that_only_a_race_reaches_is_no_pass(race, provider, ways):
    done = race(f"{PROGRAM} {ways}")
    assert (done.code, provider.delivered, done.json["findings"]) == (3, [], [])
    assert provider.address in done.json["reasons"][0]


def test_a_refusal_that_no_request_needed_is_a_note(race, provider):
    # With the lock, no second instance can start while the first one runs.
    serve, setup = f"flock -n lock {PROGRAM} start timer", f'setup = "{PROGRAM} start setup"'
    done = race(serve, "--preemptions", 0, top=setup)
    assert (done.code, provider.delivered) == (0, [])
    assert f"{provider.address}, which no request needed" in said(done)


def test_a_command_that_is_raced_needs_what_it_tries(race, provider):
    job = f'[[request]]\nrun = "{PROGRAM} start setup"\n'
    done = race("", top="", rest=job, db="sqlite")
    assert (done.code, provider.delivered, provider.address in said(done)) == (3, [], True)


def test_a_sqlite_file_is_written_only_with_allow(race, tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "own.db", isolation_level=None)) as db:
        db.execute(TABLE)
        before, serve = file.read_bytes(), f"OWN_DATABASE=sqlite:///own.db {PROGRAM}"
        done = race(serve)
        assert (done.code, 'allow = ["own.db"]' in said(done)) == (3, True)
        assert (file.read_bytes(), [*tmp_path.glob("own.db*")]) == (before, [file])
        assert (race(serve, "--allow=own.db").code, count(db) > 0) == (2, True)


def test_a_file_beside_the_scratch_database_is_no_pass(race):
    done = race(f"{PROGRAM} attach", db="sqlite")
    assert (done.code, "second.db, which deadheat can neither" in said(done)) == (3, True)


def test_a_served_target_reaches_only_the_scratch_database(check, own, postgres_url):
    done = check(f"OWN_DATABASE={postgres_url} {PROGRAM}")
    assert (done.code in (2, 3), f"--allow {address_of(postgres_url)}" in said(done)) == (True,) * 2
    done = check(f"OWN_NAME={own.info.dbname} {PROGRAM} own-name")
    assert (done.code in (2, 3), own.info.dbname in said(done), count(own)) == (True, True, 0)


def test_a_served_target_calls_out_only_with_allow(check, provider, tmp_path):
    # Its one counter for all keys breaks the contract, which must not be the verdict here.
    done = check(f"{PROGRAM} request")
    assert (done.code, done.json["findings"], provider.delivered) == (3, [], [])
    assert f"--allow {provider.address}" in said(done)
    (tmp_path / "pyproject.toml").write_text('[tool.deadheat]\nallow = ["127.0.0.1"]')
    done = check(f"{PROGRAM} request")
    assert (done.code, provider.delivered[0]) == (1, b"request")
    assert done.json["findings"][0]["command"].endswith("--allow 127.0.0.1")


def test_where_it_cannot_guard_it_starts_nothing_until_all_is_allowed(tmp_path):
    (tmp_path / "race.toml").write_text(f'serve = "touch started"\ndatabase = "sqlite"\n{REQUEST}')

    def run(*words):
        command = [sys.executable, "-c", WITHOUT_SECCOMP, *DEADHEAT, *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert done.returncode == 2
        return done.stderr

    assert 'allow = ["*"]' in run("race", "race.toml")
    assert "--allow '*'" in run("check", "serve:touch started")
    assert not (tmp_path / "started").exists()
    assert "was not guarded" in run("race", "race.toml", "--allow=*")
    assert (tmp_path / "started").exists()
