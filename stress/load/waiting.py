"""Making psycopg wait on gevent's loop directly.

Left alone, psycopg waits in C and never yields if it was imported before gevent patched the
process, and otherwise goes through gevent's imitation of poll(), which costs more than the rest
of a short query.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from gevent import get_hub, getcurrent  # type: ignore[import-untyped]


def make_psycopg_yield() -> None:
    from psycopg import waiting

    hub, with_timeout = get_hub(), waiting.wait_selector
    watch, switch = hub.loop.io, hub.switch

    def wait(steps: Generator[Any, Any, Any], fileno: int, *args: Any, **options: Any) -> Any:
        if options.get("timeout") is not None or get_hub() is not hub:
            return with_timeout(steps, fileno, *args, **options)
        try:
            wanted, resume = next(steps), getcurrent().switch
            while True:
                # Both libraries write readable as 1 and writable as 2.
                watcher = watch(fileno, wanted)
                watcher.start(resume, pass_events=True)
                try:
                    ready = switch()
                finally:
                    watcher.close()
                wanted = steps.send(ready & 3 or wanted)
        except StopIteration as end:
            return end.value

    waiting.wait = wait  # type: ignore[assignment]
