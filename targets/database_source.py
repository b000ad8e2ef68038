"""All that an engine may ask of a kind of database. Each kind implements it in its folder."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ..models.load import LockWaits
from ..models.result import FaultKind
from .database_copy import DatabaseCopy
from .rows import Rows
from .scratch_database import Database, StatementHolder
from .snapshot import Snapshot
from .stepping.interceptor import Interceptor
from .stepping.scheduler import Scheduler, StartActor
from .target import Target


class Monitor:
    """What a database can say of itself during a load test. By default, nothing."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def free_connections(self) -> int | None:
        return None

    def sample(self) -> None:
        """Count the sessions that wait for a lock now."""

    def lock_waits(self) -> LockWaits | None:
        return None

    def server_is_up(self, ask: bool = False) -> bool:
        """As of the last query, or with `ask` as of a new one."""
        return True

    def durability(self) -> str:
        return "as the service has it"

    def close(self) -> None:
        pass


class SqlError(Exception):
    """Its text is the first line of the database's error."""


class SqlSession(ABC):
    """A session of the harness's own, for SQL that the user has written into a file."""

    #: As `Snapshot.sessions`.
    sessions: Collection[int] = ()

    @abstractmethod
    def __init__(self, database: Database) -> None: ...

    @abstractmethod
    def run_script(self, sql: str) -> None:
        """Run any number of statements, and commit."""

    @abstractmethod
    def read(self, query: str) -> list[tuple[Any, ...]]:
        """It may not write."""

    @abstractmethod
    def has_tables(self) -> bool: ...

    @abstractmethod
    def read_rows(self) -> Rows: ...

    @abstractmethod
    def load_rows(self, rows: Rows) -> None:
        """In place of all that it has, and with no trigger set off. A column or a table that the
        database lacks is left out, and one that `rows` lack gets its default."""

    @abstractmethod
    def close(self) -> None: ...


class DatabaseSource(ABC):
    """A source of scratch databases. Forked processes may use it too."""

    kind: str
    #: Each of these is made with one scratch database.
    interceptor: type[Interceptor]
    snapshot: type[Snapshot]
    sql_session: type[SqlSession]
    copy: type[DatabaseCopy]
    monitor: type[Monitor] = Monitor
    #: What holds a Python store's statements in its own process.
    holder: type[StatementHolder] = StatementHolder
    #: What holds the statements of a call to a service, if they are not held by a proxy.
    service_holder: type[StatementHolder] = StatementHolder
    #: Whether calls that share a URL, a pool or a connection can be stepped.
    steps_shared_connections = False
    #: The faults that can be injected at a statement.
    faults: tuple[FaultKind, ...] = ()
    #: Whether there is a server that we started, which we may therefore crash.
    is_ours = False
    #: Whether it runs inside the store's own process, with no socket between them.
    is_embedded = False
    #: Completes "It must connect …", for code whose statements never reached the scheduler.
    how_to_connect = "with the URL that it is given"
    #: An exception with one of these attributes comes from a driver of this database.
    error_attributes: tuple[str, ...] = ()

    @abstractmethod
    def scratch(self, template: str | None = None) -> AbstractContextManager[Database]:
        """A new database, which is dropped on exit. It is empty, or starts as a copy of the user's
        database `template`, which is only read."""

    def scheduler(
        self, database: Database, start_actor: StartActor, timeout: float, shared: bool = False
    ) -> Scheduler:
        """With `shared`, it is for calls that share connections, if those can be stepped."""
        scheduler = Scheduler(self.interceptor, database, start_actor, timeout)
        if shared and self.steps_shared_connections:
            scheduler.share_connections()
        return scheduler

    def parts_of(self, url: str) -> dict[str, str]:
        """A scratch database's URL in the pieces that a race file may refer to."""
        return {"url": url}

    def outage(self, error: str | None = None) -> str | None:
        """What has gone wrong with the server or the disk, if anything. No store is to blame then.

        `error` is the text of a failure that has just been seen, which justifies slower probes.
        """
        return None

    def error_code(self, error: BaseException) -> str:
        """The code, such as a SQLSTATE, that tells a driver's exceptions of one class apart."""
        return ""

    def is_invalid_sql(self, error: BaseException) -> bool:
        """Whether a driver's exception is about a mistake, such as a table that does not exist."""
        return False

    def why_out_of_reach(self, target: Target) -> str | None:
        """For a target none of whose writes were seen: a cause that is no mistake of its own."""
        return None

    def why_not_steppable(self, target: Target) -> str | None:
        """Why the target's statements cannot be held, if they cannot. Ask before `scheduler`."""
        return None

    def crash(self) -> Callable[[], None]:
        """Stop our own server without warning. Returns what starts it again."""
        raise NotImplementedError

    def prepare_for_contention(self, database: Database) -> None:
        """Shorten the time that the database takes to detect a deadlock."""

    def keep_on(self, core: int, database: Database) -> None:
        """Move the processes that serve this database to one core."""

    def await_room(self, database: Database, timeout: float) -> None:
        """Wait until the server has closed the connections of a store that was killed."""


class ServiceSource(DatabaseSource):
    """Stands for the database behind an HTTP target, which we neither create nor drop."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    @contextmanager
    def scratch(self, template: str | None = None) -> Iterator[Database]:
        yield Database(self.kind, "")

    def why_not_steppable(self, target: Target) -> str:
        return "a service's statements cannot be held from outside it."
