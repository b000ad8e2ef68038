"""What a finding of a service shows: its source lines, its values, its crash, and one screen."""

import json
import re
import subprocess
import sys

import pytest
from node_packages import SQLITE_EXAMPLE, node_modules
from paths import STORES

from deadheat.targets.preload.log import VARIABLE, preloading

PYTHON, NODE = STORES / "python_shop.py", STORES / "node_shop/shop.mjs"
COUPON = "create table coupon (id int primary key, uses int); insert into coupon values (1, 0)"


@pytest.fixture
def race(deadheat, tmp_path, server_url, monkeypatch):
    # Where a line breaks depends on this, and xdist's workers have it set to 80.
    monkeypatch.setenv("COLUMNS", "120")

    def run(command, db="postgres", paths=("one",), seed=COUPON, top="", key="serve"):
        text = f'seed = "{seed}"\n{top}\n'
        if key == "serve":
            text += f'serve = "{command}"\ninstances = {1 + (db == "sqlite")}\n'
        for path in paths:
            call = f'method = "POST"\npath = "/{path}"' if key == "serve" else f'run = "{command}"'
            text += f'[[request]]\nname = "{path}"\n{call}\n'
        (tmp_path / "race.toml").write_text(text)
        flags = ["--db", server_url if db == "postgres" else db, "--seed=1", "--preemptions=1"]
        done = deadheat("race", "race.toml", *flags, "--pair", paths[0], paths[-1])
        assert done.code == 1, done.out + done.err
        return json.loads((tmp_path / ".deadheat/report.json").read_text())["findings"][0], done.out

    return run


def line(file, comment):
    lines = file.read_text().splitlines()
    [number] = [n for n, text in enumerate(lines, 1) if text.endswith(f" {comment}")]
    return f"{file.name}:{number}"


def steps(finding, word, actors="ab"):
    found = [
        it for it in finding["steps"] if re.search(rf"(?i)\b{word}\b.*coupon", it.get("sql", ""))
    ]
    return [each for each in found if each["actor"] in actors]


def nearest(finding, word, actors="ab"):
    return {it.get("source", "").partition(",")[0] for it in steps(finding, word, actors)}


@pytest.mark.parametrize(
    ("driver", "db"),
    [
        *((each, "postgres") for each in ("psycopg", "psycopg_async", "psycopg2", "asyncpg")),
        *((each, db) for each in ("alchemy", "django") for db in ("postgres", "sqlite")),
        ("sqlite", "sqlite"),
    ],
)
def test_each_statement_of_a_python_service_has_its_line(race, driver, db):
    finding, out = race(f"{sys.executable} {PYTHON} {driver}", db)
    assert nearest(finding, "select") == {line(PYTHON, f"{driver} read")}, out
    assert nearest(finding, "update") == {line(PYTHON, f"{driver} write")}, out
    assert {it["result"] for it in steps(finding, "select")} == {
        "1 row" if driver == "django" else "0"
    }
    assert "POST /one, sent twice, leaves coupon.uses at 1 instead of 2.\n" in out
    assert "Likely cause: lost update" in out


@pytest.mark.parametrize(("driver", "db"), [("psycopg", "postgres"), ("sqlite", "sqlite")])
def test_a_command_has_its_lines_and_their_caller(race, driver, db):
    finding, out = race(f"{sys.executable} {PYTHON} {driver} once", db, key="run")
    [source] = {each["source"] for each in steps(finding, "update")}
    assert source.startswith(f"{line(PYTHON, f'{driver} write')}, from {PYTHON.name}:"), out
    assert ", run twice, leaves" in out


@pytest.mark.parametrize("driver", ["postgres", "sequelize", "knex", "drizzle"])
def test_each_statement_of_a_node_service_has_its_line(race, driver):
    node_modules(NODE.parent)
    finding, out = race(f"node {NODE} {driver}")
    assert nearest(finding, "select") == {line(NODE, f"{driver} read")}, out
    assert nearest(finding, "update") == {line(NODE, f"{driver} write")}, out


def test_a_node_service_on_sqlite_has_its_statements(race):
    package = node_modules(SQLITE_EXAMPLE) / "better-sqlite3"
    finding, out = race(f"BETTER_SQLITE={package} node {NODE} sqlite", "sqlite")
    assert nearest(finding, "update") == {line(NODE, "sqlite write")}, out
    assert {each["result"] for each in steps(finding, "select")} == {"0"}


