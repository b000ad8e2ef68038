"""procrastinate as a queue. Heartbeats belong to workers, so each attempt registers as a worker."""

import asyncio
from datetime import UTC, datetime

from procrastinate import App, PsycopgConnector, exceptions, jobs
from psycopg.errors import RaiseException


class Procrastinate:
    # A queue's name is part of a notification channel's, which has at most 63 bytes.
    ttl, ids = 30, "[ -~]{1,40}"

    def __init__(self, url):
        self.app = App(connector=PsycopgConnector(conninfo=url, min_size=1, max_size=1))
        self.jobs, self.sql = self.app.job_manager, self.app.connector.execute_query_async
        asyncio.get_event_loop().run_until_complete(self.app.connector.open_async())

    async def setup(self):
        await self.app.schema_manager.apply_schema_async()

    async def put(self, queue, job):
        await self.app.configure_task("work", queue=queue).defer_async(id=job)

    async def take(self, queue, worker):
        job = await self.jobs.fetch_job([queue], await self.jobs.register_worker())
        return job and {"job": job.task_kwargs["id"], "receipt": [job.id, job.worker_id]}

    async def ack(self, queue, worker, job, receipt):
        return await landed(
            self.jobs.finish_job_by_id_async(receipt[0], jobs.Status.SUCCEEDED, True)
        )

    async def fail(self, queue, worker, job, receipt):
        return await landed(self.jobs.retry_job_by_id_async(receipt[0], datetime.now(UTC)))

    async def extend(self, queue, worker, job, receipt):
        await self.jobs.update_heartbeat(receipt[1])

    async def reap(self, queue):
        for job in await self.jobs.get_stalled_jobs(queue=queue, seconds_since_heartbeat=self.ttl):
            await landed(self.jobs.retry_job(job))

    async def advance(self, seconds):
        sql = """update procrastinate_workers set last_heartbeat = last_heartbeat - %(s)s::interval
                 where id in (select worker_id from procrastinate_jobs)"""
        await self.sql(sql, s=f"{seconds} seconds")


class Locked(Procrastinate):
    """A sweep lists the stalled jobs, and then retries each by its id. If one has been retried and
    taken in between, that ends a live attempt. This lock lets only one call retry at a time."""

    async def fail(self, queue, **attempt):
        return await self.alone(queue, super().fail(queue, **attempt))

    async def reap(self, queue):
        await self.alone(queue, super().reap(queue))

    async def alone(self, queue, call):
        await self.sql("select pg_advisory_lock(hashtext(%(queue)s))", queue=queue)
        try:
            return await call
        finally:
            await self.sql("select pg_advisory_unlock_all()")


async def landed(call):
    """Its SQL functions raise an error for a job that is no longer running."""
    try:
        await call
    except exceptions.ConnectorException as error:
        if isinstance(error.__cause__, RaiseException):
            return False
        raise
    return True
