"""Five ways to claim a question, under a herd of 1 to 256 claimers.

This file holds the stores, and run as a script it load-tests each and rewrites the chart and the
tables of docs/load-testing.md.
"""

import argparse
import json
import math
import os
import platform
import re
import sqlite3
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

import psycopg

DOCS = Path(__file__).resolve().parent.parent / "docs"


class OnPostgres:
    def __init__(self, url):
        self.db = psycopg.connect(url, autocommit=True)

    def setup(self):
        self.db.execute("create table question (id bigserial primary key, holder text)")
        self.db.execute("create table claim (question bigint primary key, holder text)")

    def post(self, room, author, text):
        return self.db.execute("insert into question default values returning id").fetchone()[0]

    def take_if_free(self, message, handle, lock=""):
        sql = f"select holder from question where id = %s {lock}"
        if self.db.execute(sql, (message,)).fetchone()[0] is not None:
            return False
        self.db.execute("update question set holder = %s where id = %s", (handle, message))
        return True


class InsertAsLock(OnPostgres):
    def claim(self, message, handle):
        sql = "insert into claim values (%s, %s) on conflict do nothing"
        return self.db.execute(sql, (message, handle)).rowcount == 1


class SelectForUpdate(OnPostgres):
    def claim(self, message, handle):
        with self.db.transaction():
            return self.take_if_free(message, handle, "for update")


class AdvisoryLock(OnPostgres):
    def claim(self, message, handle):
        with self.db.transaction():
            self.db.execute("select pg_advisory_xact_lock(%s::bigint)", (message,))
            return self.take_if_free(message, handle)


class SerializableRetry(OnPostgres):
    def __init__(self, url):
        super().__init__(url)
        self.db.isolation_level = psycopg.IsolationLevel.SERIALIZABLE

    def claim(self, message, handle):
        while True:
            try:
                with self.db.transaction():
                    return self.take_if_free(message, handle)
            except psycopg.errors.SerializationFailure:
                continue


class SqliteImmediate:
    databases = ["sqlite"]

    def __init__(self, url):
        self.db = sqlite3.connect(url.removeprefix("sqlite:///"), 120, isolation_level=None)
        self.db.execute("pragma synchronous = full")

    def setup(self):
        self.db.execute("pragma journal_mode = wal")
        self.db.execute("create table question (id integer primary key, holder text)")

    def post(self, room, author, text):
        return self.db.execute("insert into question default values").lastrowid

    def claim(self, message, handle):
        with self.db:
            self.db.execute("begin immediate")
            [(holder,)] = self.db.execute("select holder from question where id = ?", (message,))
            if holder is None:
                self.db.execute("update question set holder = ? where id = ?", (handle, message))
            return holder is None


#: Each with its store, and a colour and a dash that also tell it apart in grey.
STRATEGIES = {
    "insert as the lock": (InsertAsLock, "#0072b2", "none"),
    "SELECT FOR UPDATE": (SelectForUpdate, "#d55e00", "8 3"),
    "advisory lock": (AdvisoryLock, "#009e73", "2 3"),
    "SERIALIZABLE, retried": (SerializableRetry, "#cc79a7", "10 3 2 3"),
    "SQLite immediate": (SqliteImmediate, "#444444", "4 4"),
}
PANELS = {"per_second": "claims a second", "p99_ms": "p99 latency, ms"}
LIMITED = 0.85


def measure(store, options):
    command = [sys.executable, "-m", "deadheat.harness", "load", f"{__file__}:{store.__name__}"]
    with tempfile.TemporaryDirectory() as out:
        done = subprocess.run([*command, *options, "--out", out, "--json"], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{store.__name__} did not pass:\n{done.stdout.decode()[-3000:]}")
    return json.loads(done.stdout)["load"]


def chart(results):
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 380" role="img" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        "<title>Claims a second and p99 latency of five strategies, by claimers</title>",
        '<rect width="860" height="380" fill="#fff"/>',
    ]
    for index, figure in enumerate(PANELS):
        parts += panel(results, figure, left=60 + 430 * index)
    for index, (name, (_, colour, dash)) in enumerate(STRATEGIES.items()):
        x = (30, 190, 365, 500, 695)[index]
        parts.append(f'<path d="M{x} 342h26" {stroke(colour, dash)}/>')
        parts.append(text(x + 30, 346, name, "start"))
    parts.append(text(430, 370, "A hollow point: the load generator was the limit there."))
    return "\n".join([*parts, "</svg>\n"])


