"""A private, throwaway PostgreSQL server, started from the machine's own binaries."""

from __future__ import annotations

import base64
import hashlib
import hmac
import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from ...models.errors import NotInstalled
from ..private_server import PrivateServer, newest_first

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
_ROUTINE = re.compile(
    "checkpoint (starting|complete)|redo (starts|done)|the database system is (in|not yet|shutting)"
    "|Consistent recovery|from client|to client|client connection|due to administrator command"
)
#: Checks need no durability, and no background work that could change a plan in mid-search.
FAST = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off", "autovacuum": "off"}
DURABLE = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on", "autovacuum": "on"}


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
    yield from newest_first(_PLACES)


class PostgresServer(PrivateServer):
    title, scheme = "PostgreSQL", "postgresql"
    #: This is PostgreSQL's immediate shutdown, with no checkpoint.
    stop_signal = "QUIT"
    routine_lines = _ROUTINE
    port_is_taken = re.compile("could not (bind|create any)")
    variables = ("PG",)

    @property
    def url(self) -> str:
        return f"{super().url}/postgres"

    def _create(self) -> None:
        self._write("password", _verifier(self._password))
        command = [self.binaries / "initdb", "--pgdata=data", "--username=deadheat", "--no-sync"]
        command += ["--auth=password", "--pwfile=password", "--encoding=UTF8", "--no-locale"]
        self._run(command)

    def _command(self) -> list[Any]:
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
        return [self.binaries / "postgres", "-D", "data", *options]

    def _is_ready(self) -> bool:
        with suppress(OSError, IndexError):
            lines = (self._folder / "data/postmaster.pid").read_text().splitlines()
            return lines[7].strip() == "ready"
        return False


def private_server(settings: Mapping[str, str] = FAST) -> AbstractContextManager[PostgresServer]:
    binaries = find_binaries()
    if binaries is None:
        raise NotInstalled(f"PostgreSQL's server programs were not found. {INSTALL_HINT}")
    return PostgresServer.running(binaries, settings)


def _verifier(password: str) -> str:
    """A SCRAM verifier with one round. The password is 128 random bits, so more rounds would add
    nothing but milliseconds to each login, and some stores log in for every call."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(base64.b64encode(part).decode() for part in parts))
