"""Starting, watching and stopping child processes."""

import fcntl
import subprocess
import sys

import pytest

from deadheat.targets.processes import Fork, Program, end_of_log


def test_a_program_that_heeds_its_input_ends_by_itself():
    program = Program(["sh", "-c", "read status; exit $status"])
    assert program.ending() is None
    assert program.stop(60, last_input=b"7\n") == program.stop() == 7
    assert program.ending() == "exited with status 7"


def test_a_program_that_does_not_is_killed_with_what_it_started():
    program = Program(["sh", "-c", "sleep 600 & echo started; wait"], stdout=subprocess.PIPE)
    with program.output as output:
        assert output.readline() == b"started\n"
        program.stop(0.01)
        assert output.read() == b""
    assert program.ending() == "crashed (SIGKILL)"


def test_a_fork_never_returns_into_its_parent():
    assert Fork(lambda: 3).wait() == 3
    assert Fork(lambda: 1 // 0).wait() == 70


# Giving back this much memory delays its end, and the kernel closes its files only after that.
HOLDS_A_LOCK = """
import fcntl, os, signal, sys
file, memory = open(sys.argv[1], "w"), b"x" * 300_000_000
fcntl.lockf(file, fcntl.LOCK_EX)
print(os.getpid(), flush=True)
signal.pause()
"""


def test_once_a_program_is_stopped_the_locks_of_its_children_are_free(tmp_path, monkeypatch):
    # Some builds of Python lack it.
    monkeypatch.delattr("os.pidfd_open", raising=False)
    lock = tmp_path / "lock"
    wrapped = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", HOLDS_A_LOCK, lock]
    program = Program(wrapped, stdout=subprocess.PIPE)
    with program.output:
        holder = int(program.output.readline())
    program.stop()
    with lock.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert holder != program.pid


@pytest.mark.parametrize(
    ("crash", "shown"),
    [
        ("panic: bad setting\n\ngoroutine 1 [running]:", "panic: bad setting"),
        ('Traceback (most recent call last):\n  File "a.py"\nKeyError: 1', "KeyError: 1"),
        ("TypeError: no x\n    at f (/a.js:1:2)\n    at g (/a.js:3:4)", "TypeError: no x"),
        ('Exception in thread "main" a.B: no\n\tat a.C.d(C.java:1)', "a.B: no"),
        ("thread 'main' panicked at a.rs:1:2:\nno config", "no config"),
        ("a.rb:1:in `b': no config (KeyError)\n\tfrom c.rb:2", "no config (KeyError)"),
    ],
)
def test_the_end_of_a_log_comes_with_the_crash_that_is_far_above_it(crash, shown):
    assert shown in end_of_log(f"starting\n{crash}\n" + "more\n" * 9000)
    assert "Further up" not in end_of_log("more\n" * 9000 + crash)
