"""Listening on a socket and running the service until told to stop."""

from __future__ import annotations

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from ...models.errors import UsageError
from .app import Service
from .protocol import is_loopback

#: How many store calls run at once, and so how many database connections are open.
THREADS = 16


def listen(host: str, port: int, secured: bool) -> socket.socket:
    if not secured and not is_loopback(host):
        raise UsageError(
            f"{host!r} is not a loopback address, and anyone who reached it could act as any "
            "handle. Set DEADHEAT_SECRET, or leave out --host."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError, TypeError) as error:
        raise UsageError(
            f"Cannot listen on {host!r} port {port}: {error}. "
            "Choose another --port; 0 picks a free one."
        ) from None
    # A reply is two writes, and Nagle's algorithm would delay the second by 40 ms. Accepted
    # connections inherit this option.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(service: Service, listener: socket.socket) -> None:
    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
            await super().startup(sockets)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            service.stopping = True
            await super().shutdown(sockets)

    config = uvicorn.Config(
        service,
        interface="asgi3",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        access_log=False,
        log_level="warning",
        # Idle connections stay open: if one closed just as a request was sent, the caller could
        # not tell whether the request had been carried out.
        timeout_keep_alive=3600,
        timeout_graceful_shutdown=10,
    )
    Server(config).run([listener])