def test_a_helper_is_named_with_its_caller(race):
    node_modules(NODE.parent)
    finding, out = race(f"node {NODE} pg")
    wanted = f"{line(NODE, 'pg helper')}, from {line(NODE, 'pg write')}"
    assert {each["source"] for each in steps(finding, "update")} == {wanted}, out


def test_the_same_sql_on_one_connection_keeps_each_requests_own_line(race):
    node_modules(NODE.parent)
    finding, out = race(f"node {NODE} queue", paths=("one", "two"))
    for actor, name in (("a", "one"), ("b", "two")):
        assert nearest(finding, "select", actor) == {line(NODE, f"{name} read")}, out
        assert nearest(finding, "update", actor) == {line(NODE, f"{name} write")}, out
    assert "POST /one, sent together with POST /two, leaves coupon.uses at " in out


def test_without_a_preload_the_frameworks_comments_give_the_source(race):
    finding, out = race(f"{sys.executable} -E {PYTHON} tagged")
    assert nearest(finding, "select") == {"app/shop.rb:7"}
    assert nearest(finding, "update") == {"coupons#redeem"}
    assert "/*" not in out + json.dumps(finding["steps"])


@pytest.mark.parametrize(
    ("program", "db", "error"),
    [
        (PYTHON, "postgres", "UniqueViolation"),
        (PYTHON, "sqlite", "IntegrityError"),
        (NODE, "postgres", "duplicate key"),
    ],
)
def test_a_500_has_its_statement_and_its_traceback(race, tmp_path, program, db, error):
    if program == NODE:
        node_modules(NODE.parent)
    command = f"{'node' if program == NODE else sys.executable} {program} crash"
    finding, out = race(command, db, top='env = { API_TOKEN = "zq81-not-for-reports" }')
    assert re.search("POST /one, sent twice, crashes: [ab] got HTTP 500", out), out
    assert re.search(r"(?s)insert into coupon.*→ error .*(?i:unique)", out), out
    number = line(program, "crash write").partition(":")[2]
    assert re.search(rf"log has:\n.*{error}.*\n(.*\n)?.*{program.name}\D+{number}\b", out), out
    page = (tmp_path / ".deadheat/report.html").read_text()
    assert error in finding["traceback"] and error in page
    for text in (out, page, json.dumps(finding)):
        assert not re.search(r"zq81|Failure|Answer|sitecustomize|preload\.cjs", text)


def test_a_long_finding_fits_one_screen_and_the_report_has_the_rest(race, tmp_path):
    wide = ", ".join(f"note{n} text default '<b>{'x' * 40}'" for n in range(20))
    seed = (
        f"create table account (id int, password text, {wide}, shipped date); "
        "insert into account (id, password) values (7, 'hunter22'); "
        "create table hit_counter (hits int); insert into hit_counter values (0)"
    )
    finding, out = race(f"{sys.executable} {PYTHON} stamp", seed=seed)
    shown = out[out.index("FAIL race") : out.index("Repeated")].splitlines()
    assert len(shown) < 40, out
    assert shown[2] == (
        '  account.shipped is "2020-01-03" where id = 7; one after the other leaves "2020-01-02"'
    )
    assert re.search(rf"→ true\n +◄ this read goes stale\n +at {line(PYTHON, 'stamp read')}", out)
    assert re.search(r"\(\d\d other statements are in the report\)", out)
    for number in re.findall(r"step\s(\d+)", finding["cause"]):
        assert re.search(rf"(?m)^ *{number}  ", out)
    assert [each["table"] for each in finding["rows"]] == ["account", "hit_counter"]
    page = (tmp_path / ".deadheat/report.html").read_text()
    assert "<mark>&#34;2020-01-03&#34;</mark>" in page and "<b>x" not in page
    assert "hunter22" not in out + page + json.dumps(finding) and "→ ***" in page


def test_the_preload_leaves_the_path_and_the_applications_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWN = True")
    code = "import sys, sqlite3, sitecustomize; print(sitecustomize.OWN, sys.path)"
    plain = {"PYTHONPATH": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", code], env=each, capture_output=True, check=True)
        for each in (plain, preloading({**plain, VARIABLE: str(tmp_path / "log")}))
    )
    assert (first.stdout, first.stderr) == (second.stdout, second.stderr)
    assert not (tmp_path / "log").exists()
