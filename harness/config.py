"""`[tool.deadheat]` in the user's pyproject.toml: defaults for the commands' own flags."""

from __future__ import annotations

import argparse
import codecs
import difflib
import os
import shlex
import sys
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..models.errors import UsageError

#: The commands that take the keys of `[tool.deadheat]` itself, each with those that it leaves.
#: A finding replayed on another database or with a lower bound would pass unfixed, and a catalogue
#: run with fewer engines would pass with entries unexamined.
_SHARING = {
    "check": (),
    "replay": ("db", "preemptions"),
    "regressions": ("engine",),
    "verify": (),
    "load": (),
    "compare": (),
}
#: These read only their own table: the `db` of `serve` is one that it writes to and keeps.
_APART = ("serve", "init")
_TABLES = (*_SHARING, *_APART)

ParserFor = Callable[[str], argparse.ArgumentParser]


def apply_defaults(
    command: str, argv: Sequence[str], args: argparse.Namespace, parser_for: ParserFor
) -> None:
    """Fill in what `argv` left unsaid. `parser_for` makes a fresh parser for any command."""
    path = _nearest_file() if command in _TABLES else None
    if path is None or not (settings := _read(path)):
        return
    _check_keys(settings, path, parser_for)
    parser = parser_for(command)
    actions = _actions(parser)
    shared = {key for key in actions if command in _SHARING and key not in _SHARING[command]}
    chosen = {key: (value, "") for key, value in settings.items() if key in shared}
    chosen |= {key: (value, f".{command}") for key, value in settings.get(command, {}).items()}
    values = {}
    for key, (value, table) in chosen.items():
        try:
            values[key] = _converted(value, actions[key], path.parent)
        except argparse.ArgumentTypeError as error:
            raise UsageError(
                f"{path}: {key} in [tool.deadheat{table}]: {error}. "
                f"See `deadheat {command} --help`."
            ) from None
    if "target" in values:
        values["target"] = _target_from_here(values["target"], path.parent)
    if command == "serve" and "db" in values:
        values["db"] = _database_from_here(values["db"], path.parent)

    given = _given(parser, argv)
    if actions.get("target") in given and args.target != values.get("target", args.target):
        # Credentials that were written down for one service must not be sent to another.
        values.pop("header", None)
    taken = [key for key in values if actions[key] not in given]
    for key in taken:
        setattr(args, actions[key].dest, values[key])
    if taken:
        print(f"From {path}: {', '.join(taken)}", file=sys.stderr)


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


def _actions(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    """By key: a flag's name without its dashes, and `target`."""
    return {
        max(action.option_strings, key=len, default=action.dest).lstrip("-"): action
        for action in parser._actions
        if (action.option_strings or action.dest == "target") and action.dest != "help"
    }


def _check_keys(settings: dict[str, Any], path: Path, parser_for: ParserFor) -> None:
    """In every table, so that a slip shows at once and not when its command is next run."""
    from ..models.spelling import nearest

    keys = {command: [*_actions(parser_for(command))] for command in _TABLES}
    shared = [*dict.fromkeys(key for command in _SHARING for key in keys[command])]

    def unknown(key: str, table: str, known: Sequence[str]) -> UsageError:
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


def _converted(value: Any, action: argparse.Action, folder: Path) -> Any:
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise argparse.ArgumentTypeError("it must be true or false")
        return action.const if value else action.default
    items = value if isinstance(value, list) else [value]
    if isinstance(action, argparse._AppendAction) or action.nargs in ("*", "+"):
        return [_one(item, action, folder) for item in items] or action.default
    if isinstance(value, list) and action.type not in (None, Path):
        # As in `claimers = [1, 4, 16]`. A flag that takes no such list refuses it.
        value = ",".join(map(str, items))
    return _one(value, action, folder)


def _one(value: Any, action: argparse.Action, folder: Path) -> Any:
    """No message here quotes a value that could be a credential."""
    textual = action.type in (None, Path)
    if type(value) not in ((str,) if textual else (str, int, float)) or "\0" in str(value):
        raise argparse.ArgumentTypeError(f"it must be one string{'' if textual else ' or number'}")
    try:
        converted = action.type(str(value)) if callable(action.type) else value
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError(f"{value!r} is not valid here") from None
    if action.choices is not None and converted not in action.choices:
        choices = ", ".join(map(str, action.choices))
        raise argparse.ArgumentTypeError(f"{value!r} is not one of {choices}")
    return folder / converted if isinstance(converted, Path) else converted


def _given(parser: argparse.ArgumentParser, argv: Sequence[str]) -> set[argparse.Action]:
    """What the command line sets, even to its default, and what that rules out. Spoils `parser`."""
    for action in parser._actions:
        action.default = None
    parsed = parser.parse_args(argv)
    given = {action for action in parser._actions if getattr(parsed, action.dest) is not None}
    for group in parser._mutually_exclusive_groups:
        if given.intersection(group._group_actions):
            given.update(group._group_actions)
    return given


def _target_from_here(target: str, folder: Path) -> str:
    """The same target for one who is not in the file's folder."""
    if folder == Path() or "://" in target.partition(" ")[0]:
        return target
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


def _database_from_here(database: str, folder: Path) -> str:
    scheme = "sqlite:///" * database.startswith("sqlite:///")
    file = database.removeprefix(scheme)
    if database in ("sqlite", "postgres", "postgresql") or "://" in file:
        return database
    return f"{scheme}{folder / file}"
