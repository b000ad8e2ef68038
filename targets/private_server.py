"""A private, throwaway database server, started from the machine's own binaries."""

from __future__ import annotations

import glob
import os
import pwd
import re
import secrets
import stat
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from ..models.errors import UsageError
from .disk import full_folder, is_full, tells_of_a_full_disk
from .processes import Program, free_port
from .secrets import hide, remember
from .workspace import workspace

_START_SECONDS = _STOP_SECONDS = 60

# The shell stops the server when its input closes, which also happens if this process is killed.
# The signal is sent again and again, since a server that has only just begun may ignore it.
_WATCHDOG = """
exec 3<&0; "$@" & server=$!
(read _ <&3; while kill -{signal} $server; do sleep 0.1; done) & watcher=$!
wait $server; kill -KILL $watcher
"""


class PrivateServer(ABC):
    """Use `running` to get one."""

    #: The database's name in messages, and the scheme of its URLs.
    title: str
    scheme: str
    #: The signal that stops it at once, so that the next start must recover.
    stop_signal: str
    #: The lines of its log that say nothing about a failure, and those about a port in use.
    routine_lines: re.Pattern[str]
    port_is_taken: re.Pattern[str]
    #: How the names begin of the variables that would change what it does.
    variables: tuple[str, ...]

    def __init__(self, binaries: Path, folder: Path, settings: Mapping[str, str]) -> None:
        self.binaries = binaries
        self.settings = dict(settings)
        self.port = 0
        self._folder = folder / "server"
        self._password = secrets.token_hex(16)
        self._process: Program | None = None
        self._owner = self._unprivileged_user()
        remember(self._password)

    @classmethod
    @contextmanager
    def running(cls, binaries: Path, settings: Mapping[str, str]) -> Iterator[Self]:
        with ExitStack() as stack:
            server = cls(binaries, stack.enter_context(workspace(_reachable())), settings)
            stack.callback(server.stop)
            server._make_folder()
            server._create()
            server.start()
            yield server

    @abstractmethod
    def _create(self) -> None:
        """Make its data folder, with an account `deadheat` that may do anything."""

    @abstractmethod
    def _command(self) -> list[Any]:
        """What runs it on `port`."""

    @abstractmethod
    def _is_ready(self) -> bool: ...

    @property
    def url(self) -> str:
        return f"{self.scheme}://deadheat:{self._password}@127.0.0.1:{self.port}"

    @property
    def place(self) -> Path:
        """The temporary folder that holds its data."""
        return self._folder.parent.parent

    def last_lines(self) -> str:
        """Without those that every recovery and every dropped client adds after the cause."""
        lines = hide(self._log(2**20)).splitlines()
        lines = [line for line in lines if not self.routine_lines.search(line)]
        return "\n".join(f"  {line[:300]}" for line in lines[-12:])

    def start(self) -> None:
        """Start it, or start it again on the same port after `stop`."""
        fixed, watchdog = self.port, _WATCHDOG.format(signal=self.stop_signal)
        for _ in range(5):
            self.port = fixed or free_port()
            self._process = self._spawn(["/bin/sh", "-c", watchdog, "sh", *self._command()])
            if self._became_ready():
                return
            self.stop()
            # Another process may have taken the port since we found it free.
            if not self.port_is_taken.search(self._log()):
                break
        raise self._failure("it did not start")

    def stop(self) -> None:
        """Stop at once, as a crash would: sessions end, and nothing more is written."""
        if self._process is not None:
            self._process.stop(_STOP_SECONDS, last_input=b"\n")
            self._process = None

    def _make_folder(self) -> None:
        self._folder.mkdir(mode=0o700)
        if self._owner is not None:
            self._folder.parent.chmod(0o711)
            os.chown(self._folder, *self._owner)

    def _write(self, name: str, text: str) -> None:
        """Put a file in its folder, which no other user can enter."""
        (self._folder / name).write_text(text)
        if self._owner is not None:
            os.chown(self._folder / name, *self._owner)

    def _run(self, command: list[Any]) -> None:
        process = self._spawn(command)
        try:
            failed = process.wait()
        finally:
            process.stop()
        if failed:
            raise self._failure(f"{Path(command[0]).name} failed")

    def _became_ready(self) -> bool:
        assert self._process is not None
        deadline = time.monotonic() + _START_SECONDS
        while not self._process.ending() and time.monotonic() < deadline:
            if self._is_ready():
                return True
            time.sleep(0.005)
        return False

    def _spawn(self, command: list[Any]) -> Program:
        as_owner: dict[str, Any] = {}
        if self._owner is not None:
            as_owner = {"user": self._owner[0], "group": self._owner[1], "extra_groups": []}
        unwanted = (*self.variables, "LC_")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
        try:
            with (self._folder / "log").open("wb") as log:
                return Program(
                    command,
                    cwd=self._folder,
                    env={**environment, "LC_ALL": "C"},
                    stdout=log,
                    stderr=log,
                    **as_owner,
                )
        except OSError as error:
            raise self._failure(f"it cannot be run ({error.strerror})") from None

    def _log(self, most: int = 1500) -> str:
        return (self._folder / "log").read_text(errors="replace")[-most:].strip()

    def _failure(self, what: str) -> UsageError:
        if tells_of_a_full_disk(self._log()) or is_full(self.place):
            return UsageError(f"Cannot start {self.title}. {full_folder(self.place)}")
        who = " As root it runs as `nobody`, who must be able to read them." if self._owner else ""
        return UsageError(
            f"Cannot start {self.title} from {self.binaries}: {what}. Check those binaries, or "
            f"pass a server with --db {self.scheme}://….{who}\n{hide(self._log())}".strip()
        )

    def _unprivileged_user(self) -> tuple[int, int] | None:
        """Database servers refuse to run as root."""
        if os.geteuid() != 0:
            return None
        try:
            account = pwd.getpwnam("nobody")
        except KeyError:
            raise UsageError(
                f"{self.title} cannot run as root, and there is no `nobody` account. Run as "
                "another user."
            ) from None
        return account.pw_uid, account.pw_gid


def newest_first(patterns: Iterable[str]) -> Iterator[Path]:
    """The folders that match each pattern, by the version in their names."""
    for pattern in patterns:
        found = glob.glob(pattern)  # noqa: PTH207 - the patterns are absolute
        found.sort(key=lambda path: [int(n) for n in re.findall(r"\d+", path)], reverse=True)
        yield from map(Path, found)


def _reachable() -> Path:
    """A place for the data that the server's user can get to, with no permissions changed."""
    usual = Path(tempfile.gettempdir()).resolve()
    open_to_all = all(path.stat().st_mode & stat.S_IXOTH for path in (usual, *usual.parents))
    return usual if os.geteuid() != 0 or open_to_all else Path("/tmp")
