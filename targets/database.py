"""How to reach one scratch database."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .stepping.holder import StatementHolder


@dataclass(frozen=True)
class Database:
    """It is empty when it is handed out."""

    kind: str
    #: What the store is given. Empty for a service, which has its own database.
    url: str
    #: Variables that the store's process needs beside it.
    environment: Mapping[str, str] = field(default_factory=dict)
    #: What an actor installs if its statements are to be stepped.
    holder: type[StatementHolder] = StatementHolder
