"""A small service for `record`: notes behind a login that is kept in the database or in memory."""

import json
import os
import secrets
import socket
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

LOGIN = "select 1 from login where token = ?"
URL, TOKENS = os.environ["DATABASE_URL"], set()


def sql(text, *values):
    if URL.startswith("sqlite"):
        db = sqlite3.connect(URL.removeprefix("sqlite:///"), isolation_level=None)
    elif URL.startswith("mysql"):
        import pymysql

        url, text = urlsplit(URL), text.replace("?", "%s")
        login = {"user": url.username, "password": url.password, "database": url.path[1:]}
        db = pymysql.connect(
            host=url.hostname, port=url.port, autocommit=True, ssl_disabled=True, **login
        )
    else:
        import psycopg

        db, text = psycopg.connect(URL, autocommit=True), text.replace("?", "%s")
    with closing(db):
        cursor = db.cursor()
        cursor.execute(text, values)
        return cursor.fetchall() if cursor.description else []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"data: hello\n\n")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, answer = self.answer(self.path.split("/")[1:], body)
        self.send_response(status)
        self.send_header("content-length", str(len(data := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(data)

    def answer(self, path, body):
        if path == ["login"]:
            TOKENS.add(token := secrets.token_hex(12))
            sql("insert into login values (?, ?)", token, body["key"])
            return 200, token
        token = self.headers["authorization"]
        known = token in TOKENS if "in-memory" in sys.argv else sql(LOGIN, token)
        if not known or self.headers["x-key"] != os.environ["NOTES_KEY"]:
            return 401, None
        if path[0] == "notify":
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", int(os.environ["PROVIDER"]))).close()
            sql("update note set likes = likes + 1")
        elif path[0] == "later":
            threading.Timer(0.05, like, ["first"]).start()
        else:
            like(path[1])
        return 200, None

    def log_message(self, *_):
        pass


def like(name):
    [(likes,)] = sql("select likes from note where name = ?", name)
    sql("update note set likes = ? where name = ?", likes + 1, name)


if "setup" in sys.argv:
    sql("create table login (token text, secret text)")
    sql("create table note (name text, likes integer)")
    sql("insert into note values ('first', 0), ('second', 0)")
else:
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
