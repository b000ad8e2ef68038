"""A `mysql://` URL, taken apart."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from ...models.errors import UsageError
from ..server_source import check_login_in, invalid_url

#: They have PyMySQL's names, so a store can hand its URL to SQLAlchemy as it is.
_FILES = ("ssl_ca", "ssl_cert", "ssl_key")
_OPTIONS = ("unix_socket", "charset", "ssl_disabled", "ssl_verify_identity", *_FILES)
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Address:
    user: str
    password: str = field(repr=False)
    host: str
    port: int
    #: Empty if the URL names no database.
    name: str
    options: Mapping[str, str]

    @classmethod
    def of(cls, url: str) -> Address:
        try:
            check_login_in(url)
            parts = urlsplit(url)
            texts = (parts.username, parts.password, parts.path[1:])
            user, password, name = (unquote(each or "", errors="strict") for each in texts)
            port, options = parts.port or 3306, dict(parse_qsl(parts.query))
        except ValueError:
            raise invalid_url("mysql") from None
        if not user or parts.fragment:
            raise invalid_url("mysql")
        for option in sorted(options.keys() - _OPTIONS):
            raise UsageError(
                f"The database URL has the option {option!r:.40}, which deadheat does not know. "
                f"It takes {', '.join(_OPTIONS)}."
            )
        for option in (each for each in _FILES if not Path(options.get(each) or ".").exists()):
            raise UsageError(f"The URL's {option}, {options[option]!r:.200}, is not a file.")
        return cls(user, password, parts.hostname or "localhost", port, name, options)

    @property
    def url(self) -> str:
        login = ":".join(quote(each, safe="") for each in (self.user, self.password) if each)
        host = f"[{self.host}]" if ":" in self.host else self.host
        query = f"?{urlencode(self.options, quote_via=quote)}" if self.options else ""
        return f"mysql://{login}@{host}:{self.port}/{quote(self.name, safe='')}{query}"

    @property
    def requires_tls(self) -> bool:
        return self.is_on("ssl_verify_identity") or any(map(self.options.get, _FILES))

    def is_on(self, option: str) -> bool:
        return self.options.get(option, "").lower() in ("1", "true", "yes", "on")

    def tls_context(self) -> ssl.SSLContext:
        """The server's certificate is checked if the URL names an authority or asks for that."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.is_on("ssl_verify_identity")
        if authority := self.options.get("ssl_ca"):
            context.load_verify_locations(authority)
        elif context.check_hostname:
            context.load_default_certs()
        else:
            context.verify_mode = ssl.CERT_NONE
        if certificate := self.options.get("ssl_cert"):
            context.load_cert_chain(certificate, self.options.get("ssl_key"), "")
        return context

    def open_socket(self) -> socket.socket:
        if path := self.options.get("unix_socket"):
            server = socket.socket(socket.AF_UNIX)
            server.settimeout(_CONNECT_SECONDS)
            server.connect(path)
            return server
        server = socket.create_connection((self.host, self.port), _CONNECT_SECONDS)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return server
