"""An adapter for deadheat's transcript contract. Replace each method's body with a call to your
code.

These three are required. deadheat checks more as you add append_once, finalize, persist_turn,
count_user_messages and next_position.
"""

import json
from typing import Any

from sqlalchemy import create_engine, text

CREATE_CHATS = text("CREATE TABLE chat (id TEXT PRIMARY KEY, writes INTEGER NOT NULL)")
CREATE_ENTRIES = text("""
    CREATE TABLE entry (
        chat TEXT NOT NULL,
        id TEXT NOT NULL,
        position INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (chat, id),
        UNIQUE (chat, position)
    )""")
NEW_CHAT = text("INSERT INTO chat VALUES (:chat, 0) ON CONFLICT DO NOTHING")
# A write, since SQLite has no SELECT ... FOR UPDATE. The lock lasts until commit.
LOCK = text("UPDATE chat SET writes = writes + 1 WHERE id = :chat")
STORED = text("SELECT id FROM entry WHERE chat = :chat")
INSERT = text("INSERT INTO entry VALUES (:chat, :id, :position, :body)")
READ = text("SELECT body, position FROM entry WHERE chat = :chat ORDER BY position")


class Store:
    databases = ["sqlite", "postgres"]

    def __init__(self, url: str) -> None:
        """Called once in each actor's process, with the URL of a scratch database."""
        self.engine = create_engine(url.replace("postgresql://", "postgresql+psycopg://", 1))

    def setup(self) -> None:
        """Called once on each database, before anything else."""
        with self.engine.begin() as db:
            db.execute(CREATE_CHATS)
            db.execute(CREATE_ENTRIES)

    def create_chat(self, chat: str) -> None:
        with self.engine.begin() as db:
            db.execute(NEW_CHAT, {"chat": chat})

    def persist(self, chat: str, messages: list[dict[str, Any]]) -> None:
        validate(chat, messages)
        with self.engine.begin() as db:
            if db.execute(LOCK, {"chat": chat}).rowcount == 0:
                raise ValueError(f"chat {chat} does not exist")
            stored = set(db.scalars(STORED, {"chat": chat}))
            fresh = [message for message in messages if message["id"] not in stored]
            for position, message in enumerate(fresh, len(stored) + 1):
                row = {"chat": chat, "id": message["id"], "position": position}
                db.execute(INSERT, {**row, "body": json.dumps(message)})

    def read(self, chat: str) -> list[dict[str, Any]]:
        with self.engine.connect() as db:
            rows = db.execute(READ, {"chat": chat}).all()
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
