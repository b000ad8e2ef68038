"""The user's Python: loading a class, reading its values as JSON, and saying where it failed."""

from __future__ import annotations

import dataclasses
import enum
import importlib
import importlib.util
import inspect
import sys
import sysconfig
import traceback
import uuid
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from .errors import UsageError
from .jsontext import Foreign
from .spelling import nearest

_PLAIN = (str, int, bool, float, type(None))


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
def load_class(location: str) -> Any:
    """From `file.py:Class` or `module:Class`."""
    where, _, name = location.rpartition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    is_file = where.endswith(".py") or "/" in where
    if is_file and not Path(where).is_file():
        raise UsageError(f"There is no file {where}. Check the path in {location}.")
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
            remedy = nearest(part, classes) if classes else "Define the class there."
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


def users_line(frames: Iterable[tuple[str, int | None]]) -> str:
    """`file:line` of the first frame that is neither a library's nor the harness's."""
    for file, line in frames:
        if not (is_harness_or_stdlib(file) or is_installed(file)):
            return f"{short_path(file)}:{line}"
    return ""


def is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def is_harness_or_stdlib(file: str) -> bool:
    """Also true of code that has no file."""
    harness = Path(__file__).parents[1]
    if file.startswith(tuple(f"{harness / name}/" for name in ("models", "targets", "stress"))):
        return True
    in_stdlib = file.startswith(sysconfig.get_path("stdlib")) and not is_installed(file)
    return in_stdlib or not Path(file).is_file()


def short_path(file: str) -> str:
    path = Path(file).resolve()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.name)
