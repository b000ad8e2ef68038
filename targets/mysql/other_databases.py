"""Which databases a command names besides the scratch one.

A session of MySQL's is not tied to one database, as PostgreSQL's is. It can change to another, or
put that one's name before a table's.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ..scratch_database import Database
from . import dialect, wire
from .admin import Admin
from .login import Login

_NAME = r"""(?:`((?:[^`]|``)+)`|"([^"]+)"|([\w$]+))"""
_QUALIFIED = re.compile(rf"""(?<![\w$@`"]){_NAME}\s*\.\s*(?={_NAME})""")
_WHOLE = re.compile(
    r"(?:^|;)\s*(?:use\b|(?:create(?:\s+or\s+replace)?|drop|alter)\s+(?:database|schema)\b"
    rf"(?:\s+if(?:\s+not)?\s+exists)?(?!\s+(?:default|character|charset|collate|comment)\b))\s*{_NAME}",
    re.IGNORECASE,
)
_BEFORE_A_NEW_NAME = r'\b(table|view|sequence|exists|to|procedure|function|trigger|event) "?'
#: Drivers and migration tools read these. Only the last has tables that can be written.
_SERVERS_OWN = ("information_schema", "performance_schema", "sys", "mysql")
_OBJECTS = """
SELECT table_name FROM information_schema.tables WHERE table_schema = %s
UNION SELECT routine_name FROM information_schema.routines WHERE routine_schema = %s
"""


class OtherDatabases:
    def __init__(self, database: Database, admin: Admin) -> None:
        self.scratch = admin.address.name
        self._server = replace(database, url=replace(admin.address, name="").url)
        names = admin.ask("SELECT schema_name FROM information_schema.schemata")
        self._names = {name.lower(): name for (name,) in names if name != self.scratch}
        self._objects: dict[str, set[str]] = {}

    def named_by(self, command: bytes, login: Login) -> Iterator[str]:
        if command[0] == wire.CHANGE_USER:
            login.change_user(command)
        elif command[0] == wire.INIT_DB:
            yield from self._others(wire.text_of(command[1:]))
        elif command[0] in (wire.QUERY, wire.PREPARE):
            yield from self.named_in(wire.text_of(command[1:]))

    def named_in(self, sql: str) -> Iterator[str]:
        lower = sql.lower()
        if not any(word in lower for word in ("use", "database", "schema", *self._names)):
            return
        code = dialect.without_comments(sql)
        for match in _WHOLE.finditer(code):
            for name in self._others(_name(match.groups())):
                self._names[name.lower()] = name
                yield name
        for match in _QUALIFIED.finditer(code):
            name = self._names.get(_name(match.groups()[:3]).lower(), "")
            if name and self._is_meant(name, _name(match.groups()[3:]), sql):
                yield name

    def _others(self, name: str) -> list[str]:
        return [] if name == self.scratch or name.lower() in _SERVERS_OWN[:3] else [name]

    def _is_meant(self, name: str, member: str, sql: str) -> bool:
        """A table may have the name of a database, so `shop.total` can also be a column."""
        readings = list(map(dialect.read, dialect.split(sql)))
        if name.lower() in _SERVERS_OWN:
            only_reads = all(each.parsed.kind in ("read", "session") for each in readings)
            if only_reads or name.lower() != "mysql":
                return False
        created = re.compile(
            _BEFORE_A_NEW_NAME + re.escape(re.sub(r"\W", "$", name.lower())) + r'"? ?\.'
        )
        if any(each.defines and created.search(each.code) for each in readings):
            return True
        if name not in self._objects:
            with Admin(self._server) as admin:
                self._objects[name] = {it.lower() for (it,) in admin.ask(_OBJECTS, name, name)}
        return member.lower() in self._objects[name]


def _name(groups: tuple[str | None, ...]) -> str:
    return next(filter(None, groups), "").replace("``", "`")
