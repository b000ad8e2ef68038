"""A program that saves the tables of a test's database, with no rows, for the workers to load.

Its first argument is a file with the database and its schema. If it fails, it writes why there.
"""

from __future__ import annotations

import pickle
import sys
from pathlib import Path

from ....models.errors import UsageError
from ....targets.database_copy import CopyError
from ....targets.database_kinds import drivers_of


def _save(order: Path, file: Path) -> None:
    origin, schema = pickle.loads(order.read_bytes())
    order.write_text("Its tables could not be copied.")
    partial = order.with_name(f"{order.name}.partial")
    try:
        drivers_of(origin.kind).save_schema(origin, schema, partial)
    except (CopyError, UsageError) as error:
        order.write_text(f"Its tables could not be copied, since {str(error).rstrip('.')}.")
    else:
        partial.replace(file)


if __name__ == "__main__":
    _save(*map(Path, sys.argv[1:]))