def panel(results, figure, left, width=340, top=36, height=250):
    """Both axes are logarithmic."""
    steps = [step for each in results.values() for step in each]
    powers = [math.log10(step[figure]) for step in steps]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    counts = sorted({step["claimers"] for step in steps})

    def x(claimers):
        return round(left + width * math.log(claimers) / math.log(max(counts[-1], 2)), 1)

    def y(value):
        return round(top + height * (high - math.log10(value)) / (high - low), 1)

    yield text(left + width / 2, 20, PANELS[figure], more='font-weight="bold"')
    yield text(left + width / 2, top + height + 34, "claimers")
    for value in (10**power for power in range(low, high + 1)):
        yield f'<path d="M{left} {y(value)}h{width}" stroke="#ddd"/>'
        yield text(left - 8, y(value) + 4, f"{value:,g}", "end")
    for count in counts:
        yield text(x(count), top + height + 18, str(count))
    for name, (_, colour, dash) in STRATEGIES.items():
        points = [(x(step["claimers"]), y(step[figure]), step) for step in results[name]]
        line = " ".join(f"{across},{down}" for across, down, _ in points)
        yield f'<polyline points="{line}" {stroke(colour, dash)}/>'
        for across, down, step in points:
            fill = "#fff" if step["generator_cpu"] >= LIMITED else colour
            yield f'<circle cx="{across}" cy="{down}" r="3.5" fill="{fill}" stroke="{colour}"/>'


def stroke(colour, dash):
    return f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dash}"'


def text(x, y, words, anchor="middle", more=""):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{escape(words)}</text>'


def tables(results, args):
    from deadheat.targets.postgres.private_server import find_binaries

    server = subprocess.check_output([find_binaries() / "postgres", "--version"], text=True)
    first = next(iter(results.values()))
    lines = [
        f"Measured on {os.cpu_count()} cores ({platform.system()} {platform.machine()}), shared by "
        f"the database and {args.processes} Locust worker{'s' * (args.processes != 1)}, for "
        f"{args.duration:g} s a step.",
        f"PostgreSQL {server.split()[2]} ran with `{first[0]['durability']}`, and SQLite "
        f"{sqlite3.sqlite_version} with `journal_mode=WAL, synchronous=FULL`.",
        "An asterisk marks a step in which the generator was the limit.",
    ]
    figures = {
        "claims a second": lambda step: (
            f"{step['per_second']:,.0f}" + "\\*" * (step["generator_cpu"] >= LIMITED)
        ),
        "p50 / p99, ms": lambda step: f"{step['p50_ms']:,.1f} / {step['p99_ms']:,.1f}",
        "overlap": lambda step: f"{step['overlap']:.0%}",
    }
    for title, cell in figures.items():
        lines += ["", f"| {title} | {' | '.join(str(step['claimers']) for step in first)} |"]
        lines.append("|---|" + "---:|" * len(first))
        lines += [f"| {name} | {' | '.join(map(cell, each))} |" for name, each in results.items()]
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claimers", default="1,4,16,64,256")
    parser.add_argument("--duration", type=float, default=3)
    parser.add_argument("--processes", type=int, default=max((os.cpu_count() or 1) // 2, 1))
    parser.add_argument("--docs", type=Path, default=DOCS, help="where to write the page")
    args = parser.parse_args()
    options = [f"--{name}={getattr(args, name)}" for name in ("claimers", "duration", "processes")]
    results = {name: measure(store, options) for name, (store, *_) in STRATEGIES.items()}
    figures = tables(results, args)
    page = (DOCS / "load-testing.md").read_text()
    between = r"(?s)(<!-- measured -->\n).*(<!-- /measured -->)"
    page = re.sub(between, lambda match: f"{match[1]}{figures}\n{match[2]}", page)
    (args.docs / "load-testing.md").write_text(page)
    (args.docs / "claim-strategies.svg").write_text(chart(results))
    print(figures)


if __name__ == "__main__":
    main()
