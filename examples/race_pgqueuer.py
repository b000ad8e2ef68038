"""pgqueuer 1.3.2 runs two jobs at once under a concurrency limit of 1. 1.4.0 does not."""

import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

import asyncpg
from pgqueuer import AsyncpgDriver, Queries
from pgqueuer.ports.repository import EntrypointExecutionParameter

from deadheat.stress import race


@asynccontextmanager
async def queue(url):
    connection = await asyncpg.connect(url)
    try:
        yield Queries(AsyncpgDriver(connection))
    finally:
        await connection.close()


async def setup(url):
    async with queue(url) as jobs:
        await jobs.install()
        await jobs.enqueue(["send", "send"], [b"first", b"second"], [0, 0])


async def worker(url):
    limits = {"send": EntrypointExecutionParameter(concurrency_limit=1)}
    async with queue(url) as jobs:
        return len(await jobs.dequeue(1, limits, uuid.uuid4(), None, timedelta(minutes=5)))


def test_one_job_runs_at_a_time():
    print(race(setup, worker, worker, check=lambda results: sum(results) == 1))
