"""The generator's share of a latency, and the number of its workers."""

import subprocess
import sys

import pytest

from deadheat.stress.load.locust_process import default_workers
from deadheat.targets import cores

PROGRAM = """
from gevent import monkey
monkey.patch_all()
import socket, sys, time
import gevent
from psycopg import waiting
from deadheat.stress.load.generator_wait import WAIT_SAMPLER
from deadheat.stress.load.psycopg_gevent import make_psycopg_yield

def query():
    yield waiting.WAIT_R

def call():
    start = time.monotonic_ns()
    assert WAIT_SAMPLER.begin() and not WAIT_SAMPLER.begin()
    waiting.wait(query(), ours.fileno())
    waited = WAIT_SAMPLER.end()
    print(time.monotonic_ns() - start - waited, waited)

def another_user():
    end = time.monotonic() + 0.05
    while time.monotonic() < end:
        pass

def reply():
    server.send(b"x")

make_psycopg_yield()
ours, server = socket.socketpair()
gevent.joinall([gevent.spawn(globals()[name]) for name in sys.argv[1:]], raise_error=True)
"""


def parts_of_the_latency(*order):
    command = [sys.executable, "-c", PROGRAM, *order]
    done = subprocess.run(command, capture_output=True, text=True, timeout=50, check=True)
    return [int(nanoseconds) / 1e9 for nanoseconds in done.stdout.split()]


def test_another_users_time_is_the_generators_only_once_the_reply_has_come():
    _, in_generator = parts_of_the_latency("call", "reply", "another_user")
    in_store, _ = parts_of_the_latency("call", "another_user", "reply")
    assert in_generator >= 0.05 and in_store >= 0.05


@pytest.mark.parametrize(
    ("usable", "claimers", "workers"), [(1, 16, 1), (2, 16, 1), (8, 16, 4), (8, 1, 1), (96, 256, 8)]
)
def test_the_number_of_workers_follows_the_cores(monkeypatch, usable, claimers, workers):
    monkeypatch.setattr(cores, "usable", lambda: list(range(usable)))
    assert default_workers(claimers) == workers
