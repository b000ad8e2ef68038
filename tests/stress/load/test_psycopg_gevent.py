"""psycopg under gevent, in a process of its own since gevent changes it for good."""

import subprocess
import sys

PROGRAM = """
import socket
from psycopg import waiting
from deadheat.stress.load.psycopg_gevent import make_psycopg_yield

def resumed_with():
    return (yield waiting.WAIT_R)

make_psycopg_yield()
quiet, peer = socket.socketpair()
print(waiting.wait(resumed_with(), quiet.fileno(), interval=0.01))
peer.send(b"x")
print(waiting.wait(resumed_with(), quiet.fileno(), interval=60))
"""


def test_a_wait_is_resumed_after_its_interval_or_when_its_socket_is_ready():
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=50
    )
    assert done.stdout.split() == ["0", "1"], done.stderr
