"""Hooks in the test clients of Django, Flask and Starlette, and in httpx's ASGI transport.

Each tells of a request as it is made, and keeps what it takes to make that request again.
"""

from __future__ import annotations

import asyncio
import copy
import functools
import io
import re
import sys
import warnings
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote

from .drivers import installed


class Response(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes
    #: What the application raised, if it turned that into a response.
    error: BaseException | None = None


@dataclass
class Request:
    method: str
    #: With its query.
    target: str
    #: By their names in lower case, as a service would be sent them.
    headers: dict[str, str]
    body: bytes = b""
    #: The framework's pattern for the path, or for its end.
    pattern: str | None = None
    #: It stays 500 if the application raises.
    status: int = 500
    send_again: Callable[[], Response | Awaitable[Response]] | None = None


#: Is entered around each request, which is filled in by the time that it is left.
Record = Callable[[Request], AbstractContextManager[None]]

#: A test client makes these up, and a service would refuse them.
_MADE_UP = ("host", "content-length", "accept-encoding", "connection", "transfer-encoding")
_IN_A_TARGET = "!$%&'()*+,/:;=?@[]~"
#: Django's client turns the check of this token off. A service wants it as a cookie and a header.
_CSRF_TOKEN = "deadheat" * 4
_GROUP = re.compile(r"\(\?P<(\w+)>(?:[^()\\]|\\.|\((?:[^()\\]|\\.)*\))*\)")


def hook_clients(record: Record) -> None:
    """Those that are installed."""
    hooks: dict[str, Callable[[Any, Record], None]] = {
        "django.test.client": _hook_django,
        "werkzeug.test": _hook_werkzeug,
        "starlette.testclient": _hook_starlette,
        "httpx": _hook_httpx,
        "httpx2": _hook_httpx,
    }
    for name, hook in hooks.items():
        with warnings.catch_warnings(action="ignore"):
            module = installed(name)
        if module is not None:
            hook(module, record)


def _of_environ(environ: dict[str, Any], body: bytes) -> Request:
    path = f"{environ.get('SCRIPT_NAME', '')}{environ.get('PATH_INFO', '')}"
    names = (key for key in environ if key.startswith("HTTP_") or key == "CONTENT_TYPE")
    headers = ((key.removeprefix("HTTP_").replace("_", "-"), environ[key]) for key in names)
    target = quote(
        path.encode("latin-1", "replace"), _IN_A_TARGET.replace("%", "").replace("?", "")
    )
    query = str(environ.get("QUERY_STRING", "")).encode("latin-1", "replace")
    return _request(environ["REQUEST_METHOD"], target, query, headers, body)


def _of_scope(scope: dict[str, Any], body: bytes = b"") -> Request:
    headers = ((name.decode(), value.decode("latin-1")) for name, value in scope["headers"])
    query = scope.get("query_string", b"")
    return _request(scope["method"], quote(scope["path"], "/:@,+="), query, headers, body)


def _request(
    method: str, path: str, query: str | bytes, headers: Iterable[tuple[str, Any]], body: bytes
) -> Request:
    kept = {k.lower(): str(v) for k, v in headers if v and k.lower() not in _MADE_UP}
    return Request(method, path + f"?{quote(query, _IN_A_TARGET)}" * bool(query), kept, body)


def _hook_django(client: Any, record: Record) -> None:
    handle, handle_async = client.ClientHandler.__call__, client.AsyncClientHandler.__call__

    def taken(holder: dict[str, Any], key: str) -> bytes:
        """A payload can be read only once, so a new one takes its place."""
        if not isinstance(holder.get(key), client.FakePayload):
            return b""
        holder[key] = client.FakePayload(body := holder[key].read())
        return bytes(body)

    def answered(
        request: Request, handler: Any, response: Any, again: Callable[[Any], Any]
    ) -> None:
        served = getattr(response, "wsgi_request", None) or response.asgi_request
        if match := served.resolver_match:
            route = _GROUP.sub(r"<\1>", match.route or "")
            request.pattern = "/" + re.sub(r"\\(\W)|\\Z|[$^]|(?<=/)\?", r"\1", route)
        if not handler.enforce_csrf_checks and "csrftoken=" not in request.headers.get(
            "cookie", ""
        ):
            cookies = filter(None, (request.headers.get("cookie"), f"csrftoken={_CSRF_TOKEN}"))
            request.headers |= {"cookie": "; ".join(cookies), "x-csrftoken": _CSRF_TOKEN}
        request.status = response.status_code
        request.send_again = functools.partial(_send_to_django, copy.copy(handler), again)

    def watched(handler: Any, environ: dict[str, Any]) -> Any:
        body, saved = taken(environ, "wsgi.input"), dict(environ)

        def again(handler: Any) -> Any:
            return handle(handler, {**saved, "wsgi.input": client.FakePayload(body)})

        with record(request := _of_environ(environ, body)):
            answered(request, handler, response := handle(handler, environ), again)
        return response

    async def watched_async(handler: Any, scope: dict[str, Any]) -> Any:
        body, saved = taken(scope, "_body_file"), dict(scope)

        def again(handler: Any) -> Any:
            # This runs the synchronous views on the caller's thread, as the other client does.
            run = sys.modules["asgiref.sync"].async_to_sync(handle_async)
            return run(handler, {**saved, "_body_file": client.FakePayload(body)})

        with record(request := _of_scope(scope, body)):
            answered(request, handler, response := await handle_async(handler, scope), again)
        return response

    client.ClientHandler.__call__, client.AsyncClientHandler.__call__ = watched, watched_async


def _send_to_django(handler: Any, send: Callable[[Any], Any]) -> Response:
    errors: list[BaseException | None] = [None]

    def on_error(**_: Any) -> None:
        errors.append(sys.exception())

    # REST framework's `force_authenticate` keeps an object, where a login would read the row.
    user: Any = getattr(handler, "_force_user", None)
    if getattr(user, "pk", None) is not None:
        handler = copy.copy(handler)
        handler._force_user = user.__class__._base_manager.filter(pk=user.pk).first() or user
    sys.modules["django.core.signals"].got_request_exception.connect(on_error)
    response = send(handler)
    cookies = [("set-cookie", each.OutputString()) for each in response.cookies.values()]
    return Response(
        response.status_code, [*response.items(), *cookies], b"".join(response), errors[-1]
    )


def _hook_werkzeug(test: Any, record: Record) -> None:
    run = test.Client.run_wsgi_app

    @functools.wraps(run)
    def watched(client: Any, environ: dict[str, Any], buffered: bool = False) -> Any:
        app, stream, body = client.application, environ["wsgi.input"], b""
        with suppress(OSError, AttributeError):
            start, body = stream.tell(), stream.read()
            stream.seek(start)
        saved = {key: value for key, value in environ.items() if not key.startswith("werkzeug.")}

        def again() -> Response:
            chunks, status, headers = test.run_wsgi_app(
                app, {**saved, "wsgi.input": io.BytesIO(body)}, buffered=True
            )
            return Response(int(status.split()[0]), list(headers), b"".join(chunks))

        with record(request := _of_environ(environ, body)):
            with suppress(Exception):
                rule = app.url_map.bind_to_environ(dict(saved)).match(return_rule=True)[0]
                request.pattern = rule.rule
            answer = run(client, environ, buffered)
            # The client has only now put its cookies there.
            saved["HTTP_COOKIE"] = environ.get("HTTP_COOKIE", "")
            request.headers = _of_environ(saved, body).headers
            request.status, request.send_again = int(answer[1].split()[0]), again
        return answer

    test.Client.run_wsgi_app = watched


def _hook_starlette(testclient: Any, record: Record) -> None:
    _hook_transport(testclient._TestClientTransport, "handle_request", record)


def _hook_httpx(httpx: Any, record: Record) -> None:
    _hook_transport(httpx.ASGITransport, "handle_async_request", record)


def _hook_transport(kind: type, method: str, record: Record) -> None:
    handle = getattr(kind, method)

    def watched(transport: Any, request: Any) -> Any:
        # A copy, since the transport may have several requests in flight.
        transport = copy.copy(transport)
        transport.app = functools.partial(_watch_asgi, transport.app, record)
        return handle(transport, request)

    setattr(kind, method, watched)


async def _watch_asgi(app: Any, record: Record, scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] != "http":
        await app(scope, receive, send)
        return
    request, saved, status = _of_scope(scope), _copy_of(scope), 500

    async def receiving() -> Any:
        message = await receive()
        request.body += message.get("body", b"")
        return message

    async def sending(message: Any) -> None:
        nonlocal status
        status = message.get("status", status)
        await send(message)

    with record(request):
        try:
            await app(scope, receiving, sending)
        finally:
            request.pattern = getattr(scope.get("route"), "path", None)
        request.status = status
        request.send_again = functools.partial(_send_to_asgi, app, saved, request.body)


def _copy_of(scope: dict[str, Any]) -> dict[str, Any]:
    return {k: copy.copy(v) if isinstance(v, dict | list) else v for k, v in scope.items()}


async def _send_to_asgi(app: Any, scope: dict[str, Any], body: bytes) -> Response:
    unsent, messages, is_answered = [body], [], asyncio.Event()

    async def receive() -> dict[str, Any]:
        if unsent:
            return {"type": "http.request", "body": unsent.pop()}
        await is_answered.wait()
        return {"type": "http.disconnect"}

    async def send(message: dict[str, Any]) -> None:
        messages.append(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            is_answered.set()

    await app(_copy_of(scope), receive, send)
    start = next(each for each in messages if each["type"] == "http.response.start")
    headers = [(name.decode(), value.decode("latin-1")) for name, value in start.get("headers", ())]
    return Response(start["status"], headers, b"".join(it.get("body", b"") for it in messages))
