"""`[tool.deadheat]` in the user's pyproject.toml: defaults for the commands' own flags."""

from __future__ import annotations

import codecs
import difflib
import os
import shlex
import sys
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..models.errors import UsageError
from ..models.profile import DATABASES, OTHER_NAMES
from ..models.spelling import nearest

#: The commands that take the keys of `[tool.deadheat]` itself, each with the keys that it ignores.
#: A finding replayed on another database or with a lower bound would pass unfixed, and with fewer
#: engines, `regressions` would pass with some of them untried.
_SHARING = {
    "check": (),
    "race": ("db",),
    "replay": ("db", "preemptions"),
    "regressions": ("engine",),
    "verify": (),
    "load": (),
    "compare": (),
}
#: `serve` and `init` read only their own tables: `serve` writes to its `db`, and keeps the data.
_TABLES = (*_SHARING, "serve", "init")


def defaults_for(given: click.Context, find: Callable[[str], click.Command]) -> dict[str, Any]:
    """Click's `default_map` for the command line that was `given`. `find` gives any command."""
    command = str(given.info_name)
    path = _nearest_file() if command in _TABLES else None
    if path is None or not (settings := _read(path)):
        return {}
    _check_keys(settings, path, {name: _parameters(find(name)) for name in _TABLES})
    parameters, own = _parameters(given.command), settings.get(command, {})
    shared = parameters.keys() - _SHARING.get(command, parameters)
    if command != "check" and ":" not in str(settings.get("contract")):
        # A built-in name only narrows a check. Elsewhere a file or a workload names the contract.
        shared.discard("contract")
    values = {key: value for key, value in settings.items() if key in shared} | own
    for key, value in values.items():
        try:
            values[key] = _checked(value, parameters[key], given, path.parent)
        except click.BadParameter as error:
            table = f"[tool.deadheat.{command}]" if key in own else "[tool.deadheat]"
            raise UsageError(
                f"{path}: {key} in {table}: {error.message.rstrip('.')}. "
                f"See `deadheat {command} --help`."
            ) from None
    for key in values.keys() & {"target", "contract"}:
        values[key] = _code_from_here(values[key], path.parent)
    if "allow" in values:
        values["allow"] = _allow_from_here(values["allow"], path)
    if command == "serve" and "db" in values:
        values["db"] = _database_from_here(values["db"], path.parent)

    names = {key: str(each.name) for key, each in parameters.items()}
    typed = {
        k for k in names if given.get_parameter_source(names[k]) is ParameterSource.COMMANDLINE
    }
    if "target" in typed & values.keys() and given.params["target"] != values["target"]:
        # Credentials that were written down for one service must not be sent to another.
        values.pop("header", None)
    if taken := [key for key in values if key not in typed]:
        print(f"From {path}: {', '.join(taken)}", file=sys.stderr)
    return {names[key]: values[key] for key in taken}


def _nearest_file() -> Path | None:
    """As a path from the working directory, so that those made from it stay short."""
    here = Path.cwd()
    for depth, folder in enumerate((here, *here.parents)):
        if os.path.isfile(folder / "pyproject.toml"):  # noqa: PTH113 - Path raises on EACCES
            return Path(*[".."] * depth, "pyproject.toml")
    return None


