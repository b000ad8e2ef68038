"""The explorer from inside: the search on a toy, its reductions on real stores, and the proxy."""

import itertools
import math
import random
import threading
from contextlib import closing
from types import SimpleNamespace

import psycopg
import psycopg2
import pytest
from exploring import compare_reductions, scheduler_for
from paths import STORES

from deadheat.stress.search.exploration import Exploration
from deadheat.stress.search.reordering import PlayedSchedules
from deadheat.stress.search.schedule import Schedule, play
from deadheat.stress.search.tree import Diverged, ScheduleTree, Turn, preemptions
from deadheat.targets.actor import Actor
from deadheat.targets.channel import Channel
from deadheat.targets.host import Host
from deadheat.targets.stepping.footprint import NOTHING, Footprint, must_follow

TOY_FOOTPRINTS = {
    "r": Footprint.of(reads="v"),
    "w": Footprint.of(writes="v"),
    "d": Footprint.of(writes="d"),
    "e": Footprint.of(writes="e"),
    "l": Footprint.of(reads="l"),
    "u": Footprint.of(writes="l"),
    "p": NOTHING,
    "waits": Footprint(frozenset("l"), awaits=frozenset("l")),
}


def run_toy(programs, prefix):
    """Actors read (r) and write (w) one register, and draw numbers that no read sees, from one
    table (d) or another (e). They also take a lock (l), free it (u), and take private steps (p)."""
    at, turns, seen, value, last = [0] * len(programs), [], [[] for _ in programs], None, 0
    numbers, holder, waiting = {"d": itertools.count(), "e": itertools.count()}, None, set()

    def able():
        return tuple(n for n, own in enumerate(programs) if at[n] < len(own) and n not in waiting)

    while options := able():
        wish = prefix[len(turns)] if len(turns) < len(prefix) else last
        last = wish if wish in options else options[0]
        kind = programs[last][at[last]]
        if kind == "l" and holder is not None:
            waiting.add(last)
            turns.append(Turn(last, options, "waits", TOY_FOOTPRINTS["waits"], False, able()))
            continue
        if kind in "lu":
            holder, waiting = (last, waiting) if kind == "l" else (None, set())
        value = (last, at[last]) if kind == "w" else value
        seen[last].append(next(numbers[kind]) if kind in "de" else kind in "rw" and value)
        at[last] += 1
        turns.append(Turn(last, options, kind, TOY_FOOTPRINTS[kind], False, able()))
    return turns, repr((seen, value))


def search_toy(programs, bound, reduce):
    search, played = ScheduleTree(bound, skips_from=0 if reduce else math.inf), []
    while (prefix := search.next_prefix()) is not None:
        played.append(run_toy(programs, prefix))
        search.learn(played[-1][0])
    return search, played


def test_a_schedule_that_is_predicted_is_just_what_playing_it_gives():
    predicted = 0
    for seed in range(60):
        rng = random.Random(seed)
        parts = ["r", "r", "w", "d", "e", "lu", "ldu", "lreu", "prp", "lpu"]
        programs = ["".join(rng.choices(parts, k=2)) for _ in range(2 + (seed % 4 == 0))]
        search, known = ScheduleTree(2, skips_from=math.inf), PlayedSchedules()
        while (prefix := search.next_prefix()) is not None:
            turns, end = run_toy(programs, prefix)
            if foreseen := next(known.predict(prefix), None):
                assert foreseen == (end, turns), (programs, prefix)
                predicted += 1
            else:
                known.add(turns, end)
            search.learn(turns)
    assert predicted > 1000


def test_the_unreduced_search_plays_each_schedule_once_by_fewest_preemptions():
    search, played = search_toy(["rww", "wrw", "rw"], 99, reduce=False)
    schedules = [tuple(turn.actor for turn in turns) for turns, _ in played]
    assert len(schedules) == len(set(schedules)) == math.factorial(8) // (6 * 6 * 2)
    costs = [preemptions(turns) for turns, _ in played]
    assert costs == sorted(costs)
    assert search.exhausted
    bounded, few = search_toy(["rww", "wrw", "rw"], 1, reduce=False)
    assert (len(few), bounded.exhausted) == (sum(cost <= 1 for cost in costs), False)


