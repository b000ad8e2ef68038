"""The TOML file that says how to start an application, and which requests to race."""

from __future__ import annotations

import os
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ....models.errors import UsageError
from ....models.profile import DATABASES, Profile
from ....models.spelling import nearest
from ....reports.replay_file import file_mark
from ....targets.database_kinds import kind_of
from ....targets.guard.allow import parse_allow
from ....targets.secrets import hide, remember_credentials
from .references import (
    DATABASE,
    OF_A_REPLY,
    OF_A_STAND_IN,
    OF_THE_DATABASE,
    Scope,
    check_reference,
    references_in,
    same_spelling,
)
from .shell import references_in_command

#: A file must stay below these, which are far above any real use.
_CALLS, _MEGABYTES = 5000, 200
_LONGEST_NAME, _LONGEST_WAIT = 100, 86400
_OUR_VARIABLES = ("DATABASE_URL", "PORT")
#: The variable that tells `record` where to send its requests.
BASE_URL = "BASE_URL"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_BODIES = ("json", "form", "body")
_TYPES = {"str": "a string", "array": "a list", "object": "a table", "bool": "true or false"}
_TYPES |= {"int": "a whole number", "float": "a number"}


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
        return hide(f"{self.name}: {self.route}")

    @property
    def route(self) -> str:
        """The code that it reaches, as far as can be told from outside."""
        return hide(self.run or f"{self.method} {self.path}")

    @property
    def likeness(self) -> str:
        """Calls that share it are taken to act alike."""
        return self.name

    @property
    def file_name(self) -> str:
        """Its name as part of a file's name. Three must fit into 255 bytes."""
        kept = (
            it if unicodedata.category(it)[0] in "LMN" or it in "-_" else "_" for it in self.name
        )
        plain = "".join(kept).encode()[:60].decode(errors="ignore")
        return plain if plain == self.name else f"{plain}_{file_mark(self.name.encode().hex())}"

    @property
    def sent(self) -> list[Any]:
        """The parts that may refer to earlier replies."""
        return [self.path, self.headers, self.json, self.form, self.body]


class Outside(msgspec.Struct, kw_only=True):
    """A stand-in for something that the service calls."""

    name: str = ""
    smtp: bool = False
    status: int | None = None
    headers: dict[str, str] = {}
    json: Any = None
    body: str | None = None
    #: False for one that is only asked, such as for a token, and may be asked any number of times.
    compare: bool = True


class RaceFile(msgspec.Struct, kw_only=True):
    serve: str = ""
    setup: str = ""
    seed: str = ""
    #: A command whose requests to $BASE_URL are raced, in place of `request`.
    record: str = ""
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
    #: How many seconds the service may take to answer, and `setup` or `record` to end.
    start_timeout: float = 300
    setup_timeout: float = 1800
    outside: list[Outside] = []
    #: Made once and in order, before the database's state is saved.
    before: list[Call] = []
    request: list[Call] = []

    def find(self, label: str) -> str:
        """The name of the request that has, or once had, this label. A name may hold a colon."""
        fitting = [call for call in self.request if label.startswith(hide(f"{call.name}: "))]
        fitting.sort(key=lambda call: (call.label.startswith(label), len(call.name)))
        return fitting[-1].name if fitting else label.partition(": ")[0]


_TABLES: dict[str, type[Call | Outside]] = {"before": Call, "request": Call, "outside": Outside}


