"""A service that charges a card and sends a mail. Its row is right even when it does either twice.

It takes its database in pieces, and has no race if `fixed` is among its arguments.
"""

import json
import os
import smtplib
import socket
import sqlite3
import sys
import threading
import time
import uuid
from contextlib import closing
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

WAYS = set(sys.argv[1:])


def connect():
    if "DB_PATH" in os.environ:
        return closing(sqlite3.connect(os.environ["DB_PATH"], isolation_level=None))
    import psycopg

    parts = ("host", "port", "dbname", "user", "password")
    return psycopg.connect(autocommit=True, **{it: os.environ[f"DB_{it.upper()}"] for it in parts})


def charge(path="/v1/charges"):
    key = "bill-1" if "keyed" in WAYS else str(uuid.uuid4())
    body = json.dumps({"amount": 5, "at": time.time(), "reference": str(uuid.uuid4())}).encode()
    request = Request(os.environ["PAYMENTS"] + path, body, {"Idempotency-Key": key})
    if "no-wait" in WAYS:
        with socket.create_connection(request.host.split(":")) as connection:
            connection.sendall(b"POST /v1/charges HTTP/1.0\r\n\r\n")
        return
    for _ in range(2 if "retries" in WAYS else 1):
        with urlopen(request) as answer:
            assert json.load(answer) == {"status": "paid"}


def mail():
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "shop@a.test", "ann@a.test", "Reçu"
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain="a.test")
    message.set_content(f"Thanks. See /receipt?token={uuid.uuid4().hex}")
    message.add_alternative("<p>Merci à vous</p>", subtype="html")
    with smtplib.SMTP(os.environ["MAIL"], local_hostname="shop") as smtp:
        smtp.login("shop", "secret")
        smtp.send_message(message)


def is_due():
    with connect() as db:
        if "fixed" in WAYS:
            return db.execute("update bill set paid = 1 where paid = 0").rowcount
        [(paid,)] = db.execute("select paid from bill").fetchall()
        if not paid and "read-only" not in WAYS:
            db.execute("update bill set paid = 1")
        return not paid


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        is_ours = self.headers["Origin"] in (None, f"http://127.0.0.1:{self.server.server_port}")
        send = mail if self.path.endswith("mail") else charge
        due = is_ours and (self.path.startswith("/always") or is_due())
        if due and not WAYS & {"late", "at-once", "silent"}:
            send()
        self.send_response_only(200 if is_ours else 403)
        self.send_header("Content-Length", "0")
        self.end_headers()
        if due and WAYS & {"late", "at-once"}:
            threading.Timer(0.05 * ("late" in WAYS), send).start()


def ping():
    while True:
        charge("/v1/ping")
        time.sleep(0.1)


if __name__ == "__main__":
    if "setup" in WAYS:
        with connect() as db:
            db.execute("create table bill (paid int)")
            db.execute("insert into bill values (0)")
        sys.exit()
    if "pings" in WAYS:
        threading.Thread(target=ping, daemon=True).start()
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
