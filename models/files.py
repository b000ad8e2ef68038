"""Opening the files that users hand us, however their editor or shell saved them."""

from __future__ import annotations

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from . import jsontext
from .errors import UsageError

STDIN = Path("-")
_GZIP = b"\x1f\x8b"


def numbered_lines(path: Path, kind: str) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, as UTF-8. A line is cut just past the longest we accept.

    The path `-` is standard input, and a file may be compressed with gzip.
    """
    most = jsontext.MAX_BYTES + 2
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            if file.peek(2)[:2] == _GZIP:
                file = gzip.GzipFile(fileobj=file)
            start = file.peek(3)[:3]
            lines: Iterator[bytes]
            # PowerShell's `>` writes UTF-16.
            if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                text = io.TextIOWrapper(file, "utf-16")
                lines = iter(lambda: text.readline(most).encode(), b"")
            else:
                if start == codecs.BOM_UTF8:
                    file.read(3)
                lines = iter(partial(file.readline, most), b"")
            for number, line in enumerate(lines, 1):
                if not line.isspace():
                    yield number, line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot unpack the {kind} {path}: {error}.") from None
    except OSError as error:
        raise UsageError(
            f"Cannot read the {kind} {path}: {error.strerror}. Check the path."
        ) from None
    except UnicodeError:
        raise UsageError(f"Cannot read the {kind} {path}. Save it as UTF-8.") from None


def read_document(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """A whole file that holds one JSON object with a format version."""
    text = bytearray()
    for _, line in numbered_lines(path, kind):
        text += line
        if len(text) > jsontext.MAX_BYTES:
            break
    try:
        document = jsontext.loads(bytes(text))
    except ValueError as error:
        raise UsageError(f"{path} is not a {kind}: {error}. Use one that deadheat wrote.") from None
    return versioned(document, path, kind, newest)


def versioned(document: Any, path: Path | str, kind: str, newest: int) -> dict[str, Any]:
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise UsageError(
            f'{path} is not a {kind}: it must start with an object that has "format": {newest}.'
        )
    if version > newest:
        raise UsageError(
            f"{path} is a {kind} in format {version}, and this deadheat reads formats up to "
            f"{newest}. Upgrade deadheat."
        )
    return dict(document)
