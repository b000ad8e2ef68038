"""Which tables a reader cares about least. It goes by names, and is no part of a verdict."""

from __future__ import annotations

import re

_BOOKKEEPING = re.compile(
    r"analytics|(?:^|[_.])(?:audit|counter|history|log|metric|stat|statistic|tracking)s?(?:$|_)",
    re.IGNORECASE,
)


def is_bookkeeping(table: str) -> bool:
    return _BOOKKEEPING.search(table) is not None
