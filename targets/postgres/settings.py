"""Copying a database's own settings, which CREATE DATABASE leaves behind with the template."""

from __future__ import annotations

import re
from typing import Any

import psycopg
from psycopg import sql

from ...models.errors import UsageError

#: Each `name=value`, the role that it is for if any, and whether our sessions would get it.
_SETTINGS = """
SELECT unnest(setconfig), rolname, rolname IS NULL OR rolname = session_user
FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase
LEFT JOIN pg_roles r ON r.oid = setrole WHERE datname = %s
"""
#: These hold lists of names. Given as one string, such a list would be taken for a single name.
_LISTS = ("search_path", "temp_tablespaces", "local_preload_libraries", "session_preload_libraries")
_NAME_IN_LIST = re.compile(r'"((?:[^"]|"")*)"|([^,\s]+)')


def copy_settings(admin: psycopg.Connection[Any], original: str, copy: str) -> None:
    """Those of ALTER DATABASE … SET, and of ALTER ROLE … IN DATABASE … SET."""
    for setting, role, is_ours in admin.execute(_SETTINGS, [original]).fetchall():
        name, _, value = setting.partition("=")
        what = sql.SQL("DATABASE {}").format(sql.Identifier(copy))
        if role is not None:
            what = sql.SQL("ROLE {} IN {}").format(sql.Identifier(role), what)
        values = sql.SQL(", ").join(map(sql.Literal, _values(name, value)))
        try:
            admin.execute(
                sql.SQL("ALTER {} SET {} = {}").format(what, sql.Identifier(name), values)
            )
        except psycopg.Error as error:
            # The code under test connects as we do, so another role's settings do not reach it.
            if is_ours:
                raise UsageError(
                    f"Cannot give the copy of the database {original} its setting {name}: "
                    f"{error.diag.message_primary}. Connect as a role that may set it."
                ) from None


def settings_for_psql(db: psycopg.Connection[Any]) -> str:
    """A script that gives the database it is run on the settings that this session has from its."""
    return "".join(
        sql.SQL('ALTER DATABASE :"DBNAME" SET {} = {};\n')
        .format(sql.Identifier(name), sql.SQL(", ").join(map(sql.Literal, _values(name, value))))
        .as_string(db)
        # A role's own come last, and so win.
        for setting, _, is_ours in sorted(
            db.execute(_SETTINGS, [db.info.dbname]), key=lambda row: row[1] is not None
        )
        for name, _, value in [setting.partition("=")]
        if is_ours
    )


def _values(name: str, value: str) -> list[str]:
    if name not in _LISTS:
        return [value]
    names = _NAME_IN_LIST.findall(value)
    return [quoted.replace('""', '"') or plain.lower() for quoted, plain in names] or [""]
