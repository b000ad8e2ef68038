"""procrastinate as a queue. Heartbeats belong to workers, so each attempt registers as a worker."""

from datetime import UTC, datetime

from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Status
from psycopg.errors import RaiseException


class Procrastinate:
    ttl = 30
    # A queue's name goes into the name of a notification channel, which has at most 63 bytes.
    ids = "[ -~]{1,40}"

    def __init__(self, url):
        self.app = App(connector=PsycopgConnector(conninfo=url, min_size=1, max_size=1))

    async def jobs(self):
        return (await self.app.open_async()).job_manager

    async def setup(self):
        await (await self.app.open_async()).schema_manager.apply_schema_async()

    async def put(self, queue, job):
        await (await self.app.open_async()).configure_task("work", queue=queue).defer_async(id=job)

    async def take(self, queue, worker):
        jobs = await self.jobs()
        if job := await jobs.fetch_job([queue], worker_id := await jobs.register_worker()):
            return {"job": job.task_kwargs["id"], "receipt": [job.id, worker_id]}
        await jobs.unregister_worker(worker_id)

    async def ack(self, queue, worker, job, receipt):
        jobs = await self.jobs()
        return await landed(jobs.finish_job_by_id_async(receipt[0], Status.SUCCEEDED, True))

    async def fail(self, queue, worker, job, receipt):
        return await landed((await self.jobs()).retry_job_by_id_async(receipt[0], datetime.now(UTC)))

    async def extend(self, queue, worker, job, receipt):
        await (await self.jobs()).update_heartbeat(receipt[1])

    async def reap(self, queue):
        jobs = await self.jobs()
        for job in await jobs.get_stalled_jobs(queue=queue, seconds_since_heartbeat=self.ttl):
            await landed(jobs.retry_job(job))

    async def advance(self, seconds):
        sql = """update procrastinate_workers set last_heartbeat = last_heartbeat - %(s)s::interval
                 where id in (select worker_id from procrastinate_jobs)"""
        await (await self.jobs()).connector.execute_query_async(sql, s=f"{seconds} seconds")


async def landed(call):
    """Its SQL functions raise an error for a job that is no longer running."""
    try:
        await call
    except ConnectorException as error:
        if isinstance(error.__cause__, RaiseException):
            return False
        raise
    return True
