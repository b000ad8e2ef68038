"""Real databases for every test, and the command as a user runs it."""

import json
import subprocess
from dataclasses import dataclass

import pytest
from forked_command import FORKED_COMMANDS, run_forked
from paths import DEADHEAT
from programs import list_what_was_left_out, need

from deadheat.targets import cores
from deadheat.targets.database_kinds import open_databases

# Our own plugin would run the replay files there, and they are meant to fail.
collect_ignore = ["stored"]


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path_factory):
    # Shared by all runs, since filling it takes each of them most of a second.
    monkeypatch.setenv(
        "HYPOTHESIS_STORAGE_DIRECTORY", str(tmp_path_factory.getbasetemp() / "cache")
    )
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More than one for each core, since tests often wait for a service's timers and timeouts."""
    return len(cores.usable()) * 3 // 2


def pytest_terminal_summary(terminalreporter):
    list_what_was_left_out(terminalreporter)


@pytest.fixture(scope="session")
def postgres():
    """For a test in which the product starts a server of its own."""
    need("PostgreSQL")


@pytest.fixture(scope="session")
def postgres_server(postgres):
    """One private server for each xdist worker."""
    with open_databases("postgres") as server:
        yield server


@pytest.fixture(scope="session")
def server_url(postgres_server):
    """For `--db`: it spares a test the start of a server of its own."""
    return postgres_server.private.url


@pytest.fixture
def postgres_url(postgres_server):
    with postgres_server.scratch() as database:
        yield database.url


@pytest.fixture(scope="session")
def mysql():
    """MariaDB, or the server in DEADHEAT_MYSQL_BIN."""
    need("MariaDB or MySQL")


@pytest.fixture(scope="session")
def mysql_server(mysql):
    with open_databases("mysql") as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server_url(mysql_server):
    return mysql_server.private.url


@pytest.fixture
def mysql_url(mysql_server):
    with mysql_server.scratch() as database:
        yield database.url


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def violated(self):
        return {name for name, status in self.json["invariants"].items() if status == "violated"}


@pytest.fixture
def deadheat(tmp_path):
    """Runs the command in the test's own folder."""

    def run(*args, cwd=tmp_path, timeout=500, **options):
        args = [*map(str, args)]
        if args and args[0] in FORKED_COMMANDS and not options:
            done = run_forked(args, cwd, timeout)
        else:
            options |= {"cwd": cwd, "timeout": timeout}
            done = subprocess.run([*DEADHEAT, *args], capture_output=True, text=True, **options)
        assert "deadheat: this is a bug" not in done.stderr, done.stderr
        assert "The engine itself failed" not in done.stdout, done.stdout
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run
