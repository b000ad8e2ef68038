"""A copy of a PostgreSQL database, as `pg_dump` writes it."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..database_copy import CopyError, DatabaseCopy
from ..secrets import hide
from ..variables import without_unset
from .private_server import find_binaries


class PostgresCopy(DatabaseCopy):
    # A dump holds no roles and no settings. It fills a materialised view anew, which gives other
    # rows if the view was out of date. `query_to_xml` is how a query can run another.
    surroundings = """
    WITH ours AS (SELECT * FROM pg_database WHERE datname = current_database())
    SELECT concat_ws(' ', version(), current_user, datcollate, datacl, datconnlimit) FROM ours
    UNION ALL SELECT concat(rolname, rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolcanlogin,
        rolbypassrls, rolconnlimit) FROM pg_roles
    UNION ALL SELECT concat(roleid::regrole, member::regrole) FROM pg_auth_members
    UNION ALL SELECT concat(setdatabase = 0, setrole::regrole, setconfig) FROM pg_db_role_setting
        WHERE setdatabase IN (0, (SELECT oid FROM ours))
    UNION ALL SELECT name || setting FROM pg_settings WHERE source = 'configuration file'
    UNION ALL SELECT datname::text FROM pg_database WHERE datname !~ '^deadheat_[0-9a-f]{16}_'
    UNION ALL SELECT spcname::text FROM pg_tablespace
    UNION ALL SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database()
    UNION ALL SELECT gid FROM pg_prepared_xacts WHERE database = current_database()
    UNION ALL SELECT matviewname::text FROM pg_matviews WHERE CASE WHEN ispopulated THEN
        query_to_xml(concat(
            'SELECT 1 AS differs WHERE array(SELECT ROW(v.*)::text FROM ',
            quote_ident(schemaname), '.', quote_ident(matviewname),
            ' v ORDER BY 1) <> array(SELECT ROW(v.*)::text FROM (', rtrim(definition, ';'),
            ') v ORDER BY 1)'), false, true, '')::text <> '' END
    ORDER BY 1
    """

    def save(self, file: Path) -> None:
        self._run("pg_dump", "--encoding=UTF8", "--no-sync", f"--file={file}")

    def save_schema(self, file: Path) -> None:
        """With no rows, and nothing that only the database's own owner could load."""
        left_out = ("owner", "privileges", "comments", "publications", "subscriptions", "sync")
        flags = ["--schema-only", "--lock-wait-timeout=3000", *(f"--no-{it}" for it in left_out)]
        self._run("pg_dump", "--encoding=UTF8", *flags, f"--file={file}")

    def load(self, file: Path) -> None:
        self._run("psql", "-Xq", "--single-transaction", "--set=ON_ERROR_STOP=1", f"--file={file}")

    def lines(self, file: Path) -> Iterator[tuple[str, str]]:
        table = ""
        with file.open(encoding="utf-8", errors="replace", newline="\n") as lines:
            for line in lines:
                if table or not line.startswith(("--", "\\")):
                    yield table, line
                if not table and line.startswith("COPY ") and line.endswith("FROM stdin;\n"):
                    table = line.split()[1]
                elif line == "\\.\n":
                    table = ""

    def _run(self, name: str, *arguments: str) -> None:
        program = shutil.which(name, path=find_binaries()) or shutil.which(name)
        if program is None:
            raise CopyError(f"{name} is not installed")
        # Other users of the machine can read a command line.
        password = urlsplit(self._url).password or ""
        url = self._url.replace(f":{password}@", "@", 1)
        variables = {**os.environ, **self._variables, "PGPASSWORD": unquote(password)}
        done = subprocess.run(
            [program, "--no-password", f"--dbname={url}", *arguments],
            env=without_unset(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if done.returncode:
            error = hide(done.stderr.decode(errors="replace")).strip().partition("\n")[0]
            raise CopyError(f"{name} failed ({error:.200})")
