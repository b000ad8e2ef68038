"""A private, throwaway PostgreSQL server, started from the machine's own binaries."""

from __future__ import annotations

import base64
import glob
import hashlib
import hmac
import os
import pwd
import re
import secrets
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ...models.errors import NotInstalled, UsageError
from ..disk import full_folder, is_full, tells_of_a_full_disk
from ..processes import Program, free_port
from ..secrets import hide, remember
from ..workspace import workspace

INSTALL_HINT = (
    "Install it (apt install postgresql, brew install postgresql, or conda install -c conda-forge "
    "postgresql), or name its bin folder in DEADHEAT_POSTGRES_BIN."
)
_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/usr/local/pgsql/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)
_START_SECONDS = _STOP_SECONDS = 60
_ROUTINE = re.compile(
    "checkpoint (starting|complete)|redo (starts|done)|the database system is (in|not yet|shutting)"
    "|Consistent recovery|from client|to client|client connection|due to administrator command"
)
#: Checks need no durability, and no background work that could change a plan in mid-search.
FAST = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off", "autovacuum": "off"}
DURABLE = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on", "autovacuum": "on"}

# The shell stops the server when its input closes, which also happens if this process is killed.
# SIGQUIT is PostgreSQL's immediate shutdown: no checkpoint, so the next start must recover.
# It is sent again and again, since a server that has only just begun would ignore it.
_WATCHDOG = """
exec 3<&0; "$@" & server=$!
(read _ <&3; while kill -QUIT $server; do sleep 0.1; done) & watcher=$!
wait $server; kill -KILL $watcher
"""


def find_binaries() -> Path | None:
    if named := os.environ.get("DEADHEAT_POSTGRES_BIN"):
        return Path(named) if _has_server(Path(named)) else None
    return next(filter(_has_server, _candidates()), None)


def _has_server(folder: Path) -> bool:
    return all(os.access(folder / program, os.X_OK) for program in ("initdb", "postgres"))


def _candidates() -> Iterator[Path]:
    if on_path := shutil.which("initdb"):
        yield Path(on_path).resolve().parent
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda, "bin")
    with suppress(OSError, subprocess.SubprocessError):
        asked = subprocess.run(
            ["pg_config", "--bindir"], capture_output=True, text=True, timeout=10
        )
        if asked.returncode == 0:
            yield Path(asked.stdout.strip())
    for place in _PLACES:
        found = glob.glob(place)  # noqa: PTH207 - the patterns are absolute
        found.sort(key=lambda path: [int(n) for n in re.findall(r"\d+", path)], reverse=True)
        yield from map(Path, found)


class PrivateServer:
    """Use `private_server` to get one."""

    def __init__(self, binaries: Path, folder: Path, settings: Mapping[str, str]) -> None:
        self.binaries = binaries
        self.settings = dict(settings)
        self.port = 0
        self._folder = folder / "postgres"
        self._password = secrets.token_hex(16)
        self._process: Program | None = None
        self._owner = _unprivileged_user()
        remember(self._password)

    @property
    def url(self) -> str:
        return f"postgresql://deadheat:{self._password}@127.0.0.1:{self.port}/postgres"

    @property
    def place(self) -> Path:
        """The temporary folder that holds its data."""
        return self._folder.parent.parent

    def last_lines(self) -> str:
        """Without those that every recovery and every dropped client adds after the cause."""
        lines = [line for line in hide(self._log(2**20)).splitlines() if not _ROUTINE.search(line)]
        return "\n".join(f"  {line[:300]}" for line in lines[-12:])

    def _create(self) -> None:
        self._folder.mkdir(mode=0o700)
        password_file = self._folder / "password"
        password_file.write_text(_verifier(self._password))
        if self._owner is not None:
            self._folder.parent.chmod(0o711)
            for path in (self._folder, password_file):
                os.chown(path, *self._owner)
        command = [self.binaries / "initdb", "--pgdata=data", "--username=deadheat", "--no-sync"]
        command += ["--auth=password", "--pwfile=password", "--encoding=UTF8", "--no-locale"]
        process = self._spawn(command)
        try:
            failed = process.wait()
        finally:
            process.stop()
        if failed:
            raise self._failure("initdb failed")

    def start(self) -> None:
        """Start it, or start it again on the same port after `stop`."""
        fixed = self.port
        for _ in range(5):
            self.port = fixed or free_port()
            settings = {
                "listen_addresses": "127.0.0.1",
                "port": str(self.port),
                "unix_socket_directories": "",
                "max_connections": "300",
                "jit": "off",
                "log_min_error_statement": "panic",
                "log_min_messages": "log",
                **self.settings,
            }
            options = [f"--{name}={value}" for name, value in settings.items()]
            server = [self.binaries / "postgres", "-D", "data", *options]
            self._process = self._spawn(["/bin/sh", "-c", _WATCHDOG, "sh", *server])
            if self._became_ready():
                return
            self.stop()
            # Another process may have taken the port since we found it free.
            if "could not bind" not in self._log() and "could not create any" not in self._log():
                break
        raise self._failure("it did not start")

    def stop(self) -> None:
        """Stop at once, as a crash would: sessions end, and nothing more is written."""
        if self._process is not None:
            self._process.stop(_STOP_SECONDS, last_input=b"\n")
            self._process = None

    def _became_ready(self) -> bool:
        assert self._process is not None
        deadline = time.monotonic() + _START_SECONDS
        while not self._process.ending() and time.monotonic() < deadline:
            with suppress(OSError, IndexError):
                lines = (self._folder / "data/postmaster.pid").read_text().splitlines()
                if lines[7].strip() == "ready":
                    return True
            time.sleep(0.005)
        return False

    def _spawn(self, command: list[Any]) -> Program:
        as_owner: dict[str, Any] = {}
        if self._owner is not None:
            as_owner = {"user": self._owner[0], "group": self._owner[1], "extra_groups": []}
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("PG", "LC_"))}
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
            return UsageError(f"Cannot start PostgreSQL. {full_folder(self.place)}")
        who = " As root it runs as `nobody`, who must be able to read them." if self._owner else ""
        return UsageError(
            f"Cannot start PostgreSQL from {self.binaries}: {what}. Check those binaries, or pass "
            f"a server with --db postgresql://….{who}\n{self._log()}".strip()
        )


@contextmanager
def private_server(settings: Mapping[str, str] = FAST) -> Iterator[PrivateServer]:
    binaries = find_binaries()
    if binaries is None:
        raise NotInstalled(f"PostgreSQL's server programs were not found. {INSTALL_HINT}")
    with ExitStack() as stack:
        server = PrivateServer(binaries, stack.enter_context(workspace(_reachable())), settings)
        stack.callback(server.stop)
        server._create()
        server.start()
        yield server


def _unprivileged_user() -> tuple[int, int] | None:
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return None
    try:
        account = pwd.getpwnam("nobody")
    except KeyError:
        raise UsageError(
            "PostgreSQL cannot run as root, and there is no `nobody` account. Run as another user."
        ) from None
    return account.pw_uid, account.pw_gid


def _reachable() -> Path:
    """A place for the data that the server's user can get to, with no permissions changed."""
    usual = Path(tempfile.gettempdir()).resolve()
    open_to_all = all(path.stat().st_mode & stat.S_IXOTH for path in (usual, *usual.parents))
    return usual if os.geteuid() != 0 or open_to_all else Path("/tmp")


def _verifier(password: str) -> str:
    """A SCRAM verifier with one round. The password is 128 random bits, so more rounds would add
    nothing but milliseconds to each login, and some stores log in for every call."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(base64.b64encode(part).decode() for part in parts))
