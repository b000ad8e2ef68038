"""`deadheat race` on MySQL, through PyMySQL and Node's mysql2."""

import json
import sys

import pytest
from node_packages import node_modules
from paths import STORES

PYTHON, NODE = STORES / "python_shop.py", STORES / "node_shop/shop.mjs"
COUPON = "create table coupon (id int primary key, uses int); insert into coupon values (1, 0)"
#: It takes the database in pieces, as many applications do.
MIGRATE = """
import os, sys, pymysql
host, port, user, password, name = (os.environ[f"DB_{n}"] for n in range(5))
db = pymysql.connect(
    host=host, port=int(port), user=user, password=password, database=name, ssl_disabled=True
)
assert os.environ["JDBC"].startswith(f"jdbc:mysql://{host}:{port}/{name}?user={user}&password=")
cursor = db.cursor()
if sys.argv[1:]:
    cursor.execute("select v from t")
    sys.exit(f"rows: {cursor.fetchall()}")
for sql in open("schema.sql"):
    cursor.execute(sql)
db.commit()
"""


def line(file, comment):
    lines = file.read_text().splitlines()
    [number] = [n for n, text in enumerate(lines, 1) if text.endswith(f" {comment}")]
    return f"{file.name}:{number}"


@pytest.fixture
def write(tmp_path):
    def write(driver, top=""):
        command = f"{sys.executable} {PYTHON}"
        if driver != "pymysql":
            node_modules(NODE.parent)
            command = f"node {NODE}"
        (tmp_path / "race.toml").write_text(
            f'database = "mysql"\nserve = "{command} {driver}"\nseed = "{COUPON}"\ninstances = 1\n'
            f'request = [{{ name = "redeem", method = "POST", path = "/" }}]\n{top}'
        )

    return write


def sources(finding, verb):
    steps = (each for each in finding["steps"] if each.get("sql", "").startswith(verb))
    return {each.get("source", "").partition(",")[0] for each in steps}


@pytest.mark.parametrize(("driver", "file"), [("pymysql", PYTHON), ("mysql2", NODE)])
def test_a_lost_update_is_found_replayed_and_passed_once_fixed(deadheat, write, db, driver, file):
    write(driver)
    # With no --db, the file's own word starts a private server.
    done = deadheat("race", "race.toml", "--seed=1", "--preemptions=1", "--json")
    assert done.code == 1, done.out + done.err
    [finding] = done.json["findings"]
    assert finding["database"] == "mysql" and "InnoDB" in finding["cause"]
    assert sources(finding, "select") == {line(file, f"{driver} read")}
    assert sources(finding, "update") == {line(file, f"{driver} write")}
    assert {it["result"] for it in finding["steps"] if it.get("sql", "").startswith("sel")} == {"0"}
    replay = ["replay", finding["replay"], "race.toml", "--db", db]
    assert deadheat(*replay).code == 1
    write(driver, 'env.LOCK = " for update"')
    done = deadheat(*replay)
    assert done.code == 0, done.out + done.err


def test_a_pool_of_one_keeps_each_line_and_shows_prepared_values(deadheat, write, db):
    write("mysql2_pool")
    done = deadheat("race", "race.toml", "--db", db, "--seed=1", "--preemptions=1", "--json")
    [finding] = done.json["findings"]
    assert sources(finding, "select") == {line(NODE, "mysql2_pool read")}
    assert sources(finding, "update") == {line(NODE, "mysql2_pool write")}
    values = [it["parameters"] for it in finding["steps"] if it.get("sql", "").startswith("update")]
    assert [each[1:] for each in values] == [["é", "NULL"]] * 2


def test_an_invariant_judges_and_may_not_write(deadheat, write, db):
    write("pymysql", 'invariants = ["select 1 from coupon where uses = 1"]')
    done = deadheat("race", "race.toml", "--db", db, "--seed=1", "--preemptions=1")
    assert done.code == 1, done.out + done.err
    write("pymysql", 'invariants = ["delete from coupon"]')
    done = deadheat("race", "race.toml", "--db", db)
    assert done.code == 2 and "READ ONLY" in done.err, done.err


def test_setup_gets_the_pieces_and_is_reused_until_it_changes(deadheat, db, tmp_path):
    parts = ("host", "port", "user", "password", "name")
    env = {f"DB_{n}": f"${{database.{part}}}" for n, part in enumerate(parts)}
    env["JDBC"] = "${database.jdbc}"
    (tmp_path / "migrate.py").write_text(MIGRATE)
    (tmp_path / "race.toml").write_text(
        f'setup = "{sys.executable} -P migrate.py"\nrequest = [{{ run = "true" }}]\n'
        f'before = [{{ run = "{sys.executable} migrate.py show" }}]\n'
        + "".join(f"env.{name} = {json.dumps(value)}\n" for name, value in env.items())
    )
    for value, is_reused in (("a", False), ("a", True), ("b", False)):
        if not is_reused:
            schema = f"create table t (v text)\ninsert into t values ('{value}')"
            (tmp_path / "schema.sql").write_text(schema)
        said = deadheat("race", "race.toml", "--db", db).err
        assert f"rows: (('{value}',),)" in said and ("Reusing" in said) == is_reused, said
