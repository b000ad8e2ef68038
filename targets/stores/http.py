"""A store behind a running service: `POST /ops/NAME`."""

from __future__ import annotations

import base64
import http.client
import select
from typing import Any
from urllib.parse import unquote, urlsplit

from ...models import jsontext
from ...models.errors import UsageError
from ...models.history import Error
from ..target import Target
from .store import Answer, TargetDied, described, from_reply


class HttpStore:
    """On http.client, which costs a fifth of httpx per call, and follows no proxy or redirect."""

    def __init__(self, target: Target) -> None:
        self._target = target
        url = urlsplit(target.location)
        secure = url.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        self._connection = kind(url.hostname or "", url.port)
        self._path = url.path.rstrip("/") + "/ops/{}" + (f"?{url.query}" if url.query else "")
        self._headers = {"Content-Type": "application/json", **dict(target.headers)}
        if url.username:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
            self._headers.setdefault("Authorization", f"Basic {base64.b64encode(login).decode()}")

    @property
    def reply_descriptor(self) -> int | None:
        return self._connection.sock.fileno() if self._connection.sock else None

    def describe(self) -> dict[str, Any]:
        return described(self._target, self.call("describe", {}))

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        name = self._target.name
        self._connect()
        try:
            path = self._path.replace("{}", op, 1)
            self._connection.request("POST", path, jsontext.dumps(args), self._headers)
            response = self._connection.getresponse()
            body = response.read(jsontext.MAX_BYTES + 1)
        except (OSError, http.client.HTTPException) as error:
            self._connection.close()
            return None, Error("failed", f"The connection broke: {type(error).__name__}")
        if response.status in (401, 403):
            raise UsageError(
                f"{name} refused {op} with HTTP {response.status}. Pass credentials that allow "
                "every operation, with --header 'Authorization: …'."
            )
        try:
            reply = jsontext.loads(body)
        except ValueError:
            reply = None
        if isinstance(reply, dict) and ("ok" in reply or isinstance(reply.get("error"), dict)):
            return from_reply(self._target, op, reply)
        if response.status >= 500:
            text = body[:500].decode(errors="replace")
            return None, Error("failed", f"HTTP {response.status}: {text}")
        raise UsageError(
            f'{name} answered POST /ops/{op} with HTTP {response.status} and neither "ok" nor '
            '"error". Check the URL, and that the service speaks the protocol in docs/formats.md.'
        )

    def _connect(self) -> None:
        # An idle connection that is readable has been closed by the service. Nothing is ever sent
        # twice, so this must be noticed before the request and not after it.
        socket = self._connection.sock
        if socket is not None:
            closed = select.poll()
            closed.register(socket, select.POLLIN)
            if not closed.poll(0):
                return
        self._connection.close()
        try:
            self._connection.connect()
        except OSError as error:
            raise TargetDied(
                f"Cannot reach {self._target.name}: {error.strerror or error}. Start the service, "
                "and check the URL."
            ) from None

    def close(self) -> None:
        self._connection.close()
