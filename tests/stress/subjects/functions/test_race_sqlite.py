"""Under the harness, every call to `sqlite3` gives what it gives without it."""

import gc
import random
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from racing import counter, read_then_write, script

from deadheat.stress import RaceFound, race
from deadheat.stress.search.schedule import Schedule
from deadheat.stress.subjects.calls.runner import Race
from deadheat.stress.subjects.functions.runner import TERMS, Code, FunctionRunner
from deadheat.stress.subjects.functions.servers import databases
from deadheat.targets.sqlite import busy_handler

MODES = [{"isolation_level": level} for level in (None, None, "DEFERRED", "IMMEDIATE")]
if sys.version_info >= (3, 12):
    MODES += [{"autocommit": False}, {"autocommit": True}]
CALLS = [
    *["db.execute('select n from t').fetchall()", "list(db.execute('select n from t'))"],
    *["db.execute('update t set n = n + 1').rowcount"] * 3,
    "db.execute('insert into t values (tick())').lastrowid",
    "db.execute('delete from t where n = 2 returning n').fetchall()",
    "db.executemany('insert into t values (?)', ([n] for n in (7, 8))).rowcount",
    "db.executescript('update t set n = n * 2; select 1').fetchall()",
    *(f"db.execute('begin {kind}').fetchall()" for kind in ("", "", "immediate", "exclusive")),
    *["db.commit()", "db.commit()", "db.rollback()", "db.__exit__(None, None, None)"],
    *["cursor.execute('select n from t').fetchone()"] * 2,
    *["cursor.fetchall()", "db.execute('pragma busy_timeout').fetchall()"],
    "setattr(db, 'isolation_level', None)",
]
#: Every wait here is ended by the other program. This is only so that a mistake ends too.
PATIENCE = 30


def prepare(journal):
    rows = "insert into t values (1), (2), (null), (4)"
    return script(f"pragma journal_mode = {journal}", "create table t (n)", rows)


class Program:
    """Random calls on one connection. Errors are kept, as a program that logs them would."""

    def __init__(self, rng):
        self.mode, self.calls = rng.choice(MODES), [*rng.choices(CALLS, k=5), "db.close()"]

    def open(self, url):
        db = sqlite3.connect(url.removeprefix("sqlite:///"), timeout=PATIENCE, **self.mode)
        db.row_factory = lambda _, row: row[0]
        self.answers, self.errors, self.ticks = [], [], []
        db.create_function("tick", 0, lambda: self.ticks.append(0) or len(self.ticks))
        self.names = {"db": db, "cursor": db.cursor()}

    def call(self):
        call, db = self.calls[len(self.answers)], self.names["db"]
        try:
            if call == "db.close()":
                self.names.pop("cursor").close()
            answer = eval(call, self.names), call == "db.close()" or db.in_transaction
        except sqlite3.Error as error:
            self.errors.append(error)
            answer = repr(error)
        self.answers.append((call, answer))


def under_the_harness(programs, journal, order):
    """Gives each turn in `order` a whole call. One that waits tries again after every other."""

    def function(index, url):
        programs[index].open(url)
        for _ in programs[index].calls:
            # A statement that touches nothing, so that the scheduler holds it between calls.
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as marker:
                marker.execute("select 'between calls'")
            programs[index].call()

    def act():
        def advance(actor):
            while scheduler.enabled(actor):
                scheduler.step(actor)
                if actor.waits_for or "between calls" in getattr(scheduler.held(actor), "sql", ""):
                    break

        for actor in scheduler.actors:
            scheduler.begin(actor)
            scheduler.settle()
        for index in order:
            if not scheduler.actors[index].waits_for:
                advance(scheduler.actors[index])
                for waiter in scheduler.actors * 2:
                    if waiter.waits_for:
                        advance(waiter)
        assert all(actor.done for actor in scheduler.actors)
        return Schedule([])

    functions = {"abcdef"[index]: partial(function, index) for index in range(len(programs))}
    with ExitStack() as stack:
        source = stack.enter_context(databases("sqlite"))
        given = Race(labels=dict.fromkeys(functions, ""), terms=TERMS, timeout=60)
        runner = FunctionRunner(given, Code(prepare(journal), functions), source, stack)
        scheduler = runner.scheduler
        run = runner.run(act)
    assert not run.errors
    return [program.answers for program in programs], any(entry.waits_for for entry in run.log)


