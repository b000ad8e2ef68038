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
    #: The two for MySQL, where the reference's statement is another.
    on_mysql: tuple[str, str] | None = None

    def _prepare_database(self) -> None:
        right, wrong = (self._db.is_mysql and self.on_mysql) or (self.right, self.wrong)

        @sa.event.listens_for(self._db.engine, "before_cursor_execute", named=True, retval=True)
        def edit(statement: str, parameters: object, **_: object) -> tuple[str, object]:
            return re.sub(right, wrong, statement, flags=re.DOTALL), parameters

        super()._prepare_database()
