"""Looking into a program while one of its system calls is held."""

import fcntl
import select
import subprocess
import sys
from contextlib import closing

import pytest

from deadheat.targets import seccomp
from deadheat.targets.file_locks import held_locks
from deadheat.targets.processes import read_bytes

pytestmark = pytest.mark.skipif(seccomp.why_unavailable() is not None, reason="needs seccomp")

PROGRAM = """
import fcntl, os, sys
file = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
fcntl.lockf(file, fcntl.LOCK_SH, 2, 120)
fcntl.lockf(file, fcntl.LOCK_EX, 0, 500)
os.pwrite(file, b"held back", 0)
"""


@pytest.mark.parametrize("may_copy_memory", [True, False])
def test_a_held_call_shows_its_memory_its_files_and_its_locks(tmp_path, may_copy_memory):
    file = str(tmp_path.resolve() / "file")
    program, listener = seccomp.start_filtered(
        lambda: subprocess.Popen([sys.executable, "-S", "-c", PROGRAM, file]),
        [seccomp.Rule("pwrite")],
    )
    with program, closing(listener):
        assert select.select([listener], [], [], 60)[0]
        call = listener.receive()
        if not may_copy_memory:
            # Some containers forbid process_vm_readv.
            call.memory._copy = lambda *arguments: -1
        assert call.read(1, 9) == b"held back"
        with pytest.raises(OSError):
            call.read_at(0, 8)
        assert call.file() == file and file in call.open_files()
        assert set(held_locks(read_bytes(call.fdinfo()))) == {
            (fcntl.F_RDLCK, range(120, 122)),
            (fcntl.F_WRLCK, range(500, 2**63)),
        }
        listener.answer(call)
        assert program.wait(60) == 0
