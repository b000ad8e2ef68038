"""A store written in Python, sync or async."""

from __future__ import annotations

import dataclasses
import enum
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import traceback
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...models.contracts import DECLARATIONS, OPERATIONS, nearest
from ...models.errors import UsageError
from ...models.history import Error
from ...models.shapes import RESULTS, Foreign
from ..target import Target
from .store import MOST_ERROR_TEXT, Answer, checked

if TYPE_CHECKING:
    import asyncio

_SIGNATURES = {"setup": (), **OPERATIONS}
_PLAIN = (str, int, bool, float, type(None))


class PythonStore:
    def __init__(self, target: Target, url: str) -> None:
        self._target = target
        self.loop: asyncio.AbstractEventLoop | None = None
        factory = load(target)
        try:
            if any(inspect.iscoroutinefunction(getattr(factory, op, None)) for op in _SIGNATURES):
                # Async libraries look for the loop when their pools and locks are made.
                self._event_loop()
            self._instance = self._awaited(factory(url))
        except Exception as error:
            raise UsageError(
                f"{target.name} could not be created from a database URL: {summary(error)}. "
                "Check its __init__(self, url), and its list of databases."
            ) from None

    def describe(self) -> dict[str, Any]:
        ops = [op for op in _SIGNATURES if callable(getattr(self._instance, op, None))]
        unfit = {}
        for op in ops:
            with suppress(ValueError):
                signature = inspect.signature(getattr(self._instance, op))
                try:
                    signature.bind(**dict.fromkeys(_SIGNATURES[op]))
                except TypeError:
                    unfit[op] = str(signature)
        public = [name for name in dir(self._instance) if not name.startswith("_")]
        methods = [name for name in public if callable(getattr(type(self._instance), name, None))]
        return {
            "ops": ops,
            "unfit": unfit,
            "methods": methods,
            "attributes": [
                name for name in dir(type(self._instance)) if name in {*public} - {*methods}
            ],
            **declarations(self._instance),
        }

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        try:
            result = self._awaited(getattr(self._instance, op)(**args))
            result = plain(result) if op in RESULTS else None
        except Exception as error:
            text = f"{type(error).__name__}: {error}"[:MOST_ERROR_TEXT]
            return None, Error("rejected" if isinstance(error, ValueError) else "failed", text)
        return checked(self._target, op, result)

    def close(self) -> None:
        with suppress(Exception):
            self._awaited(self._instance.close())

    def _awaited(self, value: Any) -> Any:
        if type(value) in _PLAIN or type(value) is dict or not inspect.isawaitable(value):
            return value
        return self._event_loop().run_until_complete(value)

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        if self.loop is None:
            import asyncio

            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop


def declarations(store: Any) -> dict[str, Any]:
    """From the class, or from an instance, which may have set them in __init__."""
    declared = {}
    for key in DECLARATIONS:
        value = getattr(store, key, None)
        if isinstance(value, timedelta):
            value = value.total_seconds()
        elif isinstance(value, re.Pattern):
            value = value.pattern
        # Stores had members of these names before they meant anything to the harness.
        if not isinstance(value, {"ids": str, "sticky": bool}.get(key, object)):
            continue
        if value is not None and not isinstance(value, property):
            declared[key] = plain(value) if not isinstance(value, set | frozenset) else [*value]
    return declared


def plain(value: Any, depth: int = 0) -> Any:
    """A result as JSON values. What has no such form is left for the shape check to name."""
    kind = type(value)
    if kind in _PLAIN or depth > 200:
        return value if kind in _PLAIN else Foreign(kind.__name__)
    depth += 1
    if kind is list:
        return [plain(item, depth) for item in value]
    if kind is dict or isinstance(value, Mapping):
        return {
            str(key): item if type(item) in _PLAIN else plain(item, depth)
            for key, item in value.items()
        }
    if dataclasses.is_dataclass(value):
        return plain({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, depth)
    if isinstance(value, enum.Enum):
        return plain(value.value, depth)
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, uuid.UUID | str):
        return str(value)
    for method in ("_asdict", "model_dump"):
        if hasattr(value, method):
            return plain(getattr(value, method)(), depth)
    if hasattr(value, "keys"):
        return plain(dict(value), depth)
    if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
        return [plain(item, depth) for item in value]
    return Foreign(kind.__name__)


@cache
def load(target: Target) -> Any:
    where, _, name = target.location.rpartition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    is_file = where.endswith(".py") or "/" in where
    if is_file and not Path(where).is_file():
        raise UsageError(f"There is no file {where}. Check the path in the target {target.name}.")
    try:
        found: Any = _import_file(Path(where)) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        remedy = "Fix that, so that `import` of it works."
        if isinstance(error, ModuleNotFoundError):
            remedy = "Check the name, or install it in the environment that deadheat runs in."
        raise UsageError(f"Cannot import {where}: {summary(error)}. {remedy}") from None
    for part in name.split("."):
        if not callable(getattr(found, part, None)):
            classes = [key for key, value in vars(found).items() if inspect.isclass(value)]
            remedy = nearest(part, classes) if classes else "Define the store's class there."
            raise UsageError(f"{where} has no class {name}. {remedy}")
        found = getattr(found, part)
    return found


def _import_file(path: Path) -> Any:
    path = path.resolve()
    sys.path.insert(0, str(path.parent))
    root, names = path.parent, [path.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, names = root.parent, [root.name, *names]
    if len(names) > 1 and names[0] not in sys.modules and path.stem.isidentifier():
        # As part of its package, so that its relative imports work.
        sys.path.remove(str(path.parent))
        sys.path.insert(0, str(root))
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(names))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_target"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def summary(error: BaseException) -> str:
    """The error on one line, with the last place in the user's own code that it passed."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    place = users_line(reversed(frames))
    text = " ".join(str(error).split())[:400].rstrip(".")
    return f"{type(error).__name__}: {text}" + (f" (at {place})" if place else "")


def users_line(frames: Iterable[tuple[str, int | None]], most: int = 1) -> str:
    """`file:line` of the first frame that is neither a library's nor the harness's.

    A store often sends all its SQL from one line, so `most` of 2 adds that line's caller.
    """
    harness = Path(__file__).parents[2]
    others = (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *(str(harness / name) + "/" for name in ("targets", "stress")),
        "<",
    )
    places = []
    for file, line in frames:
        if not file.startswith(others) and "site-packages" not in file and Path(file).is_file():
            path = Path(file).resolve()
            inside = path.is_relative_to(Path.cwd())
            places.append(f"{path.relative_to(Path.cwd()) if inside else path.name}:{line}")
            if len(places) == most:
                break
    return ", from ".join(places)
