"""What the functions, triggers and other code in a database might do when a statement runs them.

The server cannot say afterwards that a session has defined a custom setting. So these queries
err on the safe side: if any code in the database has the words for such a thing, builds SQL as it
runs, or cannot be read, then any statement may have done it.
"""

from __future__ import annotations

import re

#: The C libraries of extensions that only compute values, or index them.
_PURE_LIBRARIES = (
    "btree_gin|btree_gist|citext|cube|earthdistance|fuzzystrmatch|hstore|_int|isn|ltree|pg_trgm"
    "|pgcrypto|postgis-[0-9.]+|unaccent|uuid-ossp|vector"
)
CANNOT_BE_READ = f"""
lanname NOT IN ('sql', 'plpgsql', 'internal')
AND coalesce(probin, '') !~ '^[$]libdir/({_PURE_LIBRARIES})$'
"""
FUNCTIONS = "pg_proc JOIN pg_language l ON l.oid = prolang WHERE pg_proc.oid >= 16384"

#: SQL after which a client could tell a session that DISCARD ALL has reset from a new one. Python
#: and PostgreSQL both read this pattern. It does not ask where a word begins, since in a message
#: the byte before the SQL is part of a length, and may be any letter.
_LEAVES_A_TRACE = "|".join(
    (
        # A custom setting, whose name has a dot, stays defined as ''.
        r"set_config(?!\s*\(\s*'\w+'\s*,)",
        r'set(?!\w)\s*(local\s*|session\s*)?[\w$"]+\s*\.',
        r"set\s*(local\s*|session\s*)?(/\*|--|u&)",
        # So do the state of random(), the temporary buffers and schema, libraries and the pid.
        r"setseed|set(_config)?\W+(local\W+|session\W+)?seed",
        r"temp_buffers|pg_my_temp_schema|load\s+'|pg_backend_pid",
    )
)
#: A DO block that builds SQL as it runs, or that may be in another language.
_OPAQUE_BLOCK = r"do\s*(language|[$'][^\0]*(execute|language))"
_IN_SQL = re.compile(rf"{_LEAVES_A_TRACE}|{_OPAQUE_BLOCK}".encode(), re.IGNORECASE)
#: The server keeps these as parsed trees, in which a function is a number.
_TREES = """
SELECT concat(prosqlbody, proargdefaults) FROM pg_proc WHERE oid >= 16384
UNION ALL SELECT concat(ev_qual, ev_action) FROM pg_rewrite WHERE oid >= 16384
UNION ALL SELECT conbin::text FROM pg_constraint WHERE oid >= 16384 AND contype = 'c'
UNION ALL SELECT typdefaultbin::text FROM pg_type WHERE oid >= 16384 AND typtype = 'd'
UNION ALL SELECT adbin::text FROM pg_attrdef
UNION ALL SELECT concat(polqual, polwithcheck) FROM pg_policy
UNION ALL SELECT tgqual::text FROM pg_trigger WHERE NOT tgisinternal
"""
_CALLS = " OR ".join(
    f"strpos(tree, ':funcid ' || 'pg_catalog.{name}'::regproc::oid || ' ') > 0"
    for name in ("set_config", "setseed", "pg_backend_pid")
)
#: A text that changes with the settings that a new session would get. NULL if stored code may leave
#: a trace in a session, or runs as one begins.
SESSION_DEFAULTS = f"""
SELECT CASE WHEN NOT EXISTS (
    SELECT FROM {FUNCTIONS} AND ({CANNOT_BE_READ}
        OR prosrc ~* $pattern${_LEAVES_A_TRACE}|(?<!\\w)(execute|language)(?!\\w)$pattern$
        OR array_to_string(proconfig, chr(10)) ~ '(?n)^[^=]*[.]')
    UNION ALL SELECT FROM ({_TREES}) AS stored (tree) WHERE {_CALLS}
    UNION ALL SELECT FROM pg_event_trigger WHERE evtevent = 'login'
) THEN (
    SELECT coalesce(string_agg(s::text, ' ' ORDER BY s::text), '') FROM pg_db_role_setting s
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
) END
"""


def leaves_a_trace(messages: bytes | bytearray) -> bool:
    """For what a client sends."""
    return _IN_SQL.search(messages) is not None