def read_race_file(path: Path, replays: bool = False) -> RaceFile:
    """If it `replays` a finding that has its own requests, it need have none."""
    try:
        document = tomllib.loads(_text_of(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise UsageError(f"Cannot read {path}. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct it.") from None
    try:
        _check_keys(document)
        remember_credentials([document, os.environ])
        file = msgspec.convert(document, RaceFile)
        _complete(file, replays)
        parse_allow(file.allow, path.parent)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {_in_toml_terms(str(error))}.") from None
    except (ValueError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None
    return file


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MEGABYTES * 10**6)
    if len(data) == _MEGABYTES * 10**6:
        raise UsageError(f"{path} is too large. A race file must be under {_MEGABYTES} MB.")
    return data.decode("utf-8-sig")


def _in_toml_terms(error: str) -> str:
    found = re.fullmatch(r"Expected `(\w+).*?`, got `\w+` - at `\$\.(.*)`", error)
    if found is None:
        return error
    if found[2] in _TABLES:
        return f"each {found[2]} must begin with the line [[{found[2]}]]"
    place = re.sub(r"\[(\d+)\]", lambda index: f" {int(index[1]) + 1}", found[2])
    place = place.replace("[...]", "").replace(".", ", ")
    return f"{place} must {'hold' if '[...]' in error else 'be'} {_TYPES.get(found[1], found[1])}"


def _tables(document: dict[str, Any]) -> Iterator[tuple[str, int, dict[str, Any]]]:
    for kind in _TABLES:
        tables = document.get(kind)
        for number, table in enumerate(tables if isinstance(tables, list) else (), 1):
            if isinstance(table, dict):
                yield kind, number, table


def _check_keys(document: dict[str, Any]) -> None:
    top, tables = RaceFile.__struct_fields__, list(_tables(document))
    if len(tables) >= _CALLS:
        raise ValueError(
            f"it has {len(tables):,} requests and other tables. A race file must have fewer than "
            f"{_CALLS:,}."
        )
    for key in (key for key in document if key not in top):
        homes = [kind for kind in ("request", "outside") if key in _TABLES[kind].__struct_fields__]
        remedy = f"It belongs below [[{homes[0]}]]." if homes else nearest(key.lower(), top)
        raise ValueError(f"unknown key {key!r:.40}. {remedy}")
    for kind, number, table in tables:
        inner = _TABLES[kind].__struct_fields__
        for key in (key for key in table if key not in inner):
            remedy = "Move it above the first table." if key in top else nearest(key.lower(), inner)
            raise ValueError(f"unknown key {key!r:.40} in {kind} {number}. {remedy}")


def _complete(file: RaceFile, replays: bool) -> None:
    """Fill in names and methods, and refuse what cannot be run."""
    for reference in references_in([file.database, file.allow]):
        if "." in reference:
            raise ValueError("database and allow can refer only to variables of the environment.")
        check_reference("database or allow", reference, (), {})
    file.database, file.allow = Scope(os.environ, {}).filled([file.database, file.allow])
    file.database = _kind_of_database(file.database)
    if file.instances not in (1, 2):
        raise ValueError(
            "instances must be 1 or 2. Two stand for any number, since each request gets its own."
        )
    if not all(0 < each <= _LONGEST_WAIT for each in (file.start_timeout, file.setup_timeout)):
        raise ValueError(
            f"start_timeout and setup_timeout are in seconds, above 0 and up to {_LONGEST_WAIT}."
        )
    if not (file.request or file.record or replays):
        raise ValueError(
            'it has nothing to race. Add a [[request]] with a path, or record = "TEST COMMAND".'
        )
    if file.request and file.record:
        raise ValueError("it has both record and [[request]]. Put one into a file of its own.")
    if not (file.request or file.serve):
        raise ValueError('it has no service. Add serve = "COMMAND" at the top.')
    for name in file.env.keys() & _OUR_VARIABLES:
        raise ValueError(f"env sets {name}, which is deadheat's to set. Leave it out.")
    calls = (*file.before, *file.request)
    commands = [file.serve, file.setup, file.record, *(call.run for call in calls)]
    if "\0" in "".join([*commands, *file.env, *file.env.values()]) or "=" in "".join(file.env):
        raise ValueError("a command or a variable has a character that none may have. Remove it.")
    _give_names(file)
    for outside in file.outside:
        _check_outside(outside)
    for call in calls:
        _complete_call(call, file)
    _check_references(file)


def _kind_of_database(name: str) -> str:
    if "://" in name:
        raise ValueError("database must be the name of a kind. Give a server's URL with --db.")
    try:
        return kind_of(name)
    except UsageError:
        remedy = nearest(name.lower(), DATABASES)
        raise ValueError(f"unknown database {name!r:.40}. {remedy}") from None


def _give_names(file: RaceFile) -> None:
    """A request may have a stand-in's name, since nothing can refer to a request."""
    calls, referable = set[str](), {DATABASE}
    for kind in _TABLES:
        for number, each in enumerate(getattr(file, kind), 1):
            each.name = name = same_spelling(each.name.strip()) or f"{kind}{number}"
            has_a_control = any(unicodedata.category(it) in ("Cc", "Zl", "Zp") for it in name)
            if len(name) > _LONGEST_NAME or has_a_control or {"{", "}"} & set(name):
                raise ValueError(
                    f"the name of {kind} {number} must be one line of up to {_LONGEST_NAME} "
                    "characters, with no { or }."
                )
            for taken in [calls] * (kind != "outside") + [referable] * (kind != "request"):
                if name in taken:
                    raise ValueError(f"{kind} {number} needs a name of its own: {name} is taken.")
                taken.add(name)


def _check_outside(outside: Outside) -> None:
    name, bodies = outside.name, [it for it in (outside.json, outside.body) if it is not None]
    if outside.smtp and (bodies or outside.headers or outside.status is not None):
        raise ValueError(f"{name} has smtp = true, so it takes no status, headers, json or body.")
    if len(bodies) > 1:
        raise ValueError(f"{name} has both json and body. Keep one.")
    if outside.status is not None and not 200 <= outside.status < 600:
        raise ValueError(f"{name} has the status {outside.status}. Give one from 200 to 599.")
    if not all(map(_TOKEN.fullmatch, outside.headers)):
        raise ValueError(f"{name} has a header's name that HTTP does not allow.")


def _check_references(file: RaceFile) -> None:
    """A value of `env` may use the earlier ones, and a call the replies to earlier ones."""
    given = [*_OUR_VARIABLES]
    things: dict[str, Collection[str]] = {DATABASE: OF_THE_DATABASE}
    things |= {outside.name: OF_A_STAND_IN for outside in file.outside}

    def check(user: str, tree: Any, command: str = "") -> None:
        for reference in references_in(tree):
            check_reference(user, reference, given, things)
        for reference in references_in_command(command):
            check_reference(user, reference, [*given, *os.environ], things)

    for name, value in file.env.items():
        check(f"{name} in env", value)
        given.append(name)
    check("serve", None, file.serve)
    check("setup", None, file.setup)
    check("seed", file.seed)
    for outside in file.outside:
        check(outside.name, [outside.headers, outside.json, outside.body])
    for call in file.before:
        check(call.name, call.sent, call.run)
        things[call.name] = ("text", "json") if call.run else OF_A_REPLY
    for call in file.request:
        check(call.name, call.sent, call.run)
    check("an invariant", file.invariants)
    given.append(BASE_URL)
    check("record", None, file.record)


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
