"""Running `setup`, or starting from the database that it made before. In any doubt, it is run."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ....targets.credentials import is_ordinary
from ....targets.database_copy import CopyError
from ....targets.database_source import DatabaseSource, SqlError, SqlSession
from ....targets.guard.file_use import FileUse
from ....targets.secrets import hide
from ....targets.workspace import workspace
from ..calls.subject import SETUP
from .application import Application
from .race_file import RaceFile
from .references import DATABASE, references_in, same_spelling
from .setup_cache import FORMAT, Manifest, SetupCache, refuse_too_large
from .setup_rows import good_until, refuse_values_in
from .shell import references_in_command

#: A shell changes these from one command to the next.
_VOLATILE = ("_", "OLDPWD", "SHLVL")
#: The parts by which one scratch database is told from another.
_OWN = ("name", "password")


class SetupReuse:
    def __init__(
        self,
        file: RaceFile,
        application: Application,
        source: DatabaseSource,
        sql: SqlSession,
        cache: SetupCache,
    ) -> None:
        self._file, self._application, self._sql, self._cache = file, application, sql, cache
        self._kind, self._scope = source.kind, application.scope()
        self._copy = source.copy(application.variables_of(SETUP))

    def run_or_reuse(self, run: Callable[[FileUse | None], object]) -> None:
        """`run` runs `setup`, and shows its files to what it is given."""
        surroundings = self._surroundings()
        if self._cache.is_useless or not (surroundings and self._application.guard.is_running):
            run(None)
            return
        key = self._key(surroundings)
        with workspace() as folder:
            try:
                if self._reuse(key, folder):
                    return
            except CopyError as why:
                self._cache.say(f"Running setup again, since {why}.")
            self._cache.forget(key)
            use, began, calls = (
                FileUse(self._is_ours),
                time.time(),
                self._application.stand_ins.count,
            )
            run(use)
            manifest = Manifest(FORMAT, began, time.time() - began, 0, use.states())
            try:
                if why_not := use.doubt or self._other_effects(surroundings, calls):
                    raise CopyError(why_not)
                refuse_values_in(use.written(), self._values_of_this_run())
                self._save(key, manifest, folder / "new")
            except CopyError as why:
                self._cache.is_useless = True
                self._cache.say(f"The next run will run setup again, since {why}.")

    def _reuse(self, key: str, folder: Path) -> bool:
        if (taken := self._cache.take(key, folder)) is None:
            return False
        manifest, copy = taken
        self._alone(partial(self._copy.load, copy))
        self._cache.say(
            f"Reusing the database that setup made in {manifest.seconds:.1f} s, since nothing that "
            "it used has changed. --fresh-setup runs it again."
        )
        return True

    def _save(self, key: str, manifest: Manifest, copy: Path) -> None:
        self._alone(partial(self._copy.save, copy))
        refuse_too_large(copy)
        manifest.good_until = good_until(self._copy.lines(copy), manifest.began, self._unkept())
        self._cache.keep(key, manifest, copy)

    def _alone(self, job: Callable[[], None]) -> None:
        """A copy goes through the proxy, or it would count as a connection from outside."""
        self._application.alone("setup", job, self._file.setup_timeout)

    def _surroundings(self) -> list[Any]:
        try:
            return self._sql.read(self._copy.surroundings)
        except SqlError:
            return []

    def _key(self, surroundings: list[Any]) -> str:
        """The references are not filled in, since the ports and the password are new each time."""
        file, variables = self._file, {k: v for k, v in os.environ.items() if k not in _VOLATILE}
        parts = [file.setup, file.env, file.allow, msgspec.to_builtins(file.outside), variables]
        parts += [str(self._application.folder), self._kind, surroundings, os.getuid()]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]

    def _is_ours(self, path: str) -> bool:
        """Whether it is the scratch database or on the way to it, which is new in each run."""
        if path.startswith(f"{self._cache.folder}/"):
            return True
        scratch = self._scope.things[DATABASE].get("path")
        return any(
            path in (f"{each}-journal", f"{each}-wal", f"{each}-shm")
            or (Path(each).is_relative_to(path) and "deadheat-run-" in path)
            for each in ((scratch, os.path.realpath(scratch)) if scratch else ())
        )

    def _other_effects(self, surroundings: list[Any], calls: int) -> str | None:
        application = self._application
        for event in (
            each for each in application.guard.journal.events() if each.kind == "reached"
        ):
            return f"it reached {event.name}"
        if application.stand_ins.count != calls:
            return "it called a stand-in"
        for reference in references_in_command(self._file.setup):
            if self._port_in(reference):
                return f"it uses ${{{reference}}}, which is new in each run"
        if self._surroundings() != surroundings:
            return (
                "it made what a copy would lack, such as a role, a setting or a materialised view "
                "that is out of date"
            )
        return None

    def _values_of_this_run(self) -> dict[str, str]:
        """Each with its name. A port may equal some row's id, so only those of `env` count."""
        scope, database = self._scope, self._scope.things[DATABASE]
        values = {it: f"${{{DATABASE}.{part}}}" for part in _OWN if (it := database.get(part))}
        values = {value: name for value, name in values.items() if not is_ordinary(value)}
        for reference in references_in([*self._file.env.values()]):
            if port := self._port_in(reference):
                values[str(scope.value(port))] = f"${{{port}}}"
        return values

    def _port_in(self, reference: str) -> str | None:
        """The reference to the port of the instance or the stand-in that this one is about."""
        name = same_spelling(reference.rpartition(".")[0])
        if name in self._application.stand_ins.addresses:
            return f"{name}.port"
        return reference if reference == "PORT" else None

    def _unkept(self) -> dict[str, str]:
        """Those, and the credentials of the environment."""
        values = {value: f"${name}" for name, value in os.environ.items() if hide(value) != value}
        # A dump writes a line break, a quote or a backslash in its own way.
        return {
            max(re.split(r"[\\'\n\r\t]", value), key=len): name
            for value, name in (values | self._values_of_this_run()).items()
        }
