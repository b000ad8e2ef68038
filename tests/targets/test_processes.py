"""Starting, watching and stopping child processes."""

import subprocess

from deadheat.targets.processes import Fork, Program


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
