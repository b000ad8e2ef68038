"""The transcript contract over the SQLAlchemySession of openai-agents."""

from agents.extensions.memory.sqlalchemy_session import SQLAlchemySession
from sqlalchemy.ext.asyncio import create_async_engine


class Sessions:
    databases = ["postgres"]
    # A session stores whatever it is handed, and has no notion of a message's id.
    waive = ["idempotent", "insert-only", "rejects-malformed"]

    def __init__(self, url):
        url = url.replace("postgresql:", "postgresql+asyncpg:", 1)
        # Without this, SQLAlchemy's error for a cut connection quotes the message being stored.
        self.engine = create_async_engine(url, hide_parameters=True)

    async def setup(self):
        await SQLAlchemySession("setup", engine=self.engine, create_tables=True).get_items()

    async def create_chat(self, chat):
        """A session begins with its first write."""

    async def persist(self, chat, messages):
        await SQLAlchemySession(chat, engine=self.engine).add_items(messages)

    async def read(self, chat):
        items = await SQLAlchemySession(chat, engine=self.engine).get_items()
        return [{"message": item} for item in items]

    async def close(self):
        await self.engine.dispose()