def _read(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        wide = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        tools = tomllib.loads(data.decode("utf-16" if wide else "utf-8-sig")).get("tool")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Make it readable.") from None
    except UnicodeError:
        raise UsageError(f"Cannot read {path}. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct it.") from None
    if not isinstance(tools, dict):
        return {}
    for name in tools:
        if name != "deadheat" and difflib.get_close_matches(name.lower(), ["deadheat"], 1, 0.85):
            raise UsageError(f"{path} has a table [tool.{name}]. Did you mean [tool.deadheat]?")
    settings = tools.get("deadheat", {})
    if not isinstance(settings, dict):
        raise UsageError(f"{path}: tool.deadheat is not a table. Write it as [tool.deadheat].")
    return settings


def _parameters(command: click.Command) -> dict[str, click.Parameter]:
    """By key: a flag's name without its dashes, and `target`."""
    return {
        each.opts[0].lstrip("-"): each
        for each in command.params
        # As a default, `accept` would let every run pass.
        if (isinstance(each, click.Option) and each.name != "accept") or each.name == "target"
    }


def _check_keys(settings: dict[str, Any], path: Path, keys: dict[str, Collection[str]]) -> None:
    """In every table, so that a mistake shows at once and not when its command is next run."""
    shared = [*dict.fromkeys(key for command in _SHARING for key in keys[command])]

    def unknown(key: str, table: str, known: Collection[str]) -> UsageError:
        homes = [f"[tool.deadheat.{command}]" for command in _TABLES if key in keys[command]]
        remedy = f"It belongs in {' or '.join(homes)}." if homes else nearest(key.lower(), known)
        return UsageError(f"{path}: unknown key {key!r} in [tool.deadheat{table}]. {remedy}")

    for key, value in settings.items():
        if key not in _TABLES:
            if key not in shared:
                raise unknown(key, "", _TABLES if isinstance(value, dict) else shared)
        elif not isinstance(value, dict):
            raise UsageError(f"{path}: {key} is a command. Write it as [tool.deadheat.{key}].")
        else:
            for inner in value:
                if inner not in keys[key]:
                    raise unknown(inner, f".{key}", keys[key])


def _checked(value: Any, parameter: click.Parameter, context: click.Context, folder: Path) -> Any:
    """The value as the command line would give it. No message quotes what may be a credential."""
    if isinstance(parameter, click.Option) and parameter.is_flag:
        if not isinstance(value, bool):
            raise click.BadParameter("it must be true or false")
        return value
    is_path = isinstance(parameter.type, click.Path)
    is_text = is_path or parameter.type is click.STRING
    # A list also serves for a flag that takes commas, as in `claimers = [1, 4, 16]`.
    items = value if isinstance(value, list) and (parameter.multiple or not is_text) else [value]
    for item in items:
        if type(item) not in ((str,) if is_text else (str, int, float)) or "\0" in str(item):
            raise click.BadParameter(f"it must be one string{'' if is_text else ' or number'}")
    words = [str(folder / item if is_path else item) for item in items]
    checked = words if parameter.multiple else ",".join(words)
    parameter.type_cast_value(context, checked)
    return checked


def _code_from_here(target: str, folder: Path) -> str:
    """A target or a contract that is written from the file's folder, as from the working one."""
    if folder == Path() or "://" in target.partition(" ")[0]:
        return target
    if target.startswith("serve:"):
        return f"serve:cd {shlex.quote(str(folder))} && {target.removeprefix('serve:')}"
    if target.startswith("exec:"):
        try:
            words = shlex.split(target.removeprefix("exec:"))
        except ValueError:
            return target
        return "exec:" + shlex.join(
            str(folder / word) if {*"./"} & {*word} and os.path.lexists(folder / word) else word
            for word in words
        )
    where, _, name = target.rpartition(":")
    if where.endswith(".py") or "/" in where:
        return f"{folder / where}:{name}"
    module = where.replace(".", "/")
    for file in (f"{module}.py", f"{module}/__init__.py"):
        if where not in ("", "regression") and os.path.lexists(folder / file):
            return f"{folder / file}:{name}"
    return target


def _allow_from_here(entries: list[str], path: Path) -> list[str]:
    from ..targets.guard.allow import is_path, parse_allow

    try:
        folder = Path(parse_allow(entries, path.parent).folder)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    relative = (each for each in entries if is_path(each, folder) and not each.startswith("~"))
    absolute = {each: str(folder / each) for each in relative}
    return [absolute.get(each, each) for each in entries]


def _database_from_here(database: str, folder: Path) -> str:
    scheme = "sqlite:///" * database.startswith("sqlite:///")
    file = database.removeprefix(scheme)
    if database in (*DATABASES, *OTHER_NAMES) or "://" in file:
        return database
    return f"{scheme}{folder / file}"
