"""A SQLite database's URL and its file."""

from pathlib import Path

_SCHEME = "sqlite:///"


def path_of(url: str) -> Path:
    return Path(url.removeprefix(_SCHEME))


def url_of(file: Path) -> str:
    return f"{_SCHEME}{file}"
