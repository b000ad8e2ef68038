"""Starting commands under a seccomp filter, and answering their system calls on a thread."""

from __future__ import annotations

import errno
import os
import secrets
import select
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from ...models.errors import UsageError
from ..seccomp import Listener, Rule, SystemCall, start_filtered, why_unavailable
from ..workspace import workspace
from . import connections, file_use, files
from .addresses import LOCALHOST, Address, host_of
from .allow import EVERYTHING, Allow
from .destinations import DestinationRules, configured_resolvers
from .journal import Journal, Limits

T = TypeVar("T")
#: Given a call that the guard permits and its command's name, it says whether it will answer it.
OnPermitted = Callable[[Listener, SystemCall, str], bool]

#: The first that can replace a process's descriptor.
_LEAST_LINUX = (5, 9)
_ON_SOCKETS, _ON_FILES = ({rule.name for rule in each.RULES} for each in (connections, files))
#: A filter does not see what is done through a ring. Its users fall back on ordinary calls.
_NO_IO_URING = Rule("io_uring_setup", error=errno.ENOSYS)


def new_command() -> str:
    """A name for a command in the journal."""
    return secrets.token_hex(8)


def why_unguarded() -> str | None:
    return why_unavailable(_LEAST_LINUX)


def require_guard(allow: Allow, how_to_allow_all: str) -> None:
    if not allow.everything and (why := why_unguarded()):
        raise UsageError(
            "deadheat cannot keep the service from reaching your own databases and other hosts "
            f"here: {why} Or, if all that it may connect to is safe to change, {how_to_allow_all}."
        )


class Guard:
    def __init__(
        self,
        limits: Limits,
        more_rules: Sequence[Rule] = (),
        on_permitted: OnPermitted | None = None,
    ) -> None:
        """A process can have only one listener. So whoever else needs the commands' calls gives
        `more_rules`, and is shown each call that the guard has not answered, in `on_permitted`."""
        self.journal, self._allow = Journal(limits.journal), limits.allow
        self._on_permitted = on_permitted
        self._rules = (*connections.RULES, *files.RULES, *more_rules)
        self._rules += () if limits.allow.everything else (_NO_IO_URING,)
        rules = DestinationRules(limits.allow, configured_resolvers())
        self._connections = connections.Connections(rules, self.journal, self._when_readable)
        self._files = files.Files(limits.allow, self.journal)
        self._listeners: set[Listener] = set()
        self._handlers: dict[int, Callable[[], None]] = {}
        #: It is odd while the thread is at work.
        self._turns = 0
        self._thread: threading.Thread | None = None
        if not (limits.allow.everything and why_unguarded()):
            self._waiting, self._stop = select.epoll(), os.eventfd(0)
            self._waiting.register(self._stop, select.EPOLLIN)
            self._thread = threading.Thread(target=self._serve, name="guard", daemon=True)
            self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread is not None

    def admit(self, port: int) -> None:
        """Let the commands connect to a port of our own on loopback."""
        self._connections.admit(Address(LOCALHOST, port))

    def start(
        self,
        start: Callable[[], T],
        variables: Mapping[str, str],
        command: str,
        use: file_use.FileUse | None = None,
    ) -> T:
        """Call `start`, which starts a process with these variables. `command` is from
        `new_command`. `use` is shown every file that the process uses, which slows it down."""
        if self._thread is None:
            return start()
        url = urlsplit(variables["DATABASE_URL"])
        if url.hostname and url.port:
            self._connections.admit(Address(host_of(url.hostname), url.port))
        else:
            self._files.admit(Path(variables["DATABASE_URL"].partition(":///")[2]))
        if folder := variables.get("TMPDIR"):
            self._files.add_temporary_root(folder)

        def take_over(listener: Listener) -> None:
            self._listeners.add(listener)
            self._when_readable(listener, partial(self._on_readable, listener, command, use))

        more = (*file_use.RULES, _NO_IO_URING) if use else ()
        return start_filtered(start, (*self._rules, *more), take_over)[0]

    def may_log_in_to(self, command: str, database: str) -> bool:
        """Asked of a login, through our own port, to another database of the user's server."""
        what = f"a login to the database {database!r:.70} of your server"
        self.journal.add(
            "reached" if self._allow.everything else "refused", command, EVERYTHING, what
        )
        return self._allow.everything

    def progress(self) -> int | None:
        """None while a call waits for its answer. Otherwise a number that each answer changes."""
        # In this order, since a call is no longer pending once the thread is at work on it.
        is_pending = self._thread is not None and select.select([self._waiting], [], [], 0)[0]
        if is_pending or (turns := self._turns) % 2:
            return None
        return turns

    def close(self) -> None:
        """A process that outlives this can no longer connect to anything."""
        if self._thread is not None:
            os.eventfd_write(self._stop, 1)
            self._thread.join()
            self._waiting.close()
            os.close(self._stop)
        for listener in self._listeners:
            listener.close()
        self._connections.close()
        self.journal.close()

    def _when_readable(self, source: Listener | socket.socket, handle: Callable[[], None]) -> None:
        self._handlers[source.fileno()] = handle
        self._waiting.register(source, select.EPOLLIN)

    def _serve(self) -> None:
        while True:
            for descriptor, _ in self._waiting.poll():
                if descriptor == self._stop:
                    return
                self._turns += 1
                self._handlers[descriptor]()
                self._turns += 1

    def _on_readable(self, listener: Listener, command: str, use: file_use.FileUse | None) -> None:
        if (call := listener.receive()) is not None:
            if use is not None:
                use.see(listener, call)
                if not any(rule.matches(call.name, call.arguments) for rule in self._rules):
                    listener.answer(call)
                    return
            error = self._decide(listener, call, command)
            if error is None:
                if not (self._on_permitted and self._on_permitted(listener, call, command)):
                    listener.answer(call)
            elif error:
                listener.fail(call, error)
            else:
                listener.answer(call, run=False)
        elif listener.ended:
            self._waiting.unregister(listener)
            del self._handlers[listener.fileno()]
            self._listeners.remove(listener)
            listener.close()

    def _decide(self, listener: Listener, call: SystemCall, command: str) -> int | None:
        try:
            if call.name in _ON_SOCKETS:
                return self._connections.on_call(listener, call, command)
            return self._files.on_call(call, command) if call.name in _ON_FILES else None
        except Exception as error:
            if self._allow.everything or call.name in ("bind", "listen"):
                return None
            # The call itself would fail so, for a bad descriptor or a bad pointer.
            number = getattr(error, "errno", None)
            if number in (errno.ENOENT, errno.EIO) or not listener.is_waiting(call):
                return errno.EBADF if number == errno.ENOENT else errno.EFAULT
            # What cannot be looked at may lead anywhere.
            why = getattr(error, "strerror", None) or type(error).__name__
            what = f"a call of {call.name} by a process that it may not look into ({why})"
            self.journal.add("refused", command, EVERYTHING, what)
            return errno.EPERM


@contextmanager
def guarding(
    allow: Allow, more_rules: Sequence[Rule] = (), on_permitted: OnPermitted | None = None
) -> Iterator[Guard]:
    """A guard with a journal of its own. End its commands before leaving."""
    with workspace() as folder:
        guard = Guard(Limits(allow, str(folder / "guard")), more_rules, on_permitted)
        try:
            yield guard
        finally:
            with closing(guard):
                files.remove_leftovers(guard.journal.events())
