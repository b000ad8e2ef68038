"""Of a value that varies, what is stable is compared; and what varies by itself is no race."""

import base64
import datetime
import email.utils
import itertools
import json
import random
import secrets
import time
import uuid

import httpx
import psycopg
import pytest
from racing import COUNTER, count, counter, increment, read_then_write, script, session

from deadheat.stress import Inconclusive, RaceFound, race

TABLES = script(*COUNTER, "create table issued (value text)")


def numbered(make, atomic):
    """Each call takes the next number, and keeps only what `make` makes of it."""

    def issue(url):
        with session(url) as run:
            if atomic:
                ((n,),) = run("update counter set n = n + 1 returning n")
            else:
                ((n,),) = run("select n + 1 from counter")
                run("update counter set n = n + 1")
            run("insert into issued values (%s)", str(make(n)))

    return [issue] * 2


def later(**length):
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(**length)


def web_token(n):
    claims = json.dumps({"jti": secrets.token_hex(8), "seat": n, "exp": time.time() + 60})
    body = base64.urlsafe_b64encode(claims.encode()).decode().rstrip("=")
    return f"eyJhbGciOiJIUzI1NiJ9.{body}.{secrets.token_urlsafe(32)}"


FORMS = {
    "iso": lambda n: later(days=30 * n).isoformat(),
    "naive": lambda n: later(minutes=15 * n).replace(tzinfo=None),
    "whole seconds": lambda n: later(minutes=n).isoformat(timespec="seconds"),
    "http date": lambda n: email.utils.format_datetime(later(hours=n)),
    "unix": lambda n: later(minutes=n).timestamp(),
    "milliseconds in a link": lambda n: f"/pay?until={later(minutes=n).timestamp() * 1000:.0f}&v=1",
    "file name": lambda n: later(minutes=n).strftime("export_%Y%m%d_%H%M%S.%f.csv"),
    "random suffix": lambda n: f"INV-{n:04}-{secrets.token_hex(4)}",
    "no separator": lambda n: f"INV{n:04}{secrets.token_hex(5).upper()}",
    "signed link": lambda n: f"/u/{uuid.uuid4()}/seat/{n + 8}?sig={secrets.token_urlsafe(16)}",
    "web token": web_token,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_stable_part_shows_a_number_given_out_twice(form):
    assert race(TABLES, numbered(FORMS[form], atomic=True), db="sqlite").exhaustive
    with pytest.raises(RaceFound, match=r"issued\.value") as caught:
        race(TABLES, numbered(FORMS[form], atomic=False), db="sqlite")
    assert caught.value.repeated == (10, 10)


def test_a_lost_month_is_told_as_an_offset_from_the_clock(server_url):
    setup = script("create table account as select null::timestamptz as paid_until")
    until = "greatest(paid_until, now()) + interval '30 days'"

    def renew(url):
        with session(url) as run:
            run("update account set paid_until = %s", *run(f"select {until} from account")[0])

    with pytest.raises(RaceFound, match=r"is \(now \+ 30 days\); one after .* \(now \+ 60 days\)"):
        race(setup, renew, renew, db=server_url)
    assert race(setup, [script(f"update account set paid_until = {until}")] * 2, db=server_url)


def test_the_stable_part_of_a_credential_is_not_shown():
    def sign(n):
        return f"/open?access_token=k3yQz{n}vvT9m-{secrets.token_hex(8)}"

    with pytest.raises(RaceFound, match=r"issued\.value is") as caught:
        race(TABLES, numbered(sign, atomic=False), db="sqlite")
    assert "vvT9m" not in str(caught.value)


def test_a_header_is_part_of_a_response():
    def enter(url):
        increment(url)
        place = {"X-Place": str(count(url)), "X-Request-Id": str(uuid.uuid4())}
        return httpx.Response(200, headers=place)

    with pytest.raises(RaceFound, match=r"headers\.x-place is '2'; one after .* '1'"):
        race(counter, enter, enter, db="sqlite")


NOTIFIERS = {
    "statement": ((), "notify warehouse, 'ship it'"),
    "trigger with a computed channel": (
        (
            """create function tell() returns trigger language plpgsql as $$
            begin perform pg_notify('parcel_' || new.n, 'ship it'); return new; end $$""",
            "create trigger tell after update on counter for each row execute function tell()",
        ),
        "select",
    ),
}


@pytest.mark.parametrize("way", NOTIFIERS)
def test_a_notification_that_is_sent_twice_is_a_finding(server_url, way):
    definitions, notify = NOTIFIERS[way]
    notices = []

    def ship(url, lock=""):
        with psycopg.connect(url) as db:
            db.add_notice_handler(notices.append)
            db.execute("set client_min_messages to warning")
            if db.execute(f"select n from counter {lock}").fetchone() == (0,):
                db.execute("update counter set n = 1")
                db.execute(notify)

    setup = script(*COUNTER, *definitions)
    with pytest.raises(RaceFound, match=r"2 notifications went out; .* sends 1.*ship it"):
        race(setup, ship, ship, db=server_url)
    assert race(setup, [lambda url: ship(url, "for update")] * 2, db=server_url)
    assert notices == []


def answering(make):
    def call(url):
        start = time.perf_counter()
        increment(url)
        increment(url)
        return make(time.perf_counter() - start)

    return [call] * 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("way", ["one of two", "many choices", "a rare flag", "another shape"])
def test_a_random_answer_is_no_race(way, seed):
    draw, calls = random.Random(seed), itertools.count(1)
    make = {
        "one of two": lambda _: {"variant": draw.choice("AB")},
        "many choices": lambda _: {f"test {n}": draw.choice([True, False]) for n in range(8)},
        "a rare flag": lambda _: {"survey": next(calls) % (13 + 5 * seed) == 0},
        "another shape": lambda _: {"banner": "sale"} if draw.random() < 0.2 else {},
    }[way]
    assert race(counter, answering(make), db="sqlite").exhaustive


def test_a_duration_that_only_stepping_makes_long_is_no_race(db):
    def call(url):
        start = time.perf_counter()
        increment(url)
        time.sleep(0.03)
        increment(url)
        # Alone it always reports 0, and it reports more when it waits for the other's sleep.
        return {"took": int((time.perf_counter() - start) / 0.058)}

    assert race(counter, call, call, db=db, preemptions=1)


def test_a_random_answer_hides_no_lost_update():
    draw = random.Random(1)

    def call(url):
        read_then_write(url)
        return [draw.random() < 0.5 for _ in range(8)]

    with pytest.raises(RaceFound, match=r"counter\.n is 1;"):
        race(counter, call, call, db="sqlite")


def test_rows_come_in_any_order_unless_the_query_asks_for_one(server_url):
    setup = script("create table t as select generate_series(1, 3) as id, 0 as n")
    first = script("update t set n = 1 where id = 1", "update t set n = 1 where id = 3")

    def second(order):
        return script("update t set n = 1 where id = 2", f"select id from t {order}")

    assert "has no ORDER BY" in str(race(setup, first, second(""), db=server_url))
    with pytest.raises(RaceFound, match="gives answers that no"):
        race(setup, first, second("order by ctid"), db=server_url)


@pytest.mark.parametrize("check", [False, True])
def test_what_never_repeats_is_no_failure(check):
    overlaps, inside = [], []

    def call(url):
        inside.append(url)
        increment(url)
        increment(url)
        once = len(inside) == 2 and not overlaps
        overlaps.extend([True] * once)
        inside.remove(url)
        return once, uuid.uuid4()

    options = {"check": lambda results: not any(once for once, _ in results)} if check else {}
    with pytest.raises(Inconclusive, match="none of 10 reruns did"):
        race(counter, call, call, db="sqlite", **options)
