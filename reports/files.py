"""The files in `--out`."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from ..models import jsontext
from ..models.errors import UsageError
from ..models.result import Result

REPORTS = ("report.json", "report.html", "junit.xml")


def prepare_folder(out: Path) -> None:
    """Fail before the work rather than after it, and leave no older verdict to be mistaken."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        if not os.access(out, os.W_OK):
            raise PermissionError(13, "Permission denied")
        for name in REPORTS:
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None


def write_reports(result: Result, out: Path, step_summary: bool = True) -> None:
    from . import junit, markdown, page

    write_file(out / "report.json", jsontext.pretty(result))
    write_file(out / "junit.xml", junit.render(result))
    write_file(out / "report.html", page.render(result))
    if step_summary and (summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        _append(Path(summary), markdown.render(result))


def _append(summary: Path, text: str) -> None:
    """The user did not ask for this file, so trouble with it leaves the exit code alone."""
    try:
        with summary.open("ab") as file:
            file.write(text.encode())
    except OSError as error:
        print(f"deadheat: cannot add to GITHUB_STEP_SUMMARY: {error.strerror}.", file=sys.stderr)


def write_file(path: Path, text: str) -> None:
    """Whole or not at all, even with several runs in one folder."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise UsageError(
            f"Cannot write {path.name} in the folder {path.parent}: {error.strerror}. Choose "
            "another --out."
        ) from None
