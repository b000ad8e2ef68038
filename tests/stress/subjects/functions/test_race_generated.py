"""With no check: generated values raise no false alarm, and hide no race."""

import dataclasses
import datetime
import itertools
import json
import random
import re
import secrets
import string
import time
import uuid

import pytest
from racing import COUNTER, counter, increment, read_then_write, script, session

from deadheat.stress import Inconclusive, RaceFound, race

ORDERS = script(
    *COUNTER,
    "create table orders (id serial primary key, who text unique, token text, at text)",
    "create table line (id serial primary key, orders int references orders, loose int, body text)",
    "insert into orders (who) values ('first')",
)


@dataclasses.dataclass
class Receipt:
    id: int
    token: uuid.UUID
    at: datetime.datetime


def order(who, then=None):
    def place(url):
        token, now = uuid.uuid4(), datetime.datetime.now()
        with session(url) as run:
            sql = "insert into orders (who, token, at) values (%s, %s, %s) returning id"
            ((number,),) = run(sql, who, str(token), now.isoformat(" ", "seconds"))
            body = {"order": number, "at": int(time.time()), secrets.token_urlsafe(): [time.time()]}
            sql = "insert into line (orders, loose, body) values (%s, %s, %s) returning id"
            ((line,),) = run(sql, number, number, json.dumps(body))
        if then:
            then(url)
        return Receipt(number, token, now), f"order-{number}/{line} at {time.ctime()}"

    return place


def test_ids_tokens_and_times_raise_no_alarm(db):
    covered = race(ORDERS, order("x"), order("y"), db=db)
    assert covered.exhaustive
    assert {"orders.id", "orders.token", "line.loose", "result of a"} <= {*covered.generated}
    assert "orders.who" not in covered.generated


def test_a_lost_update_among_them_is_caught_though_its_value_could_be_an_id(db):
    with pytest.raises(RaceFound, match=r"counter.n is 1;") as caught:
        race(ORDERS, order("x", read_then_write), order("y", read_then_write), db=db)
    # The ids are those that the user would see, not the large ones that tell ids from counts.
    assert set(re.findall(r"\bid=(\d+)", str(caught.value))) <= {"1", "2", "3"}
    assert "id=2" in str(caught.value)


def test_a_row_tied_to_the_wrong_id_is_caught(db):
    def place(who):
        return script(
            f"insert into orders (who) values ('{who}')",
            f"insert into line (loose, body) select max(id), '{who}' from orders",
        )

    with pytest.raises(RaceFound):
        race(ORDERS, place("x"), place("y"), db=db)


def test_two_callers_given_one_id_are_caught(db):
    take = script("insert into orders (token) values ('t')", "select max(id) from orders")
    with pytest.raises(RaceFound, match=r"a ⇒ \[\(3,\)\], b ⇒ \[\(3,\)\]"):
        race(ORDERS, take, take, db=db)


@pytest.mark.parametrize(
    "token",
    [
        lambda: str(uuid.uuid4()),
        lambda: secrets.token_hex(4),
        lambda: str(random.SystemRandom().randrange(10**11, 10**12)),
        lambda chance=random.Random(1): "".join(chance.choices(string.printable[:95], k=30)),  # noqa: B008
    ],
)
def test_two_callers_given_different_tokens_for_one_row_are_caught(token):
    def get(condition):
        def get_or_make(url):
            with session(url) as run:
                ((found,),) = run("select token from orders")
                if not found:
                    run(f"update orders set token = %s where {condition}", found := token())
                    return run("select token from orders")[0][0] if condition != "true" else found
                return found

        return get_or_make

    assert race(ORDERS, [get("token is null")] * 2, db="sqlite")
    with pytest.raises(RaceFound):
        race(ORDERS, [get("true")] * 2, db="sqlite")


def test_gaps_from_conflicts_and_rollbacks_raise_no_alarm(server_url):
    def get_or_create(url):
        with session(url) as run:
            if not run("select id from orders where who = 'x'"):
                run("insert into orders (who) values ('x') on conflict do nothing")
            return run("select nextval('orders_id_seq')")

    undone = script("begin", "insert into orders (who) values ('y')", "rollback")
    assert race(ORDERS, get_or_create, get_or_create, db=server_url)
    assert race(ORDERS, get_or_create, undone, db=server_url)


@pytest.mark.parametrize("period", [5, 27, 41])
def test_a_coarse_clock_raises_no_alarm_whenever_it_ticks(period):
    reads = itertools.count()

    def stamp(url):
        with session(url) as run:
            for _ in range(2):
                minute = datetime.datetime(2001, 1, 1) + datetime.timedelta(
                    minutes=next(reads) // period
                )
                run("insert into orders (at) values (%s)", str(minute))
        return minute

    assert race(ORDERS, stamp, stamp, db="sqlite").exhaustive


def test_a_lost_update_on_a_fixed_time_or_inside_a_text_is_caught():
    setup = script("create table t (until int, log text)", "insert into t values (1800000000, '')")

    def change(column, how):
        def update(url):
            with session(url) as run:
                run(f"update t set {column} = %s", how(run(f"select {column} from t")[0][0]))

        return [update] * 2

    with pytest.raises(RaceFound):
        race(setup, change("until", lambda old: old + 1), db="sqlite")
    with pytest.raises(RaceFound):
        race(setup, change("log", lambda old: f"{old}{time.time()} {uuid.uuid4()}\n"), db="sqlite")


def test_functions_that_act_on_the_value_of_an_id_get_the_real_ids(db):
    def first_wins(url):
        with session(url) as run:
            ((number,),) = run("insert into orders (token) values ('t') returning id")
        if number == 2:
            read_then_write(url)

    with pytest.raises(RaceFound):
        race(ORDERS, first_wins, increment, db=db)


def test_ids_of_a_table_that_the_functions_make_raise_no_alarm():
    def log(who):
        insert = f"insert into log (who) values ('{who}')"
        return script("create table if not exists log (id serial primary key, who)", insert, insert)

    assert race(counter, log("x"), log("y"), db="sqlite").generated == ("log.id",)


def test_random_numbers_that_may_look_like_ids_or_times_raise_no_alarm():
    draw = random.Random(1)

    def store(url):
        with session(url) as run:
            looks_like_an_id = f"ab{draw.randrange(73_190_000, 73_500_000)}cd"
            run("insert into orders (token) values (%s)", looks_like_an_id)
            run("insert into line (loose) values (%s)", draw.randrange(10**9, 10**10))
        return draw.randrange(4)

    assert race(ORDERS, [store] * 2, db="sqlite")


@pytest.mark.parametrize(
    ("setup", "first", "column"),
    [
        (counter, "create table if not exists log (id serial primary key, who)", "id"),
        (script("create table log (who)"), "select 1", "rowid"),
    ],
)
def test_ids_that_cannot_be_told_from_other_numbers_are_no_failure(setup, first, column):
    def log(url):
        return [
            script(first, f"insert into log (who) values (1) returning {column}")(url) for _ in "12"
        ]

    with pytest.raises(Inconclusive, match="They may just be ids"):
        race(setup, log, log, db="sqlite")
