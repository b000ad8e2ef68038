"""Keeping passwords and credentials out of text that we did not write ourselves."""

from __future__ import annotations

import re
from urllib.parse import quote

_known: set[str] = set()
_IN_URL = re.compile(r"(://[^/:@\s]*:)[^\s]*(@)|((?:password|token|secret)=)[^&\s]+", re.IGNORECASE)


def remember(secret: str | None) -> None:
    if secret:
        _known.update((secret, quote(secret, safe="")))


def hide(text: str) -> str:
    """For a driver's error, a store's log, or a command line."""
    text = _IN_URL.sub(lambda match: f"{match[1] or match[3]}***{match[2] or ''}", text)
    for secret in sorted(_known, key=len, reverse=True):
        # A short one is hidden only where it stands alone, or it would eat into ordinary words.
        pattern = re.escape(secret) if len(secret) > 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text)
    return text
