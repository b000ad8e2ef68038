"""A private, throwaway MariaDB or MySQL server, started from the machine's own binaries."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ...models.errors import NotInstalled
from ..private_server import PrivateServer, newest_first

INSTALL_HINT = (
    "Install one (apt install mariadb-server, brew install mysql, or conda install -c conda-forge "
    "mysql-server), or name the folder of its mariadbd or mysqld in DEADHEAT_MYSQL_BIN."
)
_PROGRAMS = ("mariadbd", "mysqld")
_PLACES = (
    "/usr/sbin",
    "/usr/libexec",
    *(
        f"{prefix}/opt/{name}*/bin"
        for prefix in ("/opt/homebrew", "/usr/local")
        for name in ("mariadb", "mysql")
    ),
    "/usr/local/mysql/bin",
)
#: Checks need no durability, and no statistics that could change a plan in mid-search.
FAST = {
    "innodb-flush-log-at-trx-commit": "0",
    "innodb-flush-method": "nosync",
    "innodb-doublewrite": "0",
    "innodb-stats-persistent": "0",
}
DURABLE = {"innodb-flush-log-at-trx-commit": "1"}
#: MariaDB then empties a table in under half the time. It ignores a table's ROW_FORMAT=COMPRESSED,
#: which needs a file of its own, and in strict mode would refuse it.
_FAST_ON_MARIADB = ("--debug-no-sync", "--innodb-file-per-table=0", "--innodb-strict-mode=0")
_ACCOUNT = """
CREATE USER IF NOT EXISTS deadheat@'127.0.0.1' IDENTIFIED BY '{}';
GRANT ALL ON *.* TO deadheat@'127.0.0.1' WITH GRANT OPTION;
"""


def find_binaries() -> Path | None:
    """The folder of a MariaDB 10.6 or a MySQL 8, or of a newer one."""
    if named := os.environ.get("DEADHEAT_MYSQL_BIN"):
        return Path(named).absolute() if _flavour(Path(named)) else None
    return next(filter(_flavour, _candidates()), None)


def _candidates() -> Iterator[Path]:
    for on_path in filter(None, map(shutil.which, _PROGRAMS)):
        yield Path(on_path).resolve().parent
    if conda := os.environ.get("CONDA_PREFIX"):
        yield Path(conda, "bin")
    yield from newest_first(_PLACES)


def _server_in(folder: Path) -> Path:
    return next((folder / it for it in _PROGRAMS if (folder / it).exists()), folder / "mysqld")


def _flavour(folder: Path) -> str | None:
    """`MariaDB` or `MySQL`, if the folder has a server that is new enough."""
    with suppress(OSError, subprocess.SubprocessError):
        command = [str(_server_in(folder)), "--no-defaults", "--version"]
        said = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
        flavour, oldest = ("MariaDB", (10, 6)) if "MariaDB" in said else ("MySQL", (8, 0))
        version = re.search(r"Ver (\d+)\.(\d+)", said)
        if version and (int(version[1]), int(version[2])) >= oldest:
            return flavour
    return None


class MysqlServer(PrivateServer):
    title, scheme = "MySQL", "mysql"
    stop_signal = "KILL"
    routine_lines = re.compile(r"\[(Note|System)\]|Aborted connection")
    port_is_taken = re.compile("Address already in use")
    variables = ("MYSQL", "MARIADB")

    @cached_property
    def _is_mariadb(self) -> bool:
        return _flavour(self.binaries) == "MariaDB"

    def _options(self, settings: Mapping[str, str]) -> list[str]:
        """A server removes what looks like its own temporary files, so it gets a folder to itself.
        The kernel allows only so many servers its asynchronous I/O."""
        options = [
            "--no-defaults",
            f"--datadir={self._folder / 'data'}",
            f"--tmpdir={self._folder}",
        ]
        options += ["--skip-name-resolve", "--skip-log-bin", "--innodb-use-native-aio=0"]
        if self._is_mariadb:
            options += ["--innodb-log-file-size=32M"]
            options += _FAST_ON_MARIADB if FAST.items() <= settings.items() else ()
        else:
            options += ["--loose-innodb-redo-log-capacity=32M"]
        return options + [f"--{name}={value}" for name, value in settings.items()]

    def _create(self) -> None:
        """Neither way leaves a root account that can be reached over TCP."""
        self._write("account.sql", _ACCOUNT.format(self._password))
        if not self._is_mariadb:
            self._run([_server_in(self.binaries), *self._options(FAST), "--initialize"])
            return
        near = (self.binaries, self.binaries.parent / "bin", self.binaries.parent / "scripts")
        program = shutil.which("mariadb-install-db", path=os.pathsep.join(map(str, near)))
        # The script splits its arguments at spaces, which the folder's own path may have.
        options = [each.replace(str(self._folder), ".") for each in self._options(FAST)]
        options += ["--skip-test-db", "--auth-root-authentication-method=socket"]
        self._run([program or "mariadb-install-db", *options, "--tmpdir=.."])

    def _command(self) -> list[Any]:
        settings = {
            "bind-address": "127.0.0.1",
            "port": str(self.port),
            "socket": "",
            "pid-file": str(self._folder / "pid"),
            "init-file": str(self._folder / "account.sql"),
            "secure-file-priv": str(self._folder),
            "character-set-server": "utf8mb4",
            "max-connections": "300",
            "max-allowed-packet": "64M",
            **self.settings,
        }
        # MySQL's X plugin would listen by itself, on every interface.
        own = ["--skip-ssl"] if self._is_mariadb else ["--mysqlx=0", "--tls-version="]
        return [_server_in(self.binaries), "--no-defaults", *own, *self._options(settings)[1:]]

    def _is_ready(self) -> bool:
        return ": ready for connections" in self._log()


def private_server(settings: Mapping[str, str] = FAST) -> AbstractContextManager[MysqlServer]:
    binaries = find_binaries()
    if binaries is None:
        raise NotInstalled(
            f"No server of MariaDB 10.6 or MySQL 8, or newer, was found. {INSTALL_HINT}"
        )
    return MysqlServer.running(binaries, settings)
