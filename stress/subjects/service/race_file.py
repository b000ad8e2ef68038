"""The TOML file that says how to start an application, and which requests to race."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ....models.errors import UsageError
from ....models.profile import DATABASES, Profile
from ....models.spelling import nearest
from ....targets.guard.allow import parse_allow
from ....targets.secrets import hide, remember_credentials
from .references import check_references

_NAME = re.compile(r"[\w-]{1,40}", re.ASCII)
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_BODIES = ("json", "form", "body")
_TYPES = {"str": "a string", "array": "a list", "object": "a table", "bool": "true or false"}
_TYPES["int"] = "a number"


class Call(msgspec.Struct, kw_only=True):
    """A request, or with `run` a command."""

    name: str = ""
    method: str = ""
    path: str = ""
    headers: dict[str, str] = {}
    json: Any = None
    form: dict[str, Any] | None = None
    body: str | None = None
    #: Calls of one user share their cookies.
    user: str = ""
    run: str = ""
    #: The status that counts as its success, where that would not be taken for one.
    expect: int | None = None

    @property
    def label(self) -> str:
        return hide(f"{self.name}: {self.run or f'{self.method} {self.path}'}")

    @property
    def sent(self) -> list[Any]:
        """The parts that may refer to earlier replies."""
        return [self.path, self.headers, self.json, self.form, self.body]


class RaceFile(msgspec.Struct, kw_only=True):
    serve: str = ""
    setup: str = ""
    seed: str = ""
    invariants: list[str] = []
    database: str = Profile().databases[0]
    env: dict[str, str] = {}
    #: What the commands may reach although the run did not start it.
    allow: list[str] = []
    faults: bool = False
    #: With 2, requests are raced on one instance of the service, and also across two.
    instances: int = 2
    #: Whether to start the service anew for each schedule, to clear its memory.
    restart: bool = False
    #: Made once and in order, before the database's state is saved.
    before: list[Call] = []
    request: list[Call] = []


def read_race_file(path: Path) -> RaceFile:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise UsageError(f"Cannot read {path}. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct it.") from None
    remember_credentials([document, os.environ])
    try:
        _check_keys(document)
        file = msgspec.convert(document, RaceFile)
        _complete(file)
        parse_allow(file.allow, path.parent)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {_in_toml_terms(str(error))}.") from None
    except (ValueError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None
    return file


def _in_toml_terms(error: str) -> str:
    found = re.fullmatch(r"Expected `(\w+).*?`, got `\w+` - at `\$\.(.*)`", error)
    if found is None:
        return error
    if found[2] in ("before", "request"):
        return f"each {found[2]} must begin with the line [[{found[2]}]]"
    place = re.sub(r"\[(\d+)\]", lambda index: f" {int(index[1]) + 1}", found[2])
    place = place.replace("[...]", "").replace(".", ", ")
    return f"{place} must {'hold' if '[...]' in error else 'be'} {_TYPES.get(found[1], found[1])}"


def _tables(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for key in ("before", "request"):
        tables = document.get(key)
        for number, table in enumerate(tables if isinstance(tables, list) else (), 1):
            if isinstance(table, dict):
                yield f"{key} {number}", table


def _check_keys(document: dict[str, Any]) -> None:
    top, inner = RaceFile.__struct_fields__, Call.__struct_fields__
    for key in (key for key in document if key not in top):
        remedy = "It belongs below a [[request]]." if key in inner else nearest(key.lower(), top)
        raise ValueError(f"unknown key {key!r:.40}. {remedy}")
    for place, table in _tables(document):
        for key in (key for key in table if key not in inner):
            remedy = "Move it above the first table." if key in top else nearest(key.lower(), inner)
            raise ValueError(f"unknown key {key!r:.40} in {place}. {remedy}")


def _complete(file: RaceFile) -> None:
    """Fill in names and methods, and refuse what cannot be run."""
    if file.database not in DATABASES:
        raise ValueError(
            f"unknown database {file.database!r:.40}. {nearest(file.database, DATABASES)}"
        )
    if file.instances not in (1, 2):
        raise ValueError(
            "instances must be 1 or 2. Two stand for any number, since each request gets its own."
        )
    if not file.request:
        raise ValueError("it has nothing to race. Add a [[request]] with a path.")
    for name in file.env.keys() & {"DATABASE_URL", "PORT"}:
        raise ValueError(f"env sets {name}, which is deadheat's to set. Leave it out.")
    commands = [file.serve, file.setup, *(call.run for call in (*file.before, *file.request))]
    if "\0" in "".join([*commands, *file.env, *file.env.values()]) or "=" in "".join(file.env):
        raise ValueError("a command or a variable has a character that none may have. Remove it.")
    names: list[str] = []
    for key, calls in (("before", file.before), ("request", file.request)):
        for number, call in enumerate(calls, 1):
            call.name = call.name or f"{key}{number}"
            if not _NAME.fullmatch(call.name) or call.name in names:
                raise ValueError(
                    f"{key} {number} needs a name of its own, of letters, digits, - and _."
                )
            _complete_call(call, file)
            check_references(call.name, call.sent, names[: len(file.before)])
            names.append(call.name)


def _complete_call(call: Call, file: RaceFile) -> None:
    bodies = [key for key in _BODIES if getattr(call, key) is not None]
    if call.run:
        if call.path or call.method or call.headers or call.user or call.expect or bodies:
            raise ValueError(
                f"{call.name} runs a command, so it takes only a name. Split it in two."
            )
        return
    if not call.path.startswith(("/", "${")):
        raise ValueError(
            f"{call.name} needs a path that begins with /, or a command in run. Requests go only "
            "to the service that deadheat starts."
        )
    if not file.serve:
        raise ValueError('it has requests and no service. Add serve = "COMMAND" at the top.')
    if call.expect is not None and not 200 <= call.expect < 500:
        raise ValueError(f"{call.name} expects {call.expect}. Give a status from 200 to 499.")
    if len(bodies) > 1:
        raise ValueError(f"{call.name} has both {' and '.join(bodies)}. Keep one.")
    call.method = call.method.upper() or ("POST" if bodies else "GET")
    if not all(map(_TOKEN.fullmatch, (call.method, *call.headers))):
        raise ValueError(f"{call.name} has a method or a header's name that HTTP does not allow.")
