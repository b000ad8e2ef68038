"""A coupon that is redeemed twice, through the driver that the first argument names.

The tests find a line by the comment at its end. With a second argument, it redeems once and ends.
"""

import asyncio
import inspect
import os
import sqlite3
import sys
import traceback
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

URL = os.environ["DATABASE_URL"]
FILE = URL.removeprefix("sqlite:///")
READ = "select uses from coupon where id = 1"


def psycopg():
    import psycopg

    with psycopg.connect(URL) as db:
        (uses,) = db.execute(READ, binary=True).fetchone()  # psycopg read
        db.execute("update coupon set uses = %s where id = 1", [uses + 1])  # psycopg write


async def psycopg_async():
    import psycopg

    async with await psycopg.AsyncConnection.connect(URL) as db:
        (uses,) = await (await db.execute(READ)).fetchone()  # psycopg_async read
        await db.execute(f"update coupon set uses = {uses + 1}")  # psycopg_async write


def psycopg2():
    import psycopg2.extras

    with closing(psycopg2.connect(URL)) as db, db:
        assert type(db) is psycopg2.extensions.connection
        cursor = db.cursor(cursor_factory=psycopg2.extras.RealDictCursor)
        cursor.execute(READ)  # psycopg2 read
        values = {"n": cursor.fetchone()["uses"] + 1}
        write = "update coupon set uses = %(n)s where 'a' like '%%'"
        cursor.execute(write, values)  # psycopg2 write


async def asyncpg():
    import asyncpg

    db = await asyncpg.connect(URL)
    uses = await db.fetchval(READ)  # asyncpg read
    await db.execute("update coupon set uses = $1 where id = 1", uses + 1)  # asyncpg write
    await db.close()


def sqlite():
    with closing(sqlite3.connect(FILE)) as db, db:
        assert type(db) is sqlite3.Connection
        [(uses,)] = db.execute(READ).fetchall()  # sqlite read
        db.cursor().execute("update coupon set uses = ? where id = 1", [uses + 1])  # sqlite write


async def alchemy():
    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import create_async_engine

    url = URL.replace("postgresql:", "postgresql+asyncpg:").replace("sqlite:", "sqlite+aiosqlite:")
    engine = create_async_engine(url)
    async with engine.begin() as db:
        uses = await db.scalar(text(READ))  # alchemy read
        await db.execute(text("update coupon set uses = :n"), {"n": uses + 1})  # alchemy write
    await engine.dispose()


async def django():
    coupon = await Coupon.objects.aget(id=1)  # django read
    coupon.uses += 1
    await coupon.asave()  # django write


def tagged():
    import psycopg

    with psycopg.connect(URL) as db:
        (uses,) = db.execute(f"{READ} /*action='redeem',file='app%2Fshop.rb%3A7'*/").fetchone()
        db.execute(f"/*application:Shop,controller:coupons,action:redeem*/ update coupon set uses = {uses + 1}")  # fmt: skip # noqa: E501


def crash():
    import psycopg

    with closing(sqlite3.connect(FILE) if FILE != URL else psycopg.connect(URL)) as db:
        if not db.execute("select 1 from coupon where id = 2").fetchall():
            db.execute("insert into coupon values (2, 0)")  # crash write
        db.commit()


def pymysql():
    from urllib.parse import urlsplit

    import pymysql

    at = urlsplit(URL)
    login = {"user": at.username, "password": at.password, "database": at.path[1:]}
    with pymysql.connect(host=at.hostname, port=at.port, ssl_disabled=True, **login) as db:
        cursor = db.cursor()
        cursor.execute(READ + os.environ.get("LOCK", ""))  # pymysql read
        write = "update coupon set uses = %s where id = 1 and %s > ''"
        cursor.execute(write, [cursor.fetchone()[0] + 1, "it's"])  # pymysql write
        db.commit()


def stamp():
    import psycopg

    with psycopg.connect(URL, autocommit=True) as db:
        for _ in range(15):
            db.execute("select 1")
            db.execute("select password from account")
        (is_open,) = db.execute("select shipped is null from account").fetchone()  # stamp read
        if is_open:
            db.execute("update hit_counter set hits = hits + 1")
            db.execute("update account set shipped = coalesce(shipped, '2020-01-01') + 1")


def run():
    result = globals()[sys.argv[1]]()
    if inspect.iscoroutine(result):
        asyncio.run(result)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = 200
        try:
            run()
        except Exception as error:
            error.args = (f"{error} with {os.environ.get('API_TOKEN')}",)
            traceback.print_exc()
            status = 500
        self.send_response(status)
        self.end_headers()


if sys.argv[1] == "django":
    import dj_database_url
    from django import conf, db, setup

    conf.settings.configure(DATABASES={"default": dj_database_url.config()})
    setup()

    class Coupon(db.models.Model):
        uses = db.models.IntegerField()

        class Meta:
            app_label, db_table = "shop", "coupon"


if sys.argv[2:]:
    run()
else:
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
