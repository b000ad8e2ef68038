"""The database that `setup` has made is used again, but never once it may be stale."""

import json
import sys
import time
import uuid
import zipfile

import pytest
from paths import STORES
from programs import need

from deadheat.stress.subjects.service.setup_rows import good_until

#: It runs the files in `sql/`, and `extra.sql` if there is one.
MIGRATE = """
import os, sqlite3
from pathlib import Path
url, extra = os.environ["DATABASE_URL"], Path("extra.sql")
files = [*sorted(Path("sql").iterdir()), *[extra] * extra.exists()]
sql = os.path.expandvars(";".join(each.read_text() for each in files))
if url.startswith("sqlite"):
    sqlite3.connect(url[10:]).executescript("pragma journal_mode = wal;" + sql)
else:
    import psycopg
    psycopg.connect(url, autocommit=True).execute(sql)
Path("made").write_text("for the service")
"""
#: A request that shows the rows, and so ends the run before any race.
SHOW = """
import os, sqlite3, sys
url = os.environ["DATABASE_URL"]
if url.startswith("sqlite"):
    db = sqlite3.connect(url[10:])
else:
    db = __import__("psycopg").connect(url)
sys.exit(f"rows: {sorted(row[0] for row in db.execute('select v from t'))}")
"""


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue("server_url") if request.param == "postgres" else "sqlite"


@pytest.fixture
def run(deadheat, tmp_path):
    """Gives whether the database was reused, and all that was said."""
    (tmp_path / "sql").mkdir()
    (tmp_path / "sql/1.sql").write_text("create table t (v text); insert into t values ('a')")
    (tmp_path / "migrate.py").write_text(MIGRATE)
    (tmp_path / "show.py").write_text(SHOW)

    def run(db, *flags, top=""):
        (tmp_path / "race.toml").write_text(
            f'setup = "{sys.executable} -P migrate.py"\nrequest = [{{ run = "true" }}]\n'
            f'before = [{{ run = "{sys.executable} show.py" }}]\n{top}'
        )
        done = deadheat("race", "race.toml", "--db", db, *flags)
        assert "rows: [" in done.err, done.err
        return "Reusing the database" in done.err, done.err

    return run


def test_it_is_reused_until_a_file_that_setup_used_changes(run, db, tmp_path):
    assert not run(db)[0]
    (tmp_path / "unrelated.py").touch()
    reused, said = run(db)
    assert reused and "rows: ['a']" in said
    for file, value in (("sql/2.sql", "b"), ("sql/2.sql", "c"), ("extra.sql", "d")):
        (tmp_path / file).write_text(f"insert into t values ('{value}')")
        reused, said = run(db)
        assert not reused and f"'{value}']" in said and "has changed" in said
    (tmp_path / "made").unlink()
    assert not run(db)[0] and (tmp_path / "made").exists()
    assert run(db)[0]


def test_the_environment_and_the_flag_run_it_again(run, monkeypatch, tmp_path):
    assert [run("sqlite", *flags)[0] for flags in ([], [], ["--fresh-setup"])] == [
        False,
        True,
        False,
    ]
    for number in range(6):
        monkeypatch.setenv("SHOP_MODE", str(number))
        assert not run("sqlite")[0]
    assert len([*tmp_path.glob(".deadheat/setup/*.zip")]) == 5


def test_a_damaged_or_newer_copy_is_not_used(run, tmp_path):
    run("sqlite")
    [file] = tmp_path.glob(".deadheat/setup/*.zip")
    with zipfile.ZipFile(file) as archive:
        manifest, copy = json.loads(archive.read("manifest.json")), archive.read("database")
    for change in ({"format": 2}, {"good_until": time.time()}, {"files": 1}):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("manifest.json", json.dumps(manifest | change))
            archive.writestr("database", copy)
        assert not run("sqlite")[0]
    file.write_bytes(file.read_bytes()[:-200])
    assert [run("sqlite")[0] for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("value", "why"), [("$SHOP_TOKEN", "holds $SHOP_TOKEN"), ("$PAY", "holds ${pay.port}")]
)
def test_a_credential_or_a_port_of_the_run_is_not_kept(run, db, tmp_path, monkeypatch, value, why):
    monkeypatch.setenv("SHOP_TOKEN", "f3a9c1d07be2")
    (tmp_path / "extra.sql").write_text(f"insert into t values ('{value}')")
    assert why in run(db, top='env.PAY = "${pay.url}"\n[[outside]]\nname = "pay"')[1]
    assert not [*tmp_path.glob(".deadheat/setup/*.zip")]


def test_a_setup_that_writes_the_databases_address_into_a_file_is_run_again(run, db, tmp_path):
    (tmp_path / "migrate.py").write_text(MIGRATE + "Path('app.ini').write_text(url)")
    assert "app.ini holds ${database." in run(db)[1]
    assert not run(db)[0]


def test_what_a_copy_would_lack_is_made_again_on_the_private_server(run, tmp_path, postgres):
    assert [run("postgres")[0] for _ in range(2)] == [False, True]
    (tmp_path / "extra.sql").write_text(f"create role r{uuid.uuid4().hex}")
    assert "such as a role" in run("postgres")[1]
    assert not run("postgres")[0]


@pytest.mark.parametrize(
    ("query", "then", "reused"),
    [
        ("select 1 as n, v from rows", "", True),
        ("select 1 as n, v from rows with no data", "insert into rows values ('b')", True),
        ("select 1 as n, v from rows", "update rows set v = 'b'", False),
        ("select random() as n, v from rows", "", False),
    ],
)
def test_a_materialised_view_is_kept_only_if_filling_it_anew_gives_its_rows(
    run, tmp_path, server_url, query, then, reused
):
    (tmp_path / "extra.sql").write_text(
        f'create table rows as table t; create materialized view "A view" as {query}; {then}'
    )
    assert ("view that is out of date" in run(server_url)[1]) != reused
    assert run(server_url)[0] == reused


def test_a_setup_that_reaches_something_allowed_is_run_again(run, tmp_path):
    write = "sqlite3.connect('cache.db').execute('pragma user_version = 1')"
    (tmp_path / "migrate.py").write_text(MIGRATE + write)
    assert "since it reached" in run("sqlite", "--allow=cache.db")[1]


def test_times_in_rows_shorten_the_life_of_a_copy():
    now = time.time()

    def life(table, offset):
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now + offset))
        return good_until([(table, f"1\t{moment}")], now, {}) - now

    assert life("public.django_migrations", 0) == life("person", -1e9) > 86400
    assert life("coupon", 0) <= 900 and life("coupon", 30 * 86400) <= 900
    assert life("coupon", 60) < 10


def test_workers_and_replays_share_one_setup(deadheat, tmp_path, server_url):
    need("PostgreSQL")
    program = f"{sys.executable} {STORES}/deployed_service.py"
    (tmp_path / "race.toml").write_text(
        f'serve = "{program}"\nsetup = "echo >> runs.log; {program} setup"\ninstances = 1\n'
        'request = [{ method = "POST", path = "/redeem" }, { method = "POST", path = "/visit" }]'
    )
    flags = ["race.toml", "--db", server_url, "--json", "--preemptions=1"]
    first, second = (deadheat("race", *flags, "--workers=2", "--seed=1") for _ in range(2))
    replay = deadheat("replay", first.json["findings"][0]["replay"], *flags)
    assert (first.code, second.code, replay.code) == (1, 1, 1)
    assert (tmp_path / "runs.log").read_text() == "\n"
