"""References in a command. Variables are left to the shell, and no value is ever read as code."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .references import OF_A_REPLY, OF_A_STAND_IN, OF_THE_DATABASE, REFERENCE, Scope

_TOKEN = re.compile(rf"{REFERENCE.pattern}|\\[\\$\"'`()]|\$\(|(?<!\S)#|[\"'`()\n]")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
#: As in `${X:-a.b}` and `${FILE%.sql}`.
_OPERATOR = re.compile(r"\w*[-:=?+%#/!@*\[]", re.ASCII)
_PARTS = {*OF_THE_DATABASE, *OF_A_STAND_IN, *OF_A_REPLY}
#: These may set any variable.
_SETS_VARIABLES = re.compile(r"(?:^|[\s;&|(])(?:\.|source|eval)\s|export\s+\"?[$`]")
#: Such a value means itself wherever it stands, even in a here-document or an inner shell.
_PLAIN = re.compile(r"[\w@%+:,./-]+", re.ASCII)
_EXPANSIONS = {"'": "'\"${%s}\"'", '"': "${%s}"}
#: What the shell sets by itself.
_OF_THE_SHELL = ("PWD", "OLDPWD", "PPID", "IFS", "PATH", "LINENO", "OPTARG", "OPTIND")


def _references(command: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each with the quote, bracket or comment sign that is open where it stands."""
    opened, at = [""], 0
    while match := _TOKEN.search(command, at):
        token, inside, at = match[0], opened[-1], match.end()
        if match[2] is not None:
            yield match, inside
        elif token == {"(": ")", "#": "\n"}.get(inside, inside):
            opened.pop()
        elif inside == "'":
            # A backslash escapes nothing here.
            at = match.start() + 1
        elif inside != "#" and token in ("$(", "`", *("'\"(#" if inside != '"' else "")):
            opened.append(token[-1])


def _is_ours(reference: str) -> bool:
    """A shell has no names with dots, so those are never its own."""
    if "." not in reference:
        return reference == "PORT"
    has_a_part = not _PARTS.isdisjoint(reference.split(".")[1:])
    is_default = re.match(r"\w+(:[-=?+]|[%#])", reference, re.ASCII)
    return not is_default and (has_a_part or not _OPERATOR.match(reference))


def references_in_command(command: str) -> Iterator[str]:
    """Ours, and the variables that the shell will expand and that the command does not set."""
    for match, inside in _references(command):
        if match[1] or inside == "#":
            continue
        name = match[2]
        if _is_ours(name):
            yield name
        elif inside != "'" and _VARIABLE.fullmatch(name) and name not in _OF_THE_SHELL:
            is_set = re.search(rf"(?<![\w${{]){name}\b|\{{{name}:?=", command)
            if not (is_set or _SETS_VARIABLES.search(command)):
                yield name


def filled_command(command: str, scope: Scope) -> tuple[str, dict[str, str]]:
    """The command, and the variables that it then needs.

    A value with a space or a quote in it is passed in a variable. So even where the quoting has
    been misread, the worst that can happen is a wrong argument.
    """
    pieces, at, variables = [], 0, dict[str, str]()
    for match, inside in _references(command):
        if match[1]:
            text = match[0][1:]
        elif inside == "#" or not _is_ours(match[2]):
            continue
        elif not _PLAIN.fullmatch(text := str(scope.value(match[2]))):
            name = f"DEADHEAT_VALUE_{len(variables)}"
            variables[name] = text.replace("\0", "")
            text = _EXPANSIONS.get(inside, '"${%s}"') % name
        pieces += [command[at : match.start()], text]
        at = match.end()
    return "".join(pieces) + command[at:], variables
