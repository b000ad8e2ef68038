"""Rows of text, aligned in columns for the terminal."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def aligned(rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """No cell is cut, wrapped or read as markup. `right` has the columns to align on the right."""
    grid = Table.grid(padding=(0, 2, 0, 0))
    for row in rows:
        grid.add_row(*map(Text, row))
    for index, column in enumerate(grid.columns):
        column.justify = "right" if index in right else "left"
    Console(file=(text := io.StringIO()), width=10**6, color_system=None).print(grid)
    return [line.rstrip() for line in text.getvalue().splitlines()] if grid.rows else []
