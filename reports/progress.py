"""Progress on stderr: lines that stay, and on a terminal one beneath them that is redrawn."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which blames the store.


_CONSOLE = _Console(stderr=True, force_terminal=sys.stderr.isatty())
#: The fewest seconds between two showings of the progress, on a terminal and in a log.
_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 30


def say(line: str) -> None:
    _CONSOLE.out(line, highlight=False)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Gives the function that redraws the line."""
    # Processes are forked meanwhile, and must inherit neither a thread's lock nor Rich's streams.
    live = Live(
        console=_CONSOLE,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    live.start()
    try:
        yield lambda text: live.update(Text(text, no_wrap=True), refresh=True)
    finally:
        with suppress(OSError):  # The terminal may have hung up, and the reports are still due.
            live.stop()


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """As `status_line`, but it may be called at any rate, and a log gets a line now and then."""
    pause = _REDRAW_SECONDS if _CONSOLE.is_terminal else _LOG_SECONDS
    due = time.monotonic() + _LOG_SECONDS * (not _CONSOLE.is_terminal)

    def show(text: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + pause
            (redraw if _CONSOLE.is_terminal else say)(text)

    with status_line() as redraw:
        yield show
