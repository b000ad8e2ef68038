"""pgqueuer as a queue: an entrypoint is a queue, and an attempt lives as long as its heartbeat."""

import asyncio
import json
import uuid
from datetime import timedelta

import asyncpg
from pgqueuer import AsyncpgDriver, Job, Queries
from pgqueuer.ports.repository import EntrypointExecutionParameter


class PgQueuer:
    ttl = timedelta(seconds=30)

    def __init__(self, url):
        connection = asyncio.get_event_loop().run_until_complete(asyncpg.connect(url))
        self.jobs, self.manager = Queries(AsyncpgDriver(connection)), uuid.uuid4()

    async def setup(self):
        await self.jobs.install()

    async def put_once(self, queue, job):
        key = json.dumps([queue, job])
        ids = await self.jobs.enqueue(queue, job.encode(), dedupe_key=key, on_conflict="skip")
        return ids != [None]

    put = put_once

    async def take_many(self, queue, worker, limit):
        entrypoints = {queue: EntrypointExecutionParameter(concurrency_limit=0)}
        taken = await self.jobs.dequeue(limit, entrypoints, self.manager, None, self.ttl)
        return [{"job": job.payload.decode(), "receipt": job.id} for job in taken]

    async def take(self, queue, worker):
        return next(iter(await self.take_many(queue, worker, 1)), None)

    async def ack(self, queue, worker, job, receipt):
        await self.jobs.log_jobs([(Job.model_construct(id=receipt), "successful", None)])

    async def fail(self, queue, worker, job, receipt):
        await self.jobs.retry_job(Job.model_construct(id=receipt), timedelta(0), None)

    async def extend(self, queue, worker, job, receipt):
        await self.jobs.update_heartbeat([receipt])

    async def advance(self, seconds):
        sql = "update pgqueuer set heartbeat = heartbeat - $1::interval"
        await self.jobs.driver.execute(sql, timedelta(seconds=seconds))
