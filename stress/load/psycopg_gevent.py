"""Making psycopg wait on gevent's loop directly.

Left alone, psycopg waits in C and never yields if it was imported before gevent patched the
process, and otherwise goes through gevent's imitation of poll(), which costs more than the rest
of a short query.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from gevent import get_hub, getcurrent  # type: ignore[import-untyped]

from .generator_wait import WAIT_SAMPLER


def make_psycopg_yield() -> None:
    from psycopg import waiting

    hub, with_timeout = get_hub(), waiting.wait_selector
    watch, timer, switch = hub.loop.io, hub.loop.timer, hub.switch

    def wait(
        steps: Generator[Any, Any, Any], fileno: int, interval: float | None = None, **options: Any
    ) -> Any:
        if options.get("timeout") is not None or get_hub() is not hub:
            return with_timeout(steps, fileno, interval or 0.0, **options)
        caller = getcurrent()
        if watched := WAIT_SAMPLER.watched is caller:
            WAIT_SAMPLER.replies_come_on(fileno)
        try:
            wanted, resume = next(steps), caller.switch
            while True:
                # Both libraries write readable as 1, writable as 2, and neither as 0.
                watcher, alarm = watch(fileno, wanted), timer(interval or 0)
                watcher.start(resume, pass_events=True)
                # psycopg 3.2 ends a wait with a timeout, such as `notifies`, only when it is
                # resumed after each interval.
                if interval:
                    alarm.start(resume, None)
                try:
                    ready = switch()
                finally:
                    watcher.close()
                    alarm.close()
                wanted = steps.send(0 if ready is None else ready & 3 or wanted)
        except StopIteration as end:
            return end.value
        finally:
            if watched:
                WAIT_SAMPLER.replies_come_on(None)

    waiting.wait = wait  # type: ignore[assignment]