def sleeps(thread):
    """How often it has gone to sleep, if it is in SQLite's busy handler now."""
    task = Path(f"/proc/self/task/{thread}")

    def count():
        return (task / "status").read_text().partition("\nvoluntary_ctxt_switches:")[2].split()[0]

    # It may wake between these reads, and then wait for something else, such as the disk.
    before, place, after = count(), (task / "wchan").read_text(), count()
    return before if "nanosleep" in place and before == after else None


def without_it(programs, journal, order, url):
    def settle(index):
        """Until its call has ended, or has woken, tried again and gone back to sleep."""
        seen = set()
        while len(seen - {None}) < 2 and wait([running[index]], 0.001).not_done:
            seen.add(sleeps(ids[index]))

    prepare(journal)(url)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        threads = [one, other]
        ids = [thread.submit(threading.get_native_id).result() for thread in threads]
        running = [thread.submit(p.open, url) for thread, p in zip(threads, programs, strict=True)]
        wait(running)
        for index in order:
            program = programs[index]
            if running[index].done() and len(program.answers) < len(program.calls):
                running[index] = threads[index].submit(program.call)
                for each in (index, 1 - index, index):
                    settle(each)
    return [program.answers for program in programs]


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_generated_programs_get_the_same_answers(journal, tmp_path):
    waits = errors = 0
    for seed in range(40):
        rng = random.Random(seed)
        programs = [Program(rng), Program(rng)]
        order = [*rng.choices((0, 1), k=14), *[0, 1] * 12]
        stepped, waited = under_the_harness(programs, journal, order)
        assert stepped == without_it(programs, journal, order, f"sqlite:///{tmp_path}/{seed}"), seed
        waits, errors = waits + waited, errors + ("is locked" in str(stepped))
    assert waits > 10 and errors > 1


def connect(url, **options):
    return closing(sqlite3.connect(url.removeprefix("sqlite:///"), **options))


def test_an_error_that_is_kept_holds_no_lock():
    kept = []

    def fails_and_closes(url):
        with connect(url, isolation_level=None) as db:
            db.execute("begin immediate")
            try:
                db.execute("insert into counter values (abs(-9223372036854775807 - 1))")
            except sqlite3.Error as error:
                kept.append(error)

    gc.disable()
    try:
        assert race(counter, fails_and_closes, fails_and_closes, db="sqlite", timeout=3).exhaustive
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", MODES[1:], ids=str)
def test_two_readers_on_kept_connections_raise_no_alarm(mode):
    kept = {}

    def read(url):
        if url not in kept:
            kept[url] = sqlite3.connect(url.removeprefix("sqlite:///"), **mode)
        with kept[url] as db:
            return db.execute("select n from counter").fetchall()

    assert race(counter, read, read, db="sqlite").exhaustive
    for db in kept.values():
        db.close()


@pytest.mark.parametrize("mode", MODES[1:], ids=str)
def test_a_waiting_commit_goes_on_between_a_readers_transactions(mode):
    def repeating(sql, times):
        def function(url):
            with connect(url, timeout=1, **mode) as db:
                for _ in range(times):
                    db.execute(sql).fetchall()
                    db.commit()

        return function

    reader, writer = repeating("select n from counter", 2), repeating("delete from counter", 1)
    assert race(counter, reader, writer, db="sqlite").exhaustive


def test_where_no_busy_handler_can_be_set_races_are_found_and_a_pass_says_so(monkeypatch):
    monkeypatch.setattr(busy_handler, "_library", lambda: None)
    locked = script("begin immediate", "update counter set n = n + 1", "commit")
    covered = race(counter, locked, locked, db="sqlite")
    assert "busy handler" in str(covered) and not covered.exhaustive
    with pytest.raises(RaceFound):
        race(counter, read_then_write, read_then_write, db="sqlite")
