"""A server of the user's: SCRAM, TLS, spellings, privileges, and never their own database."""

import os
import subprocess
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from leftovers import databases
from paths import STORES

from deadheat.targets.postgres.private_server import private_server

PASSWORD = "s3cret p@ss/wörd"

pytestmark = pytest.mark.xdist_group("users-server")


@pytest.fixture(scope="module")
def server(postgres):
    """It lets `app` in only over TLS, with SCRAM."""
    with private_server() as server, psycopg.connect(server.url, autocommit=True) as admin:
        data = Path(admin.execute("show data_directory").fetchone()[0])
        for name in ("server", "other"):
            subprocess.run(
                [
                    *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=localhost"),
                    *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
                    *("-addext", "subjectAltName=DNS:localhost"),
                    *("-keyout", data / f"{name}.key", "-out", data / f"{name}.crt"),
                ],
                check=True,
                capture_output=True,
            )
        os.chown(data / "server.key", data.stat().st_uid, data.stat().st_gid)
        (data / "pg_hba.conf").write_text(
            "host all deadheat 127.0.0.1/32 password\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
        )
        admin.execute(f"create role app login createdb password '{PASSWORD}'")
        admin.execute(f"create role humble login password '{PASSWORD}'")
        admin.execute("create database precious owner app")
        admin.execute("checkpoint")
        server.stop()
        server.settings["ssl"] = "on"
        server.start()
        server.data = data
        yield server


def url(server, role="app", scheme="postgresql", password=PASSWORD, query="sslmode=require"):
    return f"{scheme}://{role}:{quote(password, safe='')}@localhost:{server.port}/precious?{query}"


def assert_no_password(done, folder):
    texts = [done.out, done.err, *(p.read_text() for p in folder.glob(".deadheat/*"))]
    assert not any("s3cret" in text for text in texts)


@pytest.mark.parametrize(
    ("scheme", "store", "code"),
    [
        ("postgres", "postgres_claims.py:Leases", 0),
        ("postgresql+psycopg", "postgres_claims.py:BrokenAsyncpg", 1),
        ("postgresql", "unruly.py:ShowsItsUrl", 1),
    ],
)
def test_scram_and_tls_work_through_the_proxy(deadheat, server, tmp_path, scheme, store, code):
    before = databases(server.url)
    query = f"sslmode=verify-full&sslrootcert={server.data / 'server.crt'}"
    address = url(server, scheme=scheme, query=query)
    done = deadheat(
        "check", STORES / store, "--db", address, "--actors", 2, "--engine", "explore", "--json"
    )
    assert done.code == code, done.err
    assert sum(run["schedules"] for run in done.json["runs"] if run["engine"] == "explore") > 0
    assert_no_password(done, tmp_path)
    assert databases(server.url) == before
    with psycopg.connect(url(server)) as db:
        assert db.execute("select to_regclass('lease')").fetchone() == (None,)


def test_a_dbname_in_the_query_does_not_reach_the_store(deadheat, server):
    address = url(server, query="dbname=precious")
    done = deadheat("check", STORES / "unruly.py:Tame", "--db", address, "--engine", "model")
    assert done.code == 0
    with psycopg.connect(url(server)) as db:
        assert db.execute("select to_regclass('lease')").fetchone() == (None,)


def test_refusals_say_what_to_do(deadheat, server, tmp_path):
    wrong_root = f"sslmode=verify-ca&sslrootcert={server.data / 'other.crt'}"
    for address, words in [
        (url(server, role="humble"), 'ALTER ROLE "humble" CREATEDB'),
        (url(server, password="s3cret-but-wrong"), "password authentication failed"),
        (url(server, query=wrong_root), "certificate"),
        (f"postgresql://app:{PASSWORD}@localhost:{server.port}/precious", "percent-encoded"),
    ]:
        done = deadheat("check", "--db", address)
        assert (done.code, words in done.err) == (2, True), done.err
        assert_no_password(done, tmp_path)


def test_only_our_own_server_may_be_crashed(deadheat, server):
    done = deadheat("check", "--db", url(server), "--server-crashes", 1)
    assert (done.code, "--db postgres" in done.err) == (2, True)
