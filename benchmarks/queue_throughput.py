"""How much of a queue's speed `deadheat load` can show, with every operation recorded.

Sixteen clients each put a job, take one and acknowledge it, with one statement for each: under
`deadheat load`, and under pgbench on the same server. Commits are not synced. They take turns, and
the median of the rounds counts, with the better of one and two Locust workers.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

import psycopg

CLIENTS = 16
TARGET = 0.25

PUT = "insert into job (queue, id) values (%s, %s)"
TAKE = """update job set running = true
    where n = (select n from job where queue = %s and not running
               order by n limit 1 for update skip locked)
    returning id, n"""
ACK = "delete from job where n = %s"
# Unlike \gset, \aset allows a statement to return no row.
PGBENCH = f"""
\\set job :job + 1
\\set n 0
{PUT % (":queue", ":job")};
{TAKE % ":queue"} \\aset
\\if :n > 0
{ACK % ":n"};
\\endif
"""


class Jobs:
    def __init__(self, url):
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        self.db.execute("""create table job (n bigserial primary key, queue text, id text,
                           running boolean default false)""")

    def put(self, queue, job):
        self.db.execute(PUT, (queue, job))

    def take(self, queue, worker):
        row = self.db.execute(TAKE, (queue,)).fetchone()
        return row and {"job": row[0], "receipt": row[1]}

    def ack(self, queue, worker, job, receipt):
        return self.db.execute(ACK, (receipt,)).rowcount == 1


def pgbench(server, folder, seconds):
    from load_throughput import run

    (folder / "job.sql").write_text(PGBENCH)
    options = f"-n -M prepared -c {CLIENTS} -T {seconds} -D job=0 -D queue=q -f job.sql".split()
    with server.scratch() as database:
        store = Jobs(database.url)
        with store.db:
            store.setup()
            output = run([server.private.binaries / "pgbench", *options, database.url], cwd=folder)
            [(left,)] = store.db.execute("select count(*) from job")
    # A transaction whose take was empty has finished no job.
    return float(re.search(r"tps = ([\d.]+)", output)[1]) - left / seconds


def deadheat(server, folder, seconds, processes):
    from load_throughput import run

    command = [sys.executable, "-m", "deadheat.harness", "load", f"{Path(__file__).resolve()}:Jobs"]
    options = ["--db", server.private.url, "--claimers", CLIENTS, "--duration", seconds]
    options += ["--processes", processes, "--json"]
    [step] = json.loads(run([*command, *options], cwd=folder))["load"]
    return step["figures"]["jobs_per_second"]


def main():
    from deadheat.targets.database_kinds import open_databases

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    args = parser.parse_args()
    with open_databases("postgres") as server, tempfile.TemporaryDirectory() as name:
        common = server, Path(name), args.seconds
        rounds = [
            (pgbench(*common), deadheat(*common, 1), deadheat(*common, 2))
            for _ in range(args.rounds)
        ]
    theirs, *ours = map(median, zip(*rounds, strict=True))
    print("| workers | `deadheat load`, jobs/s | pgbench, jobs/s | ratio | target |")
    print("|---:|---:|---:|---:|---:|")
    for workers, rate in enumerate(ours, 1):
        print(f"| {workers} | {rate:,.0f} | {theirs:,.0f} | {rate / theirs:.2f} | {TARGET} |")
    return int(max(ours) / theirs < TARGET)


if __name__ == "__main__":
    sys.exit(main())
