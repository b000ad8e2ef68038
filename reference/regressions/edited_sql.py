"""The base of regressions whose fault is inside one of the reference's statements."""

from __future__ import annotations

import re

import sqlalchemy as sa

from ..target import Reference


class EditsSql(Reference):
    """Sends `wrong` in place of whatever matches the pattern `right` in the reference's SQL."""

    databases = ["postgres"]
    right: str
    wrong: str

    def _prepare_database(self) -> None:
        @sa.event.listens_for(self._db.engine, "before_cursor_execute", named=True, retval=True)
        def edit(statement: str, parameters: object, **_: object) -> tuple[str, object]:
            return re.sub(self.right, self.wrong, statement, flags=re.DOTALL), parameters

        super()._prepare_database()
