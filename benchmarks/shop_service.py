"""A small, correct shop with five requests on a pool, for `service.py` to race.

With the argument `setup` it makes its tables, and otherwise it serves.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
from psycopg_pool import ConnectionPool

SCHEMA = """
create table account (id int primary key, balance int check (balance >= 0));
create table product (id int primary key, price int, stock int check (stock >= 0));
create table purchase (id serial primary key, buyer int references account, price int, state text);
create table coupon (code text primary key, worth int, uses int);
create table ledger (id serial primary key, account int references account, amount int, why text);
insert into account values (1, 100);
insert into product values (1, 60, 1);
insert into purchase (buyer, price, state) values (1, 60, 'paid');
insert into coupon values ('WELCOME', 10, 1);
"""


def one(db, sql, *values):
    return db.execute(sql, values).fetchone()


def book(db, amount, why):
    db.execute("insert into ledger (account, amount, why) values (1, %s, %s)", [amount, why])
    return one(
        db, "update account set balance = balance + %s where id = 1 returning balance", amount
    )


def checkout(db):
    [balance] = one(db, "select balance from account where id = 1 for update")
    price, stock = one(db, "select price, stock from product where id = 1 for update")
    if balance < price or not stock:
        return 409, {"error": "cannot be bought"}
    db.execute("update product set stock = stock - 1 where id = 1")
    [purchase] = one(db, "insert into purchase values (default, 1, %s, 'paid') returning id", price)
    book(db, -price, "purchase")
    return 201, {"purchase": purchase}


def cancel(db):
    one(db, "select balance from account where id = 1 for update")
    price, state = one(db, "select price, state from purchase where id = 1 for update")
    if state != "paid":
        return 409, {"error": "already cancelled"}
    db.execute("update purchase set state = 'cancelled' where id = 1")
    db.execute("update product set stock = stock + 1 where id = 1")
    return 200, {"balance": book(db, price, "refund")[0]}


def redeem(db):
    worth, uses = one(db, "select worth, uses from coupon where code = 'WELCOME' for update")
    if not uses:
        return 409, {"error": "used up"}
    db.execute("update coupon set uses = uses - 1 where code = 'WELCOME'")
    one(db, "select balance from account where id = 1 for update")
    return 200, {"balance": book(db, worth, "coupon")[0]}


def restock(db):
    [stock] = one(db, "select stock from product where id = 1 for update")
    db.execute("update product set stock = %s where id = 1", [stock + 5])
    return 200, {"stock": stock + 5}


def statement(db):
    db.execute("set transaction isolation level repeatable read")
    [balance] = one(db, "select balance from account where id = 1")
    lines = db.execute("select amount, why from ledger where account = 1 order by id").fetchall()
    [paid] = one(db, "select count(*) from purchase where buyer = 1 and state = 'paid'")
    return 200, {"balance": balance, "lines": lines, "purchases": paid}


ROUTES = {each.__name__: each for each in (checkout, cancel, redeem, restock, statement)}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with self.server.pool.connection() as db:
            status, body = ROUTES[self.path[1:]](db)
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def main():
    url = os.environ["DATABASE_URL"]
    if "setup" in sys.argv:
        with psycopg.connect(url) as db:
            db.execute(SCHEMA)
        return
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler)
    with ConnectionPool(url, min_size=4) as server.pool:
        server.serve_forever()


if __name__ == "__main__":
    main()
