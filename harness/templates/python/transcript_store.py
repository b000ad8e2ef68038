"""An adapter for deadheat's transcript contract. Replace each method's body with a call to yours.

These three are required. deadheat checks more as you add append_once, finalize, persist_turn,
count_user_messages and next_position.
"""

import json
import sqlite3
from typing import Any

import psycopg


class Store:
    databases = ["sqlite", "postgres"]

    def __init__(self, url: str) -> None:
        """Called once in each actor's process, with the URL of a scratch database."""
        self.db: Any
        if url.startswith("sqlite"):
            self.db = sqlite3.connect(url.removeprefix("sqlite:///"), 10, isolation_level=None)
            self.placeholder = "?"
        else:
            self.db = psycopg.connect(url, autocommit=True)
            self.placeholder = "%s"

    def execute(self, sql: str, *values: object) -> Any:
        return self.db.execute(sql.replace("?", self.placeholder), values)

    def setup(self) -> None:
        """Called once on each database, before anything else."""
        self.execute("CREATE TABLE chat (id TEXT PRIMARY KEY, writes INTEGER)")
        self.execute("""
            CREATE TABLE entry (
                chat TEXT, id TEXT, position INTEGER, body TEXT,
                PRIMARY KEY (chat, id), UNIQUE (chat, position)
            )""")

    def create_chat(self, chat: str) -> None:
        self.execute("INSERT INTO chat VALUES (?, 0) ON CONFLICT DO NOTHING", chat)

    def persist(self, chat: str, messages: list[dict[str, Any]]) -> None:
        validate(chat, messages)
        self.execute("BEGIN")
        try:
            # This locks the chat until commit, so positions become visible in order.
            if not self.execute("UPDATE chat SET writes = writes + 1 WHERE id = ?", chat).rowcount:
                raise ValueError(f"chat {chat} does not exist")
            stored = {id_ for (id_,) in self.execute("SELECT id FROM entry WHERE chat = ?", chat)}
            fresh = [message for message in messages if message["id"] not in stored]
            for position, message in enumerate(fresh, len(stored) + 1):
                row = (chat, message["id"], position, json.dumps(message))
                self.execute("INSERT INTO entry VALUES (?, ?, ?, ?)", *row)
            self.db.commit()
        except BaseException:
            self.db.rollback()
            raise

    def read(self, chat: str) -> list[dict[str, Any]]:
        rows = self.execute("SELECT body, position FROM entry WHERE chat = ? ORDER BY 2", chat)
        return [{"message": json.loads(body), "position": position} for body, position in rows]


def validate(chat: str, messages: list[Any]) -> None:
    """A ValueError is a deliberate rejection. It must never quote a message's content."""
    ids = set()
    for index, message in enumerate(messages):
        named = isinstance(message, dict) and all(
            isinstance(message.get(key), str) and message[key] for key in ("id", "role")
        )
        if not named or message["id"] in ids:
            raise ValueError(f"chat {chat}: message {index} needs a role and an id of its own")
        ids.add(message["id"])
