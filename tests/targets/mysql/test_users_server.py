"""A MySQL server of the user's: TLS, privileges, and never their own database."""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pymysql
import pytest
from racing import connect_to_mysql, counter, increment, read_then_write, script

from deadheat.models.errors import UsageError
from deadheat.stress import RaceFound, race
from deadheat.targets.database_kinds import open_databases
from deadheat.targets.mysql.private_server import FAST, private_server

PASSWORD = "s3cret p@ss/wörd"
RUN_SQL = """
import os, sys, pymysql
from urllib.parse import unquote, urlsplit
at = urlsplit(os.environ["DATABASE_URL"])
pymysql.connect(
    host=at.hostname, port=at.port, user=at.username, password=unquote(at.password).encode(),
    database=at.path[1:], autocommit=True, ssl_disabled=True,
).cursor().execute(sys.argv[1])
"""

pytestmark = pytest.mark.xdist_group("users-mysql-server")


@pytest.fixture(scope="module")
def server(mysql):
    """It lets `app` in only over TLS."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        for each in ("server", "other"):
            subprocess.run(
                [
                    *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=localhost"),
                    *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
                    *("-addext", "subjectAltName=IP:127.0.0.1"),
                    *("-keyout", folder / f"{each}.key", "-out", folder / f"{each}.crt"),
                ],
                check=True,
                capture_output=True,
            )
        (folder / "server.key").chmod(0o644)
        tls = {"ssl-cert": f"{folder}/server.crt", "ssl-key": f"{folder}/server.key"}
        with private_server(FAST | tls | {"loose-ssl": "1", "tls-version": "TLSv1.3"}) as server:
            users = (f"{user}@'%'" for user in ("app", "blind", "humble"))
            script(
                *(f"create user {user} identified by '{PASSWORD}' require ssl" for user in users),
                r"grant all on `deadheat\_%`.* to app@'%', blind@'%'",
                "grant process on *.* to app@'%'",
                "grant select on performance_schema.* to app@'%'",
                "create database shop",
                "grant all on shop.* to app@'%'",
                "create table shop.precious select 1 as n",
            )(server.url)
            server.certificates = folder
            yield server


def url(server, user="app", scheme="mysql", password=PASSWORD, query=""):
    return f"{scheme}://{user}:{quote(password, safe='')}@127.0.0.1:{server.port}/shop?{query}"


def state(server):
    return [
        script(sql)(server.url)
        for sql in ("show databases", "select * from shop.precious", "show tables from shop")
    ]


@pytest.mark.parametrize("scheme", ["mysql", "mariadb+pymysql"])
def test_tls_works_through_the_proxy_and_nothing_is_left(server, scheme, tmp_path):
    before = state(server)
    query = f"ssl_ca={server.certificates}/server.crt&ssl_verify_identity=true"
    address = url(server, scheme=scheme, query=query * (scheme == "mysql"))
    assert race(counter, increment, increment, db=address).exhaustive
    with pytest.raises(RaceFound):
        race(counter, read_then_write, read_then_write, db=address)
    assert not any("s3cret" in each.read_text() for each in tmp_path.rglob("*.*") if each.is_file())
    assert state(server) == before


def test_refusals_say_what_to_do(server):
    for address, words in [
        (url(server, user="humble"), r"GRANT ALL ON `deadheat\_%`.* TO `humble`@`%`;"),
        (url(server, user="blind"), "GRANT PROCESS ON *.* TO `blind`@`%`;"),
        (url(server, password="s3cret-but-wrong"), "Access denied"),
        (url(server, query=f"ssl_ca={server.certificates}/other.crt"), "certificate"),
        (url(server, query="ssl_ca=missing.crt"), "missing.crt"),
        (url(server, query="sslmode=require"), "the option 'sslmode'"),
        (f"mysql://app:{PASSWORD}@127.0.0.1:{server.port}/shop", "percent-encoded"),
        ("mysql://app:s3cret@127.0.0.1:port/shop", "not valid"),
    ]:
        with pytest.raises(UsageError) as refusal:
            race(counter, increment, increment, db=address)
        assert words in str(refusal.value) and "s3cret" not in str(refusal.value)


def test_what_a_killed_run_left_is_dropped_and_a_live_runs_is_not(server):
    before, left = state(server), f"deadheat_{'0' * 16}_{'0' * 8}"
    with open_databases(url(server)) as live, live.scratch() as database:
        script(f"create database {left}")(server.url)
        with open_databases(url(server)):
            now = {name for (name,) in set(state(server)[0]) - set(before[0])}
            assert now == {live.parts_of(database.url)["name"]}


@pytest.mark.parametrize(
    ("where", "sql"),
    [
        ("request", "delete from `shop` . precious"),
        ("request", "use shop"),
        ("request", "drop database if exists shop"),
        ("seed", "create table shop.another (n int)"),
    ],
)
def test_a_race_file_cannot_reach_another_database(deadheat, server, tmp_path, where, sql):
    before = state(server)
    (tmp_path / "run.py").write_text(RUN_SQL)
    seed, sent = (sql, "delete from t") if where == "seed" else ("do 1", sql)
    (tmp_path / "race.toml").write_text(
        f'seed = "create table t (n int); {seed}"\n'
        f"""request = [{{ run = "{sys.executable} run.py '{sent}'" }}]"""
    )
    done = deadheat("race", "race.toml", "--db", url(server))
    assert done.code in (2, 3) and "shop" in (done.out + done.err).replace(sql, ""), (
        done.out + done.err
    )
    assert state(server) == before


def test_nor_can_a_service_that_is_not_stepped(server):
    before, asked = state(server), []
    with open_databases(url(server)) as source, source.scratch() as database:
        relayed = database.relay(database, asked.append).url
        # A table may have the name of another database.
        same_name = script("create table shop select 1 as n", "select shop.n from shop")
        assert same_name(relayed) == [(1,)] and not asked
        for sql in ("delete from shop.precious", "use shop", "create table shop.new (n int)"):
            with pytest.raises(pymysql.OperationalError):
                script(sql)(relayed)
        with pytest.raises(pymysql.OperationalError):
            connect_to_mysql(relayed, database="shop")
        with closing(connect_to_mysql(relayed)) as db, pytest.raises(pymysql.OperationalError):
            db.select_db("shop")
    assert asked == ["shop"] * 5 and state(server) == before
