"""For how long the rows that `setup` has made can stand for those that it would make again."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from ....targets.database_copy import CopyError
from ...oracles.serial.times import moment_of, split_at_times

_DAY = 86400
#: A time this near to the set-up may have been computed from the clock.
_NEAR = 400 * _DAY
#: Rows with such times are reused for about as long as they would age in one long run.
_SHORT_LIFE = 15 * 60
#: Where tools note when each migration ran, which no request reads.
_MIGRATIONS = re.compile(
    r"(.*\.)?\"?(\w*_migrations?(_lock)?|(pg)?migrations|ar_internal_metadata|alembic_version|"
    r"flyway_schema_history|databasechangelog(lock)?|goose_db_version|sequelizemeta|"
    r"doctrine_migration_versions|__efmigrationshistory)\"?",
    re.IGNORECASE,
)
#: How a JSON web token begins. Its times are encoded.
_WEB_TOKEN = "eyJhbGci"
_JULIAN_DAY = re.compile(r"(?<![\d.])24\d{5}\.\d+")


def good_until(lines: Iterable[tuple[str, str]], began: float, unkept: Mapping[str, str]) -> float:
    """`lines` are those of a copy. Raises CopyError if it has one of the `unkept` values, each of
    which is given with its name."""
    until = began + 30 * _DAY
    for table, line in lines:
        _refuse_values(line, unkept, "its database")
        if _WEB_TOKEN in line:
            until = min(until, _end_for(began, began))
        if not _MIGRATIONS.fullmatch(table):
            for each in (*split_at_times(line)[1::2], *map(float, _JULIAN_DAY.findall(line))):
                moment = moment_of(each)
                if moment and not moment.is_of_day and abs(moment.seconds - began) < _NEAR:
                    until = min(until, _end_for(moment.seconds, began))
    return until


def refuse_values_in(files: Iterable[Path], values: Mapping[str, str]) -> None:
    """A configuration that `setup` has written may lead to this run's database."""
    for file in files:
        try:
            with file.open(encoding="utf-8", errors="replace") as lines:
                for line in lines:
                    _refuse_values(line, values, str(file))
        except OSError:
            raise CopyError(f"{file} cannot be read") from None


def _refuse_values(line: str, values: Mapping[str, str], place: str) -> None:
    for value, name in values.items():
        # A port's digits are often a part of a hash or of a longer number.
        if value in line and (
            not value.isdigit() or re.search(rf"(?<![\da-f.]){value}(?![\da-f])", line)
        ):
            raise CopyError(f"{place} holds {name}")


def _end_for(seconds: float, began: float) -> float:
    """A deadline must still be far off when a run begins, and today must still be today."""
    now = time.time()
    zones = (0, time.localtime(now).tm_gmtoff)
    midnight = min(began + _DAY - (began + zone) % _DAY for zone in zones)
    deadlines = (seconds - zone for zone in zones)
    due = min((now + (it - now) / 10 for it in deadlines if it > now), default=math.inf)
    return min(began + _SHORT_LIFE, midnight, due)
