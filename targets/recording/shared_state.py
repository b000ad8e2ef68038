"""Making what a test's process holds in memory act as it does in a deployed application."""

from __future__ import annotations

import fcntl
import hashlib
import pickle
import queue
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .drivers import Inherited

_LOCMEM = "django.core.cache.backends.locmem"
#: By the name of each of Django's caches in memory: its values, and when each expires.
Caches = dict[str, tuple[dict[str, bytes], dict[str, Any]]]


def replace_pool_threads(inherited: Inherited) -> None:
    """A fork has none of its parent's threads, and a pool would wait for them."""
    for pool in inherited.of(ThreadPoolExecutor):
        pool._threads, pool._work_queue = set(), queue.SimpleQueue()
        pool._idle_semaphore = threading.Semaphore(0)


class SqlAlchemyState:
    """Tests often give the application a session or a connection of their own, in a transaction
    that they roll back. In an instance a request begins with none open, and its commit is real."""

    def __init__(self, inherited: Inherited) -> None:
        engine, orm = sys.modules.get("sqlalchemy.engine"), sys.modules.get("sqlalchemy.orm")
        self._sessions = list(inherited.of(orm.Session)) if orm else []
        self._connections = list(inherited.of(engine.Connection)) if engine else []
        for each in inherited.of(engine.Engine) if engine else ():
            each.dispose(close=False)
        for each in (*self._sessions, *self._connections):
            each._transaction = each._nested_transaction = each._trans_context_manager = None
        for connection in self._connections:
            # It then counts as invalidated, and connects again when it is next used.
            connection._dbapi_connection = None
        #: The objects that the test has loaded, one of which a request may be given as its user.
        self._held = {id(it) for session in self._sessions for it in session.identity_map.values()}
        self.forget_rows()

    @property
    def is_in_use(self) -> bool:
        return any(each.in_transaction() for each in (*self._sessions, *self._connections))

    def end_request(self, succeeded: bool) -> None:
        """As the code does that the test has replaced with its own session."""
        for each in (*self._sessions, *self._connections):
            if each.in_transaction():
                try:
                    each.commit() if succeeded else None
                finally:
                    each.rollback()

    def forget_rows(self) -> None:
        """An async session cannot load an expired attribute, so it lets go of every object."""
        asyncio = sys.modules.get("sqlalchemy.ext.asyncio")
        for session in self._sessions:
            is_async = asyncio is not None and asyncio.async_session(session) is not None
            for each in list(session.identity_map.values()):
                if (is_async or id(each) not in self._held) and each in session:
                    session.expunge(each)
            session.expire_all()


def caches_now() -> Caches:
    if (locmem := sys.modules.get(_LOCMEM)) is None:
        return {}
    return {
        name: (dict(it), dict(locmem._expire_info[name])) for name, it in locmem._caches.items()
    }


def share_caches(folder: Path, first: Caches) -> None:
    """Django's cache in memory stands for one that all workers share, and may hold a lock. So each
    use loads it from a file in `folder`, and saves it there. With no file, it is as in `first`."""

    @contextmanager
    def shared(cache: Any) -> Iterator[None]:
        name = next(key for key, each in locmem._caches.items() if each is cache._cache)
        with (folder / hashlib.sha256(name.encode()).hexdigest()).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            parts = cache._cache, cache._expire_info
            saved = pickle.loads(data) if (data := file.read()) else first.get(name, ({}, {}))
            for part, content in zip(parts, saved, strict=True):
                part.clear()
                part.update(content)
            yield
            file.truncate(0)
            file.write(pickle.dumps(parts))

    if "django.core.cache" in sys.modules:
        __import__(_LOCMEM)
        locmem = sys.modules[_LOCMEM]
        locmem.LocMemCache._lock = property(shared, lambda cache, lock: None)


def take_mail(has_crashed: bool) -> list[dict[str, Any]]:
    """What Django's outbox for tests has been sent, which empties it."""
    outbox = getattr(sys.modules.get("django.core.mail"), "outbox", [])
    mails, outbox[:] = list(outbox), []
    if has_crashed and mails:
        # Django tells the admins of a crash, which is no harm of its own.
        prefix = sys.modules["django.conf"].settings.EMAIL_SUBJECT_PREFIX
        mails = [each for each in mails if not str(each.subject).startswith(prefix)]
    return [
        {"to": ", ".join(map(str, it.recipients())), "subject": str(it.subject)} for it in mails
    ]
