"""The guard on real processes, which aim only at sockets and files that the test has made."""

import select
import socket
import sqlite3
import subprocess
import sys
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import pytest
from leftovers import wait_until

from deadheat.targets.guard.allow import parse_allow
from deadheat.targets.guard.guard import Guard, guarding
from deadheat.targets.guard.journal import Limits
from deadheat.targets.guard.refusals import Refusals
from deadheat.targets.seccomp import Rule
from deadheat.targets.service import shell_command
from deadheat.targets.stepping.idle_detection import Processes

IMPORTS = "import ctypes, os, sqlite3, tempfile\nfrom socket import *\n"


@pytest.fixture
def guarded(tmp_path, tmp_path_factory):
    """Runs Python code. Gives what it printed, or else its error, and what it was refused."""
    variables = {"DATABASE_URL": f"sqlite:///{tmp_path_factory.mktemp('scratch')}/scratch.db"}

    def run(code, *allow):
        variables["CODE"], allowed = IMPORTS + textwrap.dedent(code), parse_allow(allow, tmp_path)
        with guarding(allowed) as guard:
            command = f'{sys.executable} -S -c "$CODE" 2>&1'
            options = {"cwd": tmp_path, "stdout": subprocess.PIPE}
            program = shell_command(command, variables, guard, "code", **options)
            with program.output:
                printed = program.output.read().decode().splitlines()
            program.stop()
            wait_until(lambda: guard.progress() is not None)
            return "".join(printed[-1:]), Refusals(guard.journal, allowed, True).names()

    return run


def has_traffic(server, seconds=0):
    return bool(select.select([server], [], [], seconds)[0])


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (socket.SOCK_STREAM, "create_connection(to)"),
        (socket.SOCK_STREAM, "socket(AF_INET6).connect(('::ffff:127.0.0.1', to[1]))"),
        (socket.SOCK_DGRAM, "socket(type=SOCK_DGRAM).sendto(b'x', to)"),
        (socket.SOCK_DGRAM, "socket(type=SOCK_DGRAM).sendmsg([b'x'], [], 0, to)"),
        (
            socket.SOCK_DGRAM,
            "s = socket(type=SOCK_DGRAM); s.connect(to); os.write(s.fileno(), b'x')",
        ),
    ],
)
def test_each_way_to_a_port_is_refused_unless_allowed(guarded, kind, code):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            server.listen()
        address, code = (
            "{}:{}".format(*server.getsockname()),
            f"to = {server.getsockname()}\n{code}",
        )
        assert (guarded(code)[1], has_traffic(server)) == ([address], False)
        assert (guarded(code, address), has_traffic(server, 30)) == (("", []), True)


def test_a_unix_socket_is_refused_by_its_real_path(guarded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("link").symlink_to("own.sock")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("own.sock")
        server.listen()
        code = "socket(AF_UNIX).connect('link')"
        assert (guarded(code)[1], has_traffic(server)) == ([f"{tmp_path}/own.sock"], False)
        assert (guarded(code, "own.sock"), has_traffic(server)) == (("", []), True)


def test_a_run_reaches_its_own_processes_even_if_it_tries_too_early(guarded):
    code = """
    tcp, unix, udp = socket(), socket(AF_UNIX), socket(type=SOCK_DGRAM)
    tcp.bind(("127.0.0.1", 0)), unix.bind("own.sock"), udp.bind(("127.0.0.1", 0))
    assert socket().connect_ex(tcp.getsockname())
    tcp.listen(), unix.listen()
    if os.fork() == 0:
        os.setsid()
        create_connection(("localhost", tcp.getsockname()[1]))
        socket(AF_UNIX).connect("own.sock")
        socket(type=SOCK_DGRAM).sendto(b"x", udp.getsockname())
    else:
        print(os.wait()[1])
    """
    assert guarded(code) == ("0", [])


def test_learning_a_route_is_no_refusal_and_io_uring_is_absent(guarded):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        code = f"""
        getaddrinfo("localhost", {server.getsockname()[1]})
        (probe := socket(type=SOCK_DGRAM)).connect({server.getsockname()})
        ctypes.CDLL(None, use_errno=True).syscall(425, 0, 0)
        print(probe.getsockname()[0], os.strerror(ctypes.get_errno()))
        """
        assert guarded(code) == ("127.0.0.1 Function not implemented", [])


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("locking", ["normal", "exclusive"])
def test_a_database_outside_is_left_as_it_was(guarded, tmp_path, journal, locking):
    with closing(sqlite3.connect(file := tmp_path / "own.db")) as db:
        db.executescript(f"pragma journal_mode = {journal}; create table t as select 7")
    before, connect = file.read_bytes(), "db = sqlite3.connect('own.db', 0, isolation_level=None)\n"
    read = f"{connect}print(db.execute('select * from t').fetchall()); db.close()"
    write = f"{connect}db.executescript('pragma locking_mode = {locking}; delete from t')"
    assert guarded(read) == ("[(7,)]", [])
    assert guarded(write)[1] == [str(file)]
    assert (file.read_bytes(), [*tmp_path.iterdir()]) == (before, [file])
    assert (guarded(write, "own.db"), guarded(read)) == (("", []), ("[]", []))


def test_a_new_database_is_made_only_as_a_temporary_file(guarded, tmp_path):
    code = """
    def make(file):
        sqlite3.connect(file).executescript("pragma journal_mode = wal; create table t (n)")
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(dir=folder) as file:
        make(f"{folder}/cache.db"), make(file.name)
    os.mkdir("data", 0o700)
    make("data/new.db")
    """
    assert guarded(code)[1] == [f"{tmp_path}/data/new.db"]
    assert [*(tmp_path / "data").iterdir()] == []


def test_a_process_that_waits_for_the_guard_is_not_idle(tmp_path):
    held, go_on, processes = threading.Event(), threading.Event(), Processes()

    def answer_late(listener, call, command):
        if call.name == "pwrite":
            held.set()
            go_on.wait(60)
        # The guard then answers it.
        return False

    limits = Limits(parse_allow((), tmp_path), str(tmp_path / "journal"))
    with closing(Guard(limits, [Rule("pwrite")], answer_late)) as guard:
        code = "import os, time; os.pwrite(os.memfd_create('x'), b'x', 0); time.sleep(60)"
        variables = {"DATABASE_URL": f"sqlite:///{tmp_path}/scratch.db"}
        program = shell_command(f'{sys.executable} -S -c "{code}"', variables, guard, "code")
        try:
            processes.watch(program.pid)
            processes.guard_progress = guard.progress
            assert held.wait(60)
            assert not any(processes.are_idle() for _ in range(200))
            go_on.set()
            wait_until(processes.are_idle)
        finally:
            go_on.set()
            program.stop()
