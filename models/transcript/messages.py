"""The messages that the scenarios send."""

from __future__ import annotations

import hashlib
import zlib
from typing import Any

Message = dict[str, Any]
#: More fields for a message: ones that every store must keep, and ones that need `any-text`.
ORDINARY: list[dict[str, Any]] = [
    {},
    {"parts": [{"type": "text", "text": "naïve café, 日本語 🙂"}, {"type": "tool", "args": {}}]},
    {"note": 'it\'s "quoted"; -- %s ? :x $1 \\n \\u0000 <b>\n\ttab', "empty": ""},
    {"n": 0, "big": 2_000_000_000, "half": 0.5, "yes": True, "no": False, "none": None, "list": []},
    {"long": "lorem ipsum " * 400},
]
ODD: list[dict[str, Any]] = [{"note": "a\x00b"}, {"note": "half \ud83d emoji"}, {"note": "\udc00"}]
ROLES = ["user", "assistant", "system", "tool"]


def message(key: str, role: str = "user", draft: object = 1, **more: Any) -> Message:
    """The content is first and starts with a token, so errors.py spots even a short quote."""
    token = zlib.crc32(f"{key} {draft}".encode()) % 0xFFFFF
    return {"content": f"z{token % 10}{token:05x} draft {draft}", "id": key, "role": role, **more}


#: What a filled chat holds.
OLD = [message("o1", "user"), message("o2", "assistant")]


def many() -> list[Message]:
    """A batch large enough that a store may split it into several statements."""
    return [message(f"m{n}", ("user", "assistant", "system")[n % 3]) for n in range(130, 0, -1)]


def long_chat() -> list[list[Message]]:
    """The batches of a chat that is longer than the usual page or limit."""
    log = [message(f"l{n}", ("user", "assistant")[n % 2]) for n in range(3000)]
    return [log[at : at + 300] for at in range(0, len(log), 300)]


def megabyte() -> str:
    """Like a pasted file, it does not repeat, so no compression makes it small."""
    return hashlib.shake_128().hexdigest(2**19 + 50)
