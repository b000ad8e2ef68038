"""A stand-in that gives one answer to every HTTP request."""

from __future__ import annotations

import email
import re
import zlib
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import h11

from ...models import jsontext
from ..proxy.wire_session import WireError
from .conversation import MOST_BYTES, Conversation, OutsideCall, fields_of, parts_of, text_of

#: A part of a path that is unlikely to be an id.
_WORD = re.compile(r"[a-z_.-]*|v\d+")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class FixedAnswer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class HttpConversation(Conversation):
    def __init__(self, answer: FixedAnswer) -> None:
        super().__init__()
        self._answer, self._http, self._body = answer, h11.Connection(h11.SERVER), bytearray()
        self._request: h11.Request

    def receive(self, data: bytes) -> None:
        self._http.receive_data(data)

    def next_call(self) -> OutsideCall | None:
        while not self.has_ended:
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError:
                raise WireError("no plain HTTP") from None
            if isinstance(event, h11.Request):
                self._request, self._body = event, bytearray()
                if self._http.they_are_waiting_for_100_continue:
                    self._send(h11.InformationalResponse(status_code=100, headers=[]))
            elif isinstance(event, h11.Data):
                self._body += event.data
                if len(self._body) > MOST_BYTES:
                    raise WireError("too long a body")
            else:
                is_whole = isinstance(event, h11.EndOfMessage)
                return _call_of(self._request, bytes(self._body)) if is_whole else None
        return None

    def answer(self) -> str:
        status, given, body = self._answer
        headers = {**given, "content-length": str(len(body))}
        # A client that may not reuse connections makes the same steps in every schedule.
        headers["connection"], self.has_ended = "close", True
        self._send(h11.Response(status_code=status, headers=[*headers.items()]))
        if self._request.method not in (b"HEAD", b"CONNECT") and status not in (204, 304):
            self._send(h11.Data(body))
        return str(status)

    def _send(self, event: h11.Event) -> None:
        self.to_client += self._http.send(event) or b""


def _call_of(request: h11.Request, body: bytes) -> OutsideCall:
    """The headers are left out, since they hold credentials, trace ids and counts of retries."""
    headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
    method, target = request.method.decode(), request.target.decode("latin-1")
    path, _, query = target.partition("?")
    if headers.get("content-encoding") in ("gzip", "deflate"):
        with suppress(zlib.error):
            body = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, MOST_BYTES)
    row = {"method": method, "path": path, "query": _form(query)}
    row["body"] = _parsed(body, headers.get("content-type", ""))
    words = [word if _WORD.fullmatch(word) else "?" for word in path.split("/")[:3]]
    key = headers.get("idempotency-key") or headers.get("x-idempotency-key")
    return OutsideCall(f"{method} {'/'.join(words)}", f"{method} {target}", row, key)


def _parsed(body: bytes, content_type: str) -> Any:
    if content_type.lower().startswith("multipart/"):
        head = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1")
        return fields_of(parts_of(email.message_from_bytes(head + body)))
    with suppress(ValueError):
        return jsontext.loads(body)
    text = text_of(body)
    return _form(text) if "urlencoded" in content_type.lower() and isinstance(text, str) else text


def _form(text: str) -> Any:
    return fields_of(parse_qsl(text, keep_blank_values=True, errors="backslashreplace"))