def test_the_reduction_loses_no_outcome_under_any_bound():
    saved = 0
    for seed in range(40):
        rng = random.Random(seed)
        programs = [
            "".join(rng.choices("rrwd", k=rng.randint(1, 3))) for _ in range(rng.randint(2, 3))
        ]
        for bound in (0, 1, 2, 99):
            full, reduced = (search_toy(programs, bound, reduce)[1] for reduce in (False, True))
            assert {end for _, end in reduced} == {end for _, end in full}, (programs, bound)
            saved += len(full) - len(reduced)
    assert saved > 1000


def result_of(turns, **more):
    order = [each.actor for each in turns]
    schedule = Schedule(turns, **more)
    return SimpleNamespace(schedule=schedule, order=order, preemptions=preemptions(turns))


def test_nothing_is_skipped_once_calls_in_one_process_affect_each_other():
    def played(meddle):
        results = Exploration(lambda prefix, _: meddle(run_toy(["rrr", "rrr"], prefix)[0]), 2)
        return len(list(results))

    def through_memory(turns):
        """The second step of actor 1 goes otherwise if actor 0 is then in mid-call."""
        at = [n for n, turn in enumerate(turns) if turn.actor == 1][1]
        before = sum(turn.actor == 0 for turn in turns[:at])
        turns[at] = turns[at]._replace(seen=0 < before < 3)
        return result_of(turns)

    every = len(search_toy(["rrr", "rrr"], 2, reduce=False)[1])
    assert played(result_of) == len(search_toy(["rrr", "rrr"], 1, reduce=False)[1]) < every
    assert played(through_memory) == every
    assert played(lambda turns: result_of(turns, met_in_memory=True)) == every


def test_prediction_goes_on_after_a_first_call_that_sends_more():
    def count(first_programs, starts_cold):
        programs = itertools.chain([first_programs], itertools.repeat(["dew", "edw"]))

        def play_toy(prefix, _):
            turns = [
                turn._replace(seen=frozenset([(turn.actor, turn.seen, False, 0)]))
                for turn in run_toy(next(programs), prefix)[0]
            ]
            return result_of(turns)

        return len(list(Exploration(play_toy, 2, shares_memory=False, starts_cold=starts_cold)))

    warm, cold = ["dew", "edw"], ["rdew", "redw"]
    assert count(warm, False) < count(cold, True) < count(cold, False)


def test_a_schedule_that_goes_differently_is_noticed():
    search = ScheduleTree(2)
    search.learn(run_toy(["rw", "rw"], [])[0])
    with pytest.raises(Diverged):
        search.learn(run_toy(["ww", "rw"], [0, 1])[0])


@pytest.mark.parametrize(
    "store",
    [
        "postgres_claims.py:BrokenRelease",
        "private_steps.py:Savepoints",
        "sqlite_claims.py:BrokenImplicit",
    ],
)
def test_reduced_and_unreduced_search_reach_the_same_outcomes(store, server_url):
    db = "sqlite" if store.startswith("sqlite") else server_url
    with scheduler_for(str(STORES / store), db, "claims") as (context, scheduler):
        compared, full, reduced = compare_reductions(context, scheduler, most=120)
    assert compared >= 2
    assert reduced < full


@pytest.fixture
def stepped(postgres_server):
    """Runs a function of a URL through the proxy, one step at a time; gives its result and SQL."""

    class Store:
        def call(self, op, args):
            return self.function(self.url), None

        def close(self):
            pass

    def start_actor(name, database, stepped):
        (ours, theirs), (side, their_side) = Channel.pair(), Channel.pair()
        host = Host(theirs, their_side)
        host.store, store.url = store, database.url
        theirs.send("ok", None)
        threading.Thread(target=host.serve, daemon=True).start()
        return Actor(name, ours, side, None)

    def run(function):
        store.function = function
        [actor] = scheduler.ensure_actors(["a"])
        scheduler.reset([[("go", {})]])
        play(scheduler, ())
        run.log = scheduler.log
        return actor.replies[0].ok, [e.statement.sql.strip() for e in scheduler.log if e.statement]

    store = Store()
    with (
        postgres_server.scratch() as database,
        postgres_server.scheduler(database, start_actor, 30) as scheduler,
    ):
        with psycopg.connect(database.url) as db:
            db.execute("create table t (v text unique deferrable initially deferred)")
        yield run


