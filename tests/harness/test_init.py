"""`deadheat init`, and what it writes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from node_packages import EXAMPLE, SQLITE_EXAMPLE, node_modules, npm
from paths import ROOT

from deadheat.harness.cli import main
from deadheat.models.result import ENGINES
from deadheat.stress.subjects.service.race_file import read_race_file

CORE = {"claims": "one-winner", "transcript": "contiguous-batch", "own": "matches-model"}
EXAMPLES = {"postgres": EXAMPLE, "sqlite": SQLITE_EXAMPLE}


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("deadheat.harness.cli.interrupt_on_signals", lambda: None)

    def run(*args):
        code = main(["init", *args])
        return code, "".join(capsys.readouterr())

    return run


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def test_with_no_arguments_it_writes_a_python_claim_store(init, tmp_path):
    code, said = init()
    assert code == 0
    assert set(tree(tmp_path)) == {"claims_store.py", "test_claims_store.py"}
    assert "  deadheat check claims_store.py:Store\n  pytest test_claims_store.py\n" in said


def test_in_a_node_project_it_writes_typescript_and_leaves_the_package_alone(init, tmp_path):
    (tmp_path / "package.json").write_text("{}")
    code, said = init()
    assert (code, tree(tmp_path)["package.json"]) == (0, b"{}")
    assert "claims-store/src/store.ts" in tree(tmp_path)
    assert "  cd claims-store\n" in said


@pytest.mark.parametrize("example", ["django_shop", "fastapi_shop", "express_shop"])
def test_in_a_web_project_it_writes_a_race_file_and_never_overwrites_one(init, tmp_path, example):
    original = ROOT / "examples" / "applications" / example
    left_out = shutil.ignore_patterns("race.toml", "node_modules", ".deadheat")
    copy = shutil.copytree(original, tmp_path / "app", ignore=left_out)
    assert init("app")[0] == 0
    ours, real = (read_race_file(each / "race.toml") for each in (copy, original))
    assert ours.serve == real.serve and ours.setup == real.setup.partition(" &&")[0]
    assert [it.path for it in ours.request] == [real.request[0].path.replace("X", "1")]
    before = tree(copy)
    assert (init("app")[0], tree(copy)) == (2, before)
    assert init("app", "--contract", "claims")[0] == 0


def test_it_knows_rails(init, tmp_path):
    routes = "resources :orders\npost 'coupons/:id/redeem', to: 'coupons#redeem'"
    files = {"bin/rails": "#!", "db/schema.rb": "#", "config/routes.rb": routes}
    for name, text in {**files, "config/database.yml": "adapter: sqlite3"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert init()[0] == 0
    file = read_race_file(tmp_path / "race.toml")
    assert (file.setup, file.database) == ("bin/rails db:schema:load", "sqlite")
    assert [each.path for each in file.request] == ["/coupons/1/redeem", "/orders"]


def test_it_makes_the_folder_named_and_both_contracts_fit_in_one(init, tmp_path):
    assert "  cd 'a b/c'\n" in init("a b/c")[1]
    assert init("a b/c", "--contract", "transcript")[0] == 0
    assert len(tree(tmp_path / "a b/c")) == 4


@pytest.mark.parametrize(
    ("language", "obstacle", "make"),
    [
        ("python", "test_claims_store.py", lambda path: path.write_text("mine")),
        ("python", "test_claims_store.py", lambda path: path.symlink_to("nowhere")),
        ("python", "claims_store.py", Path.mkdir),
        ("typescript", "claims-store", lambda path: path.write_text("mine")),
    ],
    ids=["a file", "a dangling link", "a folder", "a file where a folder must be"],
)
def test_it_writes_nothing_if_anything_is_in_the_way(init, tmp_path, language, obstacle, make):
    make(tmp_path / obstacle)
    before = tree(tmp_path)
    code, said = init("--language", language)
    assert (code, tree(tmp_path)) == (2, before)
    assert obstacle in said and "deadheat init DIR" in said


def test_a_failure_half_way_takes_back_what_was_written(init, tmp_path):
    code, said = init("new/" + "x" * 300)
    assert (code, tree(tmp_path)) == (2, {})
    assert "Nothing was written" in said


@pytest.mark.parametrize(("contract", "engine"), [("claims", "explore"), ("transcript", "model")])
def test_the_python_store_passes_its_own_test_on_both_databases(
    init, tmp_path, server_url, contract, engine
):
    init("--contract", contract)
    # The generated test names no flags, so it takes the project's.
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.deadheat]\nengine = "{engine}"\npreemptions = 1\nactors = 2\nseed = 1\n'
        f'db = ["sqlite", "{server_url}"]\n'
    )
    command = [sys.executable, "-m", "pytest", "-v", f"test_{contract}_store.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"test_{contract}[{CORE[contract]}] PASSED" in done.stdout
    (report,) = tmp_path.glob(".deadheat/**/report.json")
    runs = json.loads(report.read_text())["runs"]
    assert {run["database"] for run in runs if run["operations"]} == {"sqlite", "postgres"}


def test_the_python_queue_keeps_its_promises_on_both_databases(init, deadheat, server_url):
    init("--contract", "queue")
    flags = ["--db=sqlite", f"--db={server_url}", "--engine=model", "--seed=1", "--json"]
    done = deadheat("check", "queue_store.py:Store", *flags)
    held = {name for name, status in done.json["invariants"].items() if status == "held"}
    assert done.code == 0 and held >= {"redelivery", "fenced-ack", "fenced-fail", "fenced-extend"}


def test_a_contract_of_ones_own_passes_the_commands_that_are_printed(
    init, deadheat, tmp_path, server_url
):
    code, said = init("--contract", "own")
    assert code == 0
    assert set(tree(tmp_path)) == {"own_contract.py", "own_store.py", "test_own_store.py"}
    (tmp_path / "pyproject.toml").write_text(
        f'[tool.deadheat]\nseed = 1\nactors = 2\npreemptions = 1\nrounds = 3\ndb = "{server_url}"'
    )
    check, test = (line.split() for line in said.partition("Next:\n")[2].splitlines()[:2])
    done = deadheat(*check[1:], "--json")
    assert done.code == 0, done.out + done.err
    assert [run["engine"] for run in done.json["runs"] if run["operations"]] == [*ENGINES]
    done = deadheat("load", *check[2:], "--claimers=2", "--duration=1", "--json")
    assert (done.code, done.json["invariants"]["matches-model"]) == (0, "held"), done.err

    store = tmp_path / "own_store.py"
    store.write_text(store.read_text().replace("units >= %s", "units > %s"))
    done = subprocess.run([sys.executable, "-m", *test], capture_output=True, timeout=500)
    assert b"FAILED test_own_store.py::test_own[matches-model]" in done.stdout


@pytest.fixture
def package(init, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def make(contract, database="postgres"):
        init("--contract", contract, "--language", "typescript", "--db", database)
        folder = tmp_path / f"{contract}-store"
        (folder / "node_modules").symlink_to(node_modules(EXAMPLES[database]))
        return folder

    return make


@pytest.mark.parametrize("contract", CORE)
def test_the_typescript_store_passes_its_own_test(package, server_url, contract):
    folder = package(contract)
    said = npm(folder, "test", "--", "--db", server_url, "--engine", "model", "--seed", "1")
    assert CORE[contract] in said
    report = json.loads((folder / ".deadheat/report.json").read_text())
    assert report["invariants"][CORE[contract]] == "held"


def test_the_typescript_test_fails_on_a_run_that_was_cut_short(package, server_url):
    with pytest.raises(AssertionError, match="budget"):
        npm(package("claims"), "test", "--", "--db", server_url, "--budget", "0.001")


@pytest.mark.parametrize("contract", CORE)
def test_the_sqlite_store_passes_its_own_test(package, contract):
    engine = "model" if contract == "transcript" else "explore"
    flags = ["--db=sqlite", f"--engine={engine}", "--actors=2", "--preemptions=1", "--seed=1"]
    assert CORE[contract] in npm(package(contract, "sqlite"), "test", "--", *flags)


def test_a_committed_replay_file_is_a_test_under_node_and_vitest(package, deadheat):
    folder = package("claims", "sqlite")
    (folder / "pyproject.toml").write_text('[tool.deadheat]\nengine = "model"\ndb = "sqlite"')
    built = folder / "dist/store.js"
    npm(folder, "run", "build")
    built.write_text(built.read_text().replace("decide.immediate()", "decide()"))
    target = ("exec:node dist/store.js", "--engine=explore", "--fail-fast", "--out=races")
    assert deadheat("check", *target, cwd=folder).code == 1
    (replay,) = folder.glob("races/*.replay.json")
    runners = [["node", "--test"], ["node_modules/.bin/vitest", "run"]]
    for command in runners:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert (done.returncode, replay.name in done.stdout + done.stderr) == (1, True), command
    npm(folder, "run", "build")
    assert subprocess.run(runners[1], cwd=folder, capture_output=True).returncode == 0


def test_without_the_command_the_typescript_test_says_how_to_install_it(package):
    folder = package("claims")
    npm(folder, "run", "build")
    command = [shutil.which("node"), "dist/store.test.js"]
    done = subprocess.run(command, cwd=folder, env={"PATH": ""}, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "pipx install" in line, "uv tool install" in line) == (2, True, True)


@pytest.mark.parametrize(("database", "example"), EXAMPLES.items())
def test_the_typescript_starter_agrees_with_the_example(package, database, example):
    """The tests above borrow the example's packages, which proves nothing if these drift."""
    folder = package("claims", database)
    starter, example = (json.loads((f / "package.json").read_text()) for f in (folder, example))
    for kind in ("dependencies", "devDependencies"):
        assert starter[kind].items() <= example[kind].items()
    assert (folder / "src/protocol.ts").read_text() == (EXAMPLE / "src/protocol.ts").read_text()
