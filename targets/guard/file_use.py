"""Which files and folders a command has used, so that we can tell later whether any has changed."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..seccomp import Listener, Rule, SystemCall

#: For each system call, the arguments that are paths. In a call that has `at` in its name, the
#: argument before a path is the folder that it starts from.
_LOOKS = {
    **dict.fromkeys(("open", "stat", "lstat", "access", "readlink", "execve", "chdir"), (0,)),
    **dict.fromkeys(("openat", "openat2", "newfstatat", "statx", "readlinkat", "execveat"), (1,)),
    **dict.fromkeys(("faccessat", "faccessat2"), (1,)),
}
_CHANGES = {
    **dict.fromkeys(("creat", "mkdir", "rmdir", "unlink", "truncate", "chmod", "mknod"), (0,)),
    **dict.fromkeys(("mkdirat", "unlinkat", "fchmodat", "mknodat"), (1,)),
    **dict.fromkeys(("rename", "link"), (0, 1)),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), (1, 3)),
    "symlink": (1,),
    "symlinkat": (2,),
}
_LISTS = ("getdents", "getdents64")
_WITH_A_FOLDER = re.compile(r".*(?<!st)(?<!cre)at2?|newfstatat|statx")
RULES = tuple(map(Rule, (*_LOOKS, *_CHANGES, *_LISTS)))
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
#: Python checks its bytecode against the source file, which is seen too.
_BYTECODE = "__pycache__"
_NO_FILE = re.compile(rf"/(proc|sys|dev(?!/shm/))(/.*)?|.*/{_BYTECODE}(/.*)?", re.DOTALL)
_INTERPRETER = re.compile(rb"#!\s*(/\S+)")


def state_of(path: str) -> str:
    """It changes whenever the file does. With a slash at its end, a folder's names count too."""
    try:
        found = os.stat(path)  # noqa: PTH116 - Path would drop the slash
        if stat.S_ISREG(found.st_mode):
            return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        names = set(os.listdir(path)) - {_BYTECODE} if path.endswith("/") else ()  # noqa: PTH208
    except OSError as error:
        return f"error {error.errno}"
    # A link to a folder may come to lead elsewhere, and its files are then other files.
    listing = os.fsencode("/".join([os.path.realpath(path), *sorted(names)]))
    return f"{found.st_mode} {hashlib.sha256(listing).hexdigest()[:32]}"


class FileUse:
    def __init__(self, ignores: Callable[[str], bool]) -> None:
        self._ignores = ignores
        #: Each path with its state when it was first used. That includes those that were missing.
        self._first: dict[str, str] = {}
        self._changed: set[str] = set()
        #: Completes "… since", if the command may have used more than was seen.
        self.doubt: str | None = None

    def see(self, listener: Listener, call: SystemCall) -> None:
        """Called on the guard's thread, before the call runs."""
        try:
            if call.name in _LISTS:
                self._add(f"{call.file()}/")
            for argument in _LOOKS.get(call.name) or _CHANGES.get(call.name, ()):
                in_folder = _WITH_A_FOLDER.fullmatch(call.name) is not None
                if call.arguments[argument] and (path := call.path_in(argument, in_folder)):
                    self._see_path(call, argument, path)
        except FileNotFoundError:
            # The call names a descriptor that is not open, and will fail.
            pass
        except OSError:
            if listener.is_waiting(call):
                self.doubt = f"it made a call of {call.name} that could not be read"

    def _see_path(self, call: SystemCall, argument: int, path: str) -> None:
        self._add(path := path.rstrip("/") or "/.")
        flags = call.arguments[argument + 1] if call.name.startswith("open") else 0
        if call.name == "openat2":
            flags = int.from_bytes(call.read(argument + 1, 8), "little")
        if call.name in _CHANGES or flags & _WRITES:
            # `mkdir -p` tries folders that exist, and opening a folder makes a file with no name.
            if not (Path(path).is_dir() and call.name.startswith(("mkdir", "open"))):
                self._changed.add(os.path.realpath(path))
        elif call.name.startswith("execve"):
            # The kernel opens a script's interpreter with no call that we could see.
            with suppress(OSError), Path(path).open("rb") as script:
                if interpreter := _INTERPRETER.match(script.read(256)):
                    self._add(os.fsdecode(interpreter[1]))

    def _add(self, path: str) -> None:
        if path not in self._first and not (_NO_FILE.fullmatch(path) or self._ignores(path)):
            self._first[path] = state_of(path)

    def written(self) -> list[Path]:
        """The files that it has written and left behind, apart from logs."""
        paths = (it for it in self._changed if not (_NO_FILE.fullmatch(it) or self._ignores(it)))
        # A folder that it has changed may have been filled under another name.
        files = (file for path in map(Path, paths) for file in (path, *path.glob("**/*")))
        return [file for file in set(files) if file.is_file() and file.suffix != ".log"]

    def states(self) -> dict[str, str]:
        """Once the command has ended: how it has left each path. This may set `doubt`."""
        states = {path: state_of(path) for path in self._first}
        folders = {str(Path(path).parent) for path in self._changed}
        for path in [path for path, state in self._first.items() if state != states[path]]:
            real = Path(os.path.realpath(path))
            is_its_own = not self._changed.isdisjoint(map(str, (real, *real.parents)))
            if not (is_its_own or str(real) in folders):
                self.doubt = f"{path} changed while it ran"
            elif path.endswith(".log") and real.is_file():
                # The service will add to it, and reads nothing from it.
                del states[path]
        return states
