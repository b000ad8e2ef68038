"""A typed client for the service, with the same methods and results as the store."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields
from typing import Any, Literal, Self, TypeVar, cast

import httpx

from .results import (
    Claimed,
    ClaimOutcome,
    Delivery,
    Entry,
    Held,
    Lost,
    Message,
    Receipt,
    Refused,
    Released,
)
from .service.protocol import DEFAULT_URL, MAX_WAIT, is_loopback

__all__ = ["Client"]

_OUTCOMES = {kind.__name__.lower(): kind for kind in (Claimed, Held, Lost, Refused, Released)}
_Result = TypeVar("_Result")


class Client:
    """Raises `ValueError` for a rejection and `PermissionError` for a refused token; neither
    wrote anything. After a `ConnectionError`, the call may or may not have taken effect.
    """

    def __init__(self, url: str = DEFAULT_URL, *, token: str | None = None) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise ValueError(f"the service's URL must look like {DEFAULT_URL}")
        if token is not None and not re.fullmatch("[!-~]+", token := token.strip()):
            raise ValueError("the token must be one word of printable ASCII")
        self._where = address.netloc.decode()
        self._http = httpx.Client(
            base_url=address,
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=httpx.Timeout(MAX_WAIT + 30, connect=10),
            # A proxy from the environment would not reach this machine's loopback.
            trust_env=not is_loopback(address.host),
            # Loading certificates is slow, and plain HTTP has none to verify.
            verify=address.scheme == "https",
        )

    def join(self, room: str, handle: str) -> None:
        self._op("join", room=room, handle=handle)

    def leave(self, room: str, handle: str) -> None:
        self._op("leave", room=room, handle=handle)

    def post(self, room: str, author: str, text: str) -> int:
        return int(self._op("post", room=room, author=author, text=text))

    def dm(self, author: str, to: str, text: str) -> int:
        return int(self._op("dm", author=author, to=to, text=text))

    def claim(self, message: int | str, handle: str) -> ClaimOutcome:
        return cast(ClaimOutcome, self._outcome("claim", message, handle))

    def renew(self, message: int | str, handle: str) -> bool:
        return bool(self._op("renew", message=message, handle=handle))

    def release(self, message: int | str, handle: str) -> Released | Refused:
        return cast(Released | Refused, self._outcome("release", message, handle))

    def inbox(self, handle: str, after: int = 0, wait: float = 0) -> list[Receipt]:
        """The receipts beyond the first `after`. If there are none, waits up to `wait` seconds."""
        found = self._op("inbox", handle=handle, after=after, wait=wait)
        return [_record(Receipt, receipt) for receipt in found]

    def follow(self, handle: str, after: int = 0) -> Iterator[Receipt]:
        """Each receipt beyond the first `after`, once and in order, as it arrives."""
        while True:
            receipts = self.inbox(handle, after, MAX_WAIT)
            after += len(receipts)
            yield from receipts

    def advance(self, seconds: float) -> None:
        self._op("advance", seconds=seconds)

    def create_chat(self, chat: str) -> None:
        self._op("create_chat", chat=chat)

    def persist(self, chat: str, messages: Sequence[Message]) -> None:
        self._op("persist", chat=chat, messages=messages)

    def append_once(self, chat: str, message: Message) -> bool:
        return bool(self._op("append_once", chat=chat, message=message))

    def persist_turn(
        self, chat: str, messages: Sequence[Message], finalize_ids: Collection[str]
    ) -> None:
        ids = list(finalize_ids) if isinstance(finalize_ids, set | frozenset) else finalize_ids
        self._op("persist_turn", chat=chat, messages=messages, finalize_ids=ids)

    def finalize(self, chat: str, message_id: str, expected_role: str, message: Message) -> bool:
        key = {"message_id": message_id, "expected_role": expected_role}
        return bool(self._op("finalize", chat=chat, message=message, **key))

    def read(self, chat: str) -> list[Entry]:
        return [_record(Entry, entry) for entry in self._op("read", chat=chat)]

    def count_user_messages(self, chat: str) -> int:
        return int(self._op("count_user_messages", chat=chat))

    def next_position(self, chat: str) -> int:
        return int(self._op("next_position", chat=chat))

    def put(self, queue: str, job: str) -> None:
        self._op("put", queue=queue, job=job)

    def put_once(self, queue: str, job: str) -> bool:
        return bool(self._op("put_once", queue=queue, job=job))

    def take(self, queue: str, worker: str) -> Delivery | None:
        found = self._op("take", queue=queue, worker=worker)
        return None if found is None else _record(Delivery, found)

    def take_many(self, queue: str, worker: str, limit: int) -> list[Delivery]:
        found = self._op("take_many", queue=queue, worker=worker, limit=limit)
        return [_record(Delivery, delivery) for delivery in found]

    def ack(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        return bool(self._op("ack", queue=queue, worker=worker, job=job, receipt=receipt))

    def fail(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        return bool(self._op("fail", queue=queue, worker=worker, job=job, receipt=receipt))

    def extend(self, queue: str, worker: str, job: str, receipt: str) -> bool:
        return bool(self._op("extend", queue=queue, worker=worker, job=job, receipt=receipt))

    def exchange(
        self,
        scope: Literal["read", "write"] | None = None,
        lifetime: float | None = None,
        handle: str | None = None,
    ) -> str:
        """A narrower token than this client's. An operator may name the handle that it is for."""
        return str(self._post("token", {"scope": scope, "lifetime": lifetime, "handle": handle}))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _outcome(self, name: str, message: int | str, handle: str) -> object:
        found = self._op(name, message=message, handle=handle)
        return _record(_OUTCOMES[found["outcome"]], found)

    def _op(self, name: str, **arguments: object) -> Any:
        return self._post(f"ops/{name}", arguments)

    def _post(self, path: str, arguments: dict[str, object]) -> Any:
        try:
            # httpx's own encoding is UTF-8, which cannot hold a lone surrogate.
            body = json.dumps(arguments)
        except (TypeError, RecursionError):
            raise ValueError("the arguments are not plain JSON") from None
        try:
            response = self._http.post(path, content=body)
            reply = response.json()
            if "ok" in reply:
                return reply["ok"]
            kind, message = reply["error"]["kind"], reply["error"]["message"]
        except httpx.HTTPError as error:
            raise ConnectionError(f"no answer from {self._where}: {error}") from error
        except (ValueError, TypeError, KeyError):
            raise ConnectionError(f"{self._where} is not a deadheat service") from None
        if response.status_code in (401, 403):
            raise PermissionError(message)
        raise ValueError(message) if kind == "rejected" else ConnectionError(message)


def _record(kind: type[_Result], found: dict[str, Any]) -> _Result:
    # A newer service may say more.
    known = {field.name for field in fields(cast(Any, kind))}
    return kind(**{name: value for name, value in found.items() if name in known})
