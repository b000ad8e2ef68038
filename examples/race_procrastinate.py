"""Two of procrastinate's real workers, with their listeners and heartbeats, run each job once."""

import procrastinate

from deadheat.stress import race

app = procrastinate.App(connector=procrastinate.PsycopgConnector())
sent = []


@app.task(name="send")
async def send(letter):
    sent.append(letter)


async def setup(url):
    app.connector = app.job_manager.connector = procrastinate.PsycopgConnector(conninfo=url)
    await app.open_async()
    await app.schema_manager.apply_schema_async()
    await send.defer_async(letter="first")


async def worker(url):
    await app.run_worker_async(wait=False, install_signal_handlers=False)


def test_each_job_runs_once():
    options = {"check": lambda: sent == ["first"], "reset": sent.clear, "preemptions": 1}
    print(race(setup, worker, worker, **options))
