"""The reference store over HTTP, as an ASGI application."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...models.contracts import OPERATIONS
from ..results import Claimed, Receipt, as_json
from ..store import PROMISES, Store
from ..validation import MAX_DEPTH, check_name, milliseconds
from . import openapi
from .protocol import MAX_BODY, MAX_WAIT, is_loopback
from .tokens import Grant, Signer

#: How often the service looks for receipts that another process has written.
POLL_SECONDS = 0.25

_log = logging.getLogger(__name__)


class Service:
    def __init__(self, store: Store, signer: Signer | None = None) -> None:
        self._store = store
        self._signer = signer
        #: For each waiting request: the event that wakes it, its handle and its `after`.
        self._waiting: dict[asyncio.Event, tuple[str, int]] = {}
        self._poller: asyncio.Task[None] | None = None
        #: Set this to make waiting requests return, so that the server can stop.
        self.stopping = False
        self._ops = [name for name in OPERATIONS if hasattr(store, name)]
        if not store.test_clock:
            self._ops.remove("advance")
        self._routes: dict[str, Callable[..., Any]] = {
            **{f"/ops/{name}": getattr(store, name) for name in self._ops},
            "/ops/inbox": self.inbox,
            "/ops/describe": self.describe,
            **({"/token": signer.exchange} if signer else {}),
        }
        self._signatures = {path: openapi.arguments(call) for path, call in self._routes.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = _reply(200, await self._answer(Request(scope, receive)))
        except ClientDisconnect:
            return
        except HTTPException as refusal:
            response = _error(refusal.status_code, "rejected", refusal.detail)
            response.headers.update(refusal.headers or {})
        except PermissionError as refusal:
            response = _error(403, "rejected", str(refusal))
        except ValueError as rejection:
            response = _error(400, "rejected", str(rejection))
        except Exception as error:
            _log.error("%r failed: %s", scope["path"], str(error).partition("\n")[0])
            response = _error(503, "failed", f"{type(error).__name__}; see the service's log")
        await response(scope, receive, send)

    def describe(self) -> dict[str, Any]:
        """What this store offers and promises."""
        return {
            "ops": self._ops,
            "databases": [self._store.database],
            "ttl": self._store.ttl,
            "waive": [],
            "promises": PROMISES + ["exact-clock"] * self._store.test_clock,
        }

    async def inbox(self, handle: str, after: int = 0, wait: float = 0) -> list[Receipt]:
        """The receipts beyond the first `after`. If there are none, waits up to `wait` seconds."""
        deadline = time.monotonic() + min(milliseconds("wait", wait) / 1000, MAX_WAIT)
        wake = asyncio.Event()
        self._waiting[wake] = check_name("handle", handle), after
        try:
            while True:
                wake.clear()  # before the read, or a receipt written during it would be missed
                receipts = await asyncio.to_thread(self._store.inbox, handle, after)
                left = deadline - time.monotonic()
                if receipts or left <= 0 or self.stopping:
                    return receipts
                if self._poller is None or self._poller.done():
                    self._poller = asyncio.create_task(self._poll())
                with suppress(TimeoutError):
                    await asyncio.wait_for(wake.wait(), left)
        finally:
            del self._waiting[wake]

    async def _poll(self) -> None:
        """Wake the requests whose inboxes another process has added to."""
        while self._waiting:
            await asyncio.sleep(POLL_SECONDS)
            waiting = dict(self._waiting)
            try:
                handles = list({handle for handle, _ in waiting.values()})
                sizes = await asyncio.to_thread(self._store.inbox_sizes, handles)
                woken = [wake for wake, (to, seen) in waiting.items() if sizes.get(to, 0) > seen]
            except Exception:
                # Each request then reads its own inbox, and reports the error if it persists.
                woken = list(waiting)
            for wake in waiting if self.stopping else woken:
                wake.set()

    async def _answer(self, request: Request) -> object:
        grant = self._authenticate(request)
        path = request.scope["path"]
        if path == "/openapi.json" and request.method == "GET":
            return openapi.document(self._routes, secured=self._signer is not None)
        if path not in self._routes:
            raise HTTPException(404, _NOT_FOUND.get(path, "no such operation; see /openapi.json"))
        if request.method != "POST":
            raise HTTPException(405, "use POST", {"Allow": "POST"})
        name, arguments = path.rpartition("/")[2], await _arguments(request)
        try:
            self._signatures[path].bind(**arguments)
        except TypeError:
            names = ", ".join(self._signatures[path].parameters) or "none"
            raise ValueError(f"the arguments of {name} are: {names}") from None
        if name == "token":
            return {"ok": self._routes[path](grant, **arguments)}
        if grant:
            grant.permit(name, arguments)
        return {"ok": await self._call(name, arguments)}

    async def _call(self, name: str, arguments: dict[str, Any]) -> object:
        if name == "inbox":
            return await self.inbox(**arguments)
        if name in ("claim", "renew", "release") and type(arguments["message"]) not in (int, str):
            raise ValueError("message must be a message id")
        result = await asyncio.to_thread(self._routes[f"/ops/{name}"], **arguments)
        if isinstance(result, Claimed):
            for wake, (handle, _) in self._waiting.items():
                if handle in (result.author, result.previous_holder):
                    wake.set()
        return result

    def _authenticate(self, request: Request) -> Grant | None:
        if self._signer is None:
            # This keeps out web pages. A browser adds Origin to every POST, and a page that
            # uses DNS rebinding to reach loopback still sends its own name as the Host.
            if "origin" in request.headers or not is_loopback(_host(request)):
                raise PermissionError("without a secret, only programs on this machine may call")
            return None
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        try:
            if scheme.lower() != "bearer":
                raise PermissionError("this service needs a token")
            return self._signer.verify(token.strip())
        except PermissionError as refusal:
            raise HTTPException(401, str(refusal), {"WWW-Authenticate": "Bearer"}) from None


_NOT_FOUND = {
    "/ops/advance": "advance exists only with --test-clock",
    "/token": "this service has no secret, and so no tokens",
}


def _host(request: Request) -> str:
    try:
        return urlsplit("//" + request.headers.get("host", "")).hostname or ""
    except ValueError:
        return ""


async def _arguments(request: Request) -> dict[str, Any]:
    # An HTML form cannot send this type, and a script on another origin needs a CORS preflight.
    kind = request.headers.get("content-type", "").partition(";")[0]
    if kind.strip().lower() != "application/json":
        raise HTTPException(415, "Content-Type must be application/json")
    too_large = HTTPException(413, f"the body must be at most {MAX_BODY} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise too_large
    try:
        # The standard library's parser, because the faster ones refuse lone surrogates.
        arguments = json.loads(body or "{}")
    except RecursionError:
        raise ValueError(f"a message may nest at most {MAX_DEPTH} levels") from None
    except ValueError:
        raise ValueError("the body is not valid JSON") from None
    if not isinstance(arguments, dict):
        raise ValueError("the body must be a JSON object of arguments")
    return arguments


def _reply(status: int, content: object) -> Response:
    return Response(json.dumps(content, default=as_json), status, media_type="application/json")


def _error(status: int, kind: str, message: str) -> Response:
    return _reply(status, {"error": {"kind": kind, "message": message}})
