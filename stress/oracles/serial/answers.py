"""What a request or a command answered, as far as it is compared."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ....targets.secrets import LONGEST_SECRET

_RESPONSES = {("django", "HttpResponse"), ("httpx", "Response"), ("requests", "Response")}
#: These tell how and when the body was carried, and nothing of what the request did.
_TRANSPORT_HEADERS = {"connection", "content-length", "date", "keep-alive", "transfer-encoding"}
#: A digest of the body differs wherever an id in the body does. A short ETag is a version.
_DIGEST_HEADERS, _DIGEST = {"etag", "digest", "content-digest"}, re.compile(r"[\w+/=-]{20}")


@dataclass
class Answer:
    """An HTTP reply. For a command, its exit status and its output."""

    #: Such as `201` or `exit 0`.
    status: str
    body: str
    #: By their names in lower case. Cookies that were set are under `set-cookie NAME`.
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def succeeded(self) -> bool:
        return self.status == "exit 0" or self.status[0] in "123"

    @property
    def is_refusal(self) -> bool:
        return self.status[0] == "4" or self.status == "503"

    @property
    def is_crash(self) -> bool:
        return self.status[0] == "5" and not self.is_refusal

    def __repr__(self) -> str:
        start = self.body[:LONGEST_SECRET]
        return " ".join(f"{self.status} {self.headers.get('location', '')} {start}".split())


def reply(status: int, headers: Iterable[tuple[str, str]], body: bytes) -> Answer:
    kept: dict[str, str] = {}
    for name, value in ((name.lower(), value) for name, value in headers):
        if name == "set-cookie":
            cookie, _, value = value.partition("=")
            kept[f"{name} {cookie.strip()}"] = value
        elif not (
            name in _TRANSPORT_HEADERS or (name in _DIGEST_HEADERS and _DIGEST.search(value))
        ):
            kept[name] = f"{kept[name]}, {value}" if name in kept else value
    return Answer(str(status), body.decode(errors="backslashreplace"), kept)


def answer_in(value: Any) -> Answer | None:
    """The value itself, or what a test client's response has sent. Such an object also holds the
    whole application, which must not be compared."""
    if isinstance(value, Answer):
        return value
    names = {(each.__module__.partition(".")[0], each.__name__) for each in type(value).__mro__}
    if names.isdisjoint(_RESPONSES):
        return None
    try:
        body = value.content
    except Exception:
        # It is a stream, or a template that has not been rendered.
        return None
    # httpx has a line for each cookie among its headers, and the others keep their cookies apart.
    if hasattr(value.headers, "multi_items"):
        return reply(value.status_code, value.headers.multi_items(), body)
    headers = [each for each in value.headers.items() if each[0].lower() != "set-cookie"]
    for name, cookie in value.cookies.items():
        headers.append(("set-cookie", f"{name}={getattr(cookie, 'value', cookie)}"))
    return reply(value.status_code, headers, body)