SCHEMA = """
create table u (n int);
create view of_t as select * from t;
create function fill() returns trigger language plpgsql
    as $$ begin if new.n > 0 then insert into t values (new.n); end if; return null; end $$;
create trigger filling after insert on u for each row execute function fill()
"""


@pytest.mark.parametrize(
    ("script", "commutes"),
    [
        (["select * from u"], True),
        (["select * from t"], False),
        (["select * from of_t"], False),
        (["insert into u values (0)"], True),
        (["insert into u values (1)"], False),
        (["begin", "select * from t for update", "select * from u"], True),
        (["begin isolation level repeatable read", "select * from u"], False),
        (["select pg_try_advisory_lock(1)"], False),
        (["begin", "lock table u"], False),
    ],
)
def test_a_footprint_has_what_the_statement_reached_and_no_more(stepped, script, commutes):
    """The script's last statement is compared with the commit of a write to t."""

    def last_turns(*statements):
        def work(url):
            with closing(psycopg.connect(url, autocommit=True)) as db:
                for sql in statements:
                    db.execute(sql)

        stepped(work)
        return [entry.footprint for entry in stepped.log if entry.statement]

    last_turns(SCHEMA)
    commit = last_turns("insert into t values ('x')")[-1]
    assert must_follow(commit, last_turns(*script)[len(script) - 1]) != commutes


def test_copy_large_messages_and_notices_pass_through(stepped):
    def work(url):
        notices = []
        with psycopg.connect(url, autocommit=True) as db:
            db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
            with db.cursor().copy("copy t from stdin") as copy:
                for number in range(20_000):
                    copy.write_row([str(number)])
            with db.cursor().copy("copy t to stdout") as copy:
                copied = sum(1 for _ in copy.rows())
            db.execute("do $$ begin raise notice 'hello'; end $$")
            echoed = db.execute("select %s || %s", ["x" * 5_000_000, "y"]).fetchone()[0]
        return copied, notices, len(echoed)

    assert stepped(work)[0] == (20_000, ["hello"], 5_000_001)


def test_a_cancel_request_reaches_the_server(stepped, server_url):
    def work(url):
        with (
            psycopg.connect(url, autocommit=True) as db,
            psycopg.connect(server_url, autocommit=True) as spy,
        ):

            def cancel():
                sleeping = "select from pg_stat_activity where pid = %s and wait_event = 'PgSleep'"
                while not spy.execute(sleeping, [db.info.backend_pid]).rowcount:
                    pass
                db.cancel_safe()

            threading.Thread(target=cancel).start()
            try:
                db.execute("select pg_sleep(%s)", [1000])
            except psycopg.errors.QueryCanceled:
                return db.execute("select count(*) from t").fetchone()

    assert stepped(work)[0] == (0,)


def test_hidden_transactions_change_nothing_that_a_client_sees(stepped):
    def work(url):
        db, seen = psycopg2.connect(url), []
        db.autocommit = True
        for sql in (
            "insert into t values ('a'); insert into t values ('b')",
            "insert into t values ('a')",
            "insert into t values ('c'); select 1 / 0",
            "do $$ begin insert into t values ('d'); commit; end $$",
            "begin; insert into t values ('e'); commit; insert into t values ('f')",
            "vacuum t",
            "",
        ):
            try:
                db.cursor().execute(sql or ";")
                seen.append(db.info.transaction_status)
            except psycopg2.Error as error:
                seen.append(error.pgcode)
        cursor = db.cursor()
        cursor.execute("select string_agg(v, '' order by v) from t")
        return seen, cursor.fetchone()

    result, statements = stepped(work)
    assert result == ([0, "23505", "22012", 0, 0, 0, None], ("abdef",))
    assert statements[:3] == [
        *("insert into t values ('a');", "insert into t values ('b')", "COMMIT (autocommit)")
    ]


def test_prepared_cases_are_dropped_once_another_scenario_has_moved_the_clock(server_url):
    """Or a claim that the history calls live would have expired in the store."""
    store = f"{STORES}/postgres_claims.py:Expiring"
    with scheduler_for(store, server_url, "claims") as (context, _):
        pairs = context.scenarios.pairs()
        scenario = next(each for each in pairs if each.name.endswith("taken over"))
        cases = context.cases(scenario, None)
        for _ in range(4):
            case = next(cases)
            context.perform(case, "last", scenario.after)
            assert not context.judge(scenario, case).judgement.violations
            next(context.cases(scenario, None))
