"""Calls that share a pool, a connection or a thread, with and without a poller beside them."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import psycopg
import pytest
from psycopg_pool import ConnectionPool

from deadheat.stress.search.exploration import Exploration
from deadheat.stress.search.schedule import play
from deadheat.stress.search.trial import Trial
from deadheat.stress.subjects.calls.threads import ActorThread


class Counted(Trial):
    call_text = returned_text = None


class Program:
    """Two calls that take connections from one pool, and add to one counter."""

    def __init__(self, stack, server, size):
        database, self.threads, self.stack = stack.enter_context(server.scratch()), [], stack
        self.admin = stack.enter_context(psycopg.connect(database.url, autocommit=True))
        self.admin.execute("create table counter (n int); insert into counter values (0)")

        def start(name, database, stepped):
            self.threads.append(ActorThread(name, database))
            return self.threads[-1].actor

        stack.callback(lambda: [thread.stop() for thread in self.threads])
        self.scheduler = stack.enter_context(server.scheduler(database, start, 10, shared=True))
        self.scheduler.ensure_actors("ab")
        self.pool = ConnectionPool(self.threads[0].url, min_size=size, max_size=size, open=True)
        stack.callback(self.pool.close, timeout=0)

    def poll(self):
        stopped = threading.Event()

        def poller():
            while not stopped.wait(0.005):
                with self.pool.connection() as db:
                    db.execute("select count(*) from counter")

        threading.Thread(target=poller, daemon=True).start()
        self.stack.callback(self.scheduler.await_background, 0.05)
        self.stack.callback(stopped.set)
        self.scheduler.await_background(0.2)

    def explore(self, call, **options):
        def one(prefix, _):
            self.admin.execute("update counter set n = 0")
            for thread in self.threads:
                thread.assign(partial(call, self.pool))
            self.scheduler.reset([[("run", {})]] * 2)
            result = Counted(schedule=play(self.scheduler, prefix), log=self.scheduler.log)
            assert [reply.error for actor in self.scheduler.actors for reply in actor.replies] == [
                None
            ] * 2
            assert not any(thread.raised for thread in self.threads)
            [result.total] = self.admin.execute("select n from counter").fetchone()
            return result

        exploration = Exploration(one, 2, **options)
        return list(exploration), exploration


@pytest.fixture
def program(postgres_server):
    with ExitStack() as stack:
        yield partial(Program, stack, postgres_server)


def add(pool, lock="", pause=0):
    with pool.connection() as db:
        [n] = db.execute(f"select n from counter {lock}").fetchone()
        time.sleep(pause)
        db.execute("update counter set n = %s", [n + 1])


def totals(results):
    return {result.total for result in results}


def sent_by(actor, result):
    own = (e for e in result.log if e.actor == actor and e.statement and not e.resumed)
    return [entry.statement.sql.split()[0].lower() for entry in own]


@pytest.mark.parametrize(
    ("size", "lock", "expected"), [(2, "", {1, 2}), (2, "for update", {2}), (1, "", {2})]
)
def test_each_statement_on_a_shared_pool_goes_to_its_own_call(program, size, lock, expected):
    results, exploration = program(size).explore(partial(add, lock=lock))
    assert (totals(results), exploration.erratic) == (expected, None)
    for result, actor in itertools.product(results, "ab"):
        assert sent_by(actor, result) == ["begin", "select", "update", "commit"]


def test_a_call_that_sleeps_keeps_its_turn(program):
    results, exploration = program(2).explore(partial(add, pause=0.01))
    assert totals(results) == {1, 2}
    assert exploration.erratic is None


@pytest.mark.parametrize(("lock", "expected"), [("", {1, 2}), ("for update", {2})])
def test_a_poller_on_the_same_pool_is_let_through(program, lock, expected):
    running = program(3)
    running.poll()
    results, exploration = running.explore(partial(add, lock=lock), samples=30)
    assert (totals(results), exploration.erratic) == (expected, None)
    assert "select count(*) from counter" in running.scheduler.unseen.background
    steps = (entry.statement for result in results for entry in result.log)
    assert not [step for step in steps if step and "count(*)" in step.sql]


def test_calls_whose_sql_runs_on_one_thread_still_interleave(program):
    def run(pool, sql):
        with pool.connection() as db:
            db.autocommit = True
            return db.execute(sql).fetchone()[0]

    def call(pool):
        n = thread.submit(run, pool, "select n from counter").result()
        thread.submit(run, pool, f"update counter set n = {n + 1} returning n").result()

    with ThreadPoolExecutor(1) as thread:
        assert totals(program(1).explore(call, samples=30)[0]) == {1, 2}


def test_statements_after_the_reply_are_stepped(program):
    with ThreadPoolExecutor(2) as later:
        assert totals(program(2).explore(lambda pool: later.submit(add, pool))[0]) == {1, 2}


def test_a_program_that_does_not_repeat_is_sampled(program):
    chance = random.Random(1)

    def call(pool):
        with pool.connection() as db:
            db.execute(f"select n as {chance.choice('xyz')} from counter")
        add(pool)

    results, exploration = program(2).explore(call, samples=40, seed=7)
    assert totals(results) == {1, 2}
    assert "40 schedules were sampled at random, with seed 7" in exploration.sampled
    assert (exploration.erratic, exploration.exhausted) == (None, False)
