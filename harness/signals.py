"""Ctrl-C and SIGTERM: both unwind the stack once, and nothing interrupts the clean-up."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_on_signals() -> None:
    def interrupt(*_: object) -> None:
        ignore_signals()
        raise KeyboardInterrupt

    for number in _STOPS:
        # Under nohup, a hang-up is meant to be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


def ignore_signals() -> None:
    for number in _STOPS:
        signal.signal(number, lambda *_: None)


@contextmanager
def deferred_signals() -> Iterator[None]:
    """For the moments between starting a process and noting that it must be ended."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
