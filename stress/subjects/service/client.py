"""Sending a race file's requests. They go to the service on the loopback interface, and nowhere
else: no proxy is asked, and no redirect is followed."""

from __future__ import annotations

import hashlib
import html
import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import httpx

from ....models import jsontext
from ....models.errors import UsageError
from ....targets.secrets import remember_cookie, remember_credentials
from ....targets.service import HOST
from ...oracles.serial.answers import Answer, reply
from .race_file import Call
from .references import Scope

_IN_A_PATH = "!#$%&'()*+,/:;=?@[]~"
#: Stands for the service's address in a reply, since its port changes with each start.
_ADDRESS = "service"
#: What a body has beyond this is compared by its digest, so that an endless one fills no memory.
_MOST_BYTES = 32 << 20
_SHOWN_OF_AN_ERROR = 150
_MOST_PORTS = 3
_TITLE = re.compile(r"<title>(.*?)</title>", re.DOTALL | re.IGNORECASE)


class Failure(Exception):
    """A crash of the service, or no whole answer. The call may or may not have taken effect."""

    def __init__(self, what: str, detail: str = "") -> None:
        """Only `what` is compared, since an error's page may differ each time."""
        super().__init__(what)
        if detail:
            self.add_note(detail)


class Prepared(NamedTuple):
    method: str
    path: str
    body: bytes | None
    headers: dict[str, str]


class _AsDeployed(DefaultCookiePolicy):
    """The service is reached by plain HTTP on loopback, where a user would reach it by HTTPS and by
    its own name. So `Secure` and `Domain` hold no cookie back, while `Path` and expiry do."""

    def _accept(self, *args: Any, **options: Any) -> bool:
        return True

    set_ok_domain = return_ok_domain = domain_return_ok = return_ok_secure = _accept


class Client:
    """Keeps the replies and the cookies that the calls of `[[before]]` got."""

    def __init__(self, scope_at: Callable[[int], Scope]) -> None:
        """`scope_at` gives what a request to the instance on that port may refer to."""
        # It never speaks TLS, and loading the certificates would take longer than a schedule.
        self._transport = httpx.HTTPTransport(verify=False)
        self.replies: dict[str, dict[str, Any]] = {}
        self._scope_at = scope_at
        #: By a call's name: what is sent to each port, and the cookies that go to all of them.
        self._prepared: dict[str, dict[int, Prepared]] = defaultdict(dict)
        self._cookie_headers: dict[str, str | None] = {}
        self._cookies: dict[str, httpx.Cookies] = defaultdict(
            lambda: httpx.Cookies(CookieJar(_AsDeployed()))
        )

    def prepare(self, call: Call, port: int) -> Prepared:
        by_port = self._prepared[call.name]
        if port not in by_port:
            # With `restart`, each schedule has new ports.
            for oldest in [*by_port][:-_MOST_PORTS]:
                del by_port[oldest]
            by_port[port] = self._prepare(call, port)
        return by_port[port]

    def _prepare(self, call: Call, port: int) -> Prepared:
        path, given, data, form, text = self._scope_at(port).filled(call.sent)
        remember_credentials({"path": path, "headers": given, "json": data, "form": form})
        path = str(path).removeprefix(f"http://{_ADDRESS}")
        if not path.startswith("/"):
            raise UsageError(
                f"The path of {call.name} does not begin with / once its values are filled in. "
                "Requests go only to the service that deadheat starts."
            )
        body, headers = None if text is None else str(text), {"connection": "close"}
        if call.json is not None:
            body, headers["content-type"] = json.dumps(data, default=str), "application/json"
        elif form is not None:
            body = urlencode(form, doseq=True)
            headers["content-type"] = "application/x-www-form-urlencoded"
        encoded = None if body is None else body.encode(errors="replace")
        prepared = Prepared(
            call.method, quote(path, _IN_A_PATH, errors="replace"), encoded, headers
        )
        self._cookies[call.user].set_cookie_header(request := self._request(prepared, None))
        if cookie := self._cookie_headers.setdefault(call.name, request.headers.get("cookie")):
            headers["cookie"] = cookie
        headers |= {name.lower(): str(value).strip() for name, value in given.items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise UsageError(f"The header {name} of {call.name} must be one line of ASCII.")
        if headers.get("content-length", str(size := len(encoded or b""))) != str(size):
            raise UsageError(f"The Content-Length of {call.name} is not its body's. Leave it out.")
        return prepared

    def send(self, request: Prepared, port: int) -> Answer:
        return self._exchange(request, port)[0]

    def send_and_keep(self, call: Call, port: int) -> Answer:
        answer, response = self._exchange(self.prepare(call, port), port)
        self._cookies[call.user].extract_cookies(response)
        cookies = {each.name: each.value or "" for each in self._cookies[call.user].jar}
        for name, value in cookies.items():
            remember_cookie(name, value)
        headers = {**response.headers, "location": answer.headers.get("location", "")}
        self.keep(call, answer, headers=headers, cookies=cookies)
        return answer

    def keep(self, call: Call, answer: Answer, **parts: Any) -> None:
        self.replies[call.name] = {"text": answer.body.strip(), "json": parsed(answer), **parts}
        self._prepared.clear()
        self._cookie_headers.clear()

    def _request(self, prepared: Prepared, port: int | None) -> httpx.Request:
        method, path, body, headers = prepared
        target = path.partition("#")[0].encode()
        url = httpx.URL(scheme="http", host=HOST, port=port, raw_path=target)
        # With `target`, the path is sent as it was written, dots and all.
        lines = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        return httpx.Request(
            method, url, content=body, headers=lines, extensions={"target": target}
        )

    def _exchange(self, prepared: Prepared, port: int) -> tuple[Answer, httpx.Response]:
        request = self._request(prepared, port)
        try:
            response = self._transport.handle_request(request)
        except httpx.HTTPError:
            raise Failure("no answer") from None
        response.request, address = request, f"{HOST}:{port}"
        try:
            body = _read(response).replace(address.encode(), _ADDRESS.encode())
        except httpx.HTTPError:
            raise Failure(f"HTTP {response.status_code}, cut short") from None
        headers = [(k, v.replace(address, _ADDRESS)) for k, v in response.headers.multi_items()]
        answer = reply(response.status_code, headers, body)
        remember_credentials([parsed(answer), *({name: value} for name, value in headers)])
        if answer.is_crash:
            raise Failure(f"HTTP {answer.status}", _gist_of_error(answer.body))
        return answer, response


def _read(response: httpx.Response) -> bytes:
    body, rest = bytearray(), None
    with closing(response):
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > _MOST_BYTES:
                rest = rest or hashlib.sha256()
                rest.update(body[_MOST_BYTES:])
                del body[_MOST_BYTES:]
    return bytes(body) + (f" and more, {rest.hexdigest()}".encode() if rest else b"")


def _gist_of_error(body: str) -> str:
    """Of a page only the title, since a debugging page lists the settings."""
    if body.lstrip().startswith("<"):
        title = _TITLE.search(body)
        body = html.unescape(title[1]) if title else ""
    text = " ".join(body[: 10 * _SHOWN_OF_AN_ERROR].split())
    return text if len(text) <= _SHOWN_OF_AN_ERROR else ""


def parsed(answer: Answer) -> Any:
    """Its body's JSON, or None."""
    with suppress(ValueError):
        return jsontext.loads(answer.body.encode())
    return None
