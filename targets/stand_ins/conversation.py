"""What the protocols of the stand-ins have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from email.message import Message
from typing import Any, NamedTuple

from ..snapshot import Row

#: A connection that sends a longer call is cut.
MOST_BYTES = 200_000_000


class OutsideCall(NamedTuple):
    #: Its kind, which is the same whenever the same code makes it, and what a report shows.
    shape: str
    text: str
    #: What is compared.
    row: Row
    idempotency_key: str | None


class Conversation(ABC):
    """The stand-in's side of one connection. It does no I/O, and raises WireError on nonsense."""

    def __init__(self) -> None:
        self.to_client = bytearray()
        #: Whether to close the connection once that has been sent.
        self.has_ended = False

    @abstractmethod
    def receive(self, data: bytes) -> None: ...

    @abstractmethod
    def next_call(self) -> OutsideCall | None:
        """None until a whole one has come. It must be answered before this is asked again."""

    @abstractmethod
    def answer(self) -> str:
        """Returns the answer in a word, for a report."""


def parts_of(message: Message) -> list[tuple[str, Any]]:
    """The leaves of a MIME message, each with its name, or else its type.

    The boundaries between them are random, and an encoded text would hide what varies in it.
    """
    parts = []
    for part in (each for each in message.walk() if not each.is_multipart()):
        name = part.get_param("name", header="content-disposition") or part.get_filename()
        data = part.get_payload(decode=True)
        content = text_of(data if isinstance(data, bytes) else b"", part.get_content_charset())
        parts.append((str(name or part.get_content_type()), content))
    return parts


def text_of(data: bytes, charset: str | None = None) -> str | bytes:
    try:
        return data.decode(charset or "utf-8").replace("\r\n", "\n")
    except (ValueError, LookupError):
        return data


def fields_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes several times has a list."""
    fields: dict[str, list[Any]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in fields.items()}
