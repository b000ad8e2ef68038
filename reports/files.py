"""The files in `--out`."""

from __future__ import annotations

import os
from pathlib import Path

from ..models import jsontext
from ..models.errors import UsageError
from ..models.result import Result


def prepare_folder(out: Path) -> None:
    """Fail before the work rather than after it, and leave no older verdict to be mistaken."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        if not os.access(out, os.W_OK):
            raise PermissionError(13, "Permission denied")
        for name in ("report.json", "report.html", "junit.xml"):
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None


def write_reports(result: Result, out: Path) -> None:
    write_file(out / "report.json", jsontext.pretty(result))


def write_file(path: Path, text: str) -> None:
    """Whole or not at all, even with several runs in one folder."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
