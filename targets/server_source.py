"""What all sources of scratch databases on a server have in common."""

from __future__ import annotations

import re
import secrets
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from ..models.errors import UsageError
from ..models.load import LockWaits
from .database_source import DatabaseSource, Monitor
from .disk import full_folder, tells_of_a_full_disk
from .private_server import PrivateServer
from .scratch_database import Database
from .secrets import remember
from .stores.store import OUT_OF_CONNECTIONS

#: A scratch database's name begins with the name of the run that created it.
SCRATCH_NAME = re.compile(r"(deadheat_[0-9a-f]{16})_[0-9a-f]{8}")
#: `await_room` waits until a database has fewer sessions than this.
_MANY_SESSIONS = 50


class ServerSource(DatabaseSource):
    """We write to no database that we did not create."""

    #: The database's name in messages.
    title: str
    steps_shared_connections = True
    faults = ("cut", "lose-reply", "kill")

    def __init__(self, private: PrivateServer | None) -> None:
        self.private, self.is_ours = private, private is not None
        self._run_name = f"deadheat_{secrets.token_hex(8)}"
        self._outage: str | None = None

    @abstractmethod
    def _sessions_of(self, database: Database) -> list[int]:
        """The server's ids for those that are connected to it."""

    @abstractmethod
    def _why_session_ended(self) -> str | None:
        """Why the idle session that the source keeps has ended, if it has."""

    @abstractmethod
    def _connect_once(self) -> None:
        """Raises the UsageError of a connection that is refused."""

    def _new_name(self) -> str:
        return f"{self._run_name}_{secrets.token_hex(4)}"

    def crash(self) -> Callable[[], None]:
        assert self.private is not None
        self.private.stop()
        return self.private.start

    def await_room(self, database: Database, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with suppress(UsageError):
                if len(self._sessions_of(database)) < _MANY_SESSIONS:
                    return
            time.sleep(0.05)

    def outage(self, error: str | None = None) -> str | None:
        what = self._outage = self._outage or self._why_session_ended() or self._why_refusing(error)
        log = self.private.last_lines() if what and self.private else ""
        if tells_of_a_full_disk(f"{error} {log}"):
            return full_folder(self.private.place) if self.private else "The server's disk is full."
        return what and (
            f"The {self.title} server stopped or restarted, through no fault of the target "
            f"({what}). "
            + (f"The end of its log:\n{log}" if self.private else "Its own log will say why.")
        )

    def _why_refusing(self, error: str | None) -> str | None:
        """Try to connect, since a server that is shutting down refuses only new sessions."""
        if error is None:
            return None
        try:
            self._connect_once()
        except UsageError as refusal:
            if not OUT_OF_CONNECTIONS.search(str(refusal)):
                return str(refusal).partition(". Check")[0]
        return None


class SamplingMonitor(Monitor):
    """A subclass adds to `_waiting` how many sessions wait for a lock, each time that it looks."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._waiting: list[int] = []

    def lock_waits(self) -> LockWaits | None:
        if not (counts := self._waiting):
            return None
        return LockWaits(len(counts), round(sum(counts) / len(counts), 2), max(counts))


def check_login_in(url: str) -> None:
    """Hide the URL's password from now on, even if the URL turns out not to be valid.

    Raises ValueError for an unescaped @ or / in it, which would move a part of it to where errors
    quote it.
    """
    if "@" in url:
        written = url.partition("://")[2].rpartition("@")[0].partition(":")[2]
        remember(written)
        remember(unquote(written))
    if url.partition("?")[0].count("@") > 1 or re.match(r"[\w+]+://[^@]*/[^?]*@", url):
        raise ValueError


def invalid_url(scheme: str) -> UsageError:
    return UsageError(
        f"The database URL is not valid. Write it as {scheme}://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any of @ / : % ? in the password percent-encoded."
    )


def cannot_connect(title: str, reason: str) -> UsageError:
    remedy = "Check that the server is running, and the URL's host, port, user and password."
    if OUT_OF_CONNECTIONS.search(reason):
        remedy = "The target may be leaking connections; close those that a call opens."
    return UsageError(f"Cannot connect to {title}: {reason}. {remedy}")
