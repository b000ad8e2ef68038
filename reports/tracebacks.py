"""Finding the traceback in a service's log, and the few lines of it that a reader needs."""

from __future__ import annotations

import re

from ..targets.preload.log import FOLDER
from ..targets.secrets import hide
from .text import clipped

_LONGEST_LINE = 300
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
#: A frame, as Python; Node and Java; PHP; Ruby; and Go print one.
_FRAME = re.compile(
    r"""[\s|]+File ".*", line \d+|\s+at .*[:(].*\d|#\d+ \S|"""
    r"""\s*(from )?\S+\.rb:\d+:in |\s+\S+\.go:\d+"""
)
_PYTHON_HEAD = "Traceback (most recent call last):"
#: Where a frame is a library's or the language's own.
_IN_A_LIBRARY = re.compile(
    r"""-packages/|/lib/python3|File "<|node_modules/|node:|/gems/|/vendor/|<\w+>\)"""
)
_SHOWN_FRAMES, _SHOWN_MESSAGE = 3, 2
#: So many lines without a frame end a traceback.
_GAP = 12


def traceback_in(log: str) -> str:
    """The last one, with its message. Empty if the log has none."""
    lines = hide(_COLOURS.sub("", log)).splitlines()
    frames = [at for at, line in enumerate(lines) if _FRAME.match(line)]
    if not frames:
        return ""
    first = last = frames[-1]
    for at in reversed(frames):
        if first - at > _GAP:
            break
        first = at
    if "File " in lines[last]:
        # Python's message comes after the last frame's code, and ends at a blank or a log's line.
        indent = len(lines[last]) - len(lines[last].lstrip(" |")) + 1
        ends = (at for at in range(last + 1, len(lines)) if lines[at][:indent].strip(" |"))
        last = next(ends, last)
        last += "".join(lines[last + 1 : last + 2]).startswith("DETAIL")
        first -= 1
    else:
        # The others put it first, and an ORM's may take several lines.
        before = range(first - 1, max(first - _GAP, -1), -1)
        first = next(
            (at for at in before if re.search("(?i)error|exception|panic", lines[at])), first
        )
    return "\n".join(
        clipped(line, _LONGEST_LINE)
        for line in _without_the_preload(lines[max(first, 0) : last + 1])
    )


def _without_the_preload(lines: list[str]) -> list[str]:
    kept, skips = [], False
    for line in lines:
        skips = str(FOLDER) in line or (
            skips and line.startswith("    ") and not _FRAME.match(line)
        )
        kept += [line] * (not skips)
    return kept


def gist_of(traceback: str) -> list[str]:
    """The error, and the innermost frames in the application's own code."""
    is_python = _PYTHON_HEAD in traceback
    lines = traceback.rpartition(_PYTHON_HEAD)[2].splitlines()
    frames = [at for at, line in enumerate(lines) if _FRAME.match(line)]
    if not frames:
        return []
    if is_python:
        message = lines[-2:] if lines[-1].startswith("DETAIL") else lines[-1:]
    else:
        message = lines[: frames[0]][:_SHOWN_MESSAGE]
    inner_first = [lines[at] for at in (frames[::-1] if is_python else frames)]
    own = [line for line in inner_first if not _IN_A_LIBRARY.search(line)]
    shown = [f"  {line.strip(' |')}" for line in own[:_SHOWN_FRAMES]]
    return [*(line.strip(" |") for line in message if line.strip()), *shown]
