"""The `deadheat` command."""

from __future__ import annotations

import argparse
import errno
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ..models.errors import UsageError
from .config import apply_defaults
from .signals import interrupt_on_signals

COMMANDS = {
    "check": "check a store against the contracts",
    "replay": "play a finding again; 0 once it is fixed",
    "regressions": "show that each known fault is caught",
    "verify": "judge a recorded history",
    "load": "load-test a store, checking every outcome",
    "compare": "compare two load tests; 1 on a real slowdown",
    "init": "write an adapter and a test to start from",
    "serve": "run the reference store as a service",
    "chat": "talk to that service",
}
_EXITS = "exit codes: 0 pass, 1 an invariant is broken, 2 bad usage or target, 3 inconclusive"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def _configured(name: str, parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    where = f"..reference.service.{name}_command" if name in ("serve", "chat") else None
    module = importlib.import_module(where or f".commands.{name}", __package__)
    module.configure(parser)
    parser.set_defaults(run=module.run)
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="deadheat",
        description="Check and load-test claims and transcripts in SQL-backed stores.",
        epilog=_EXITS,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        # Only the command that was asked for is imported.
        if argv and argv[0] == name:
            _configured(name, command)
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"deadheat {version('deadheat')}")
        parser.exit()
    if "run" not in args:
        parser.print_help(sys.stderr)
        parser.exit(2)
    apply_defaults(argv[0], argv[1:], args, lambda name: _configured(name, _Parser()))
    return args


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    interrupt_on_signals()
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except UsageError as error:
        from ..reports.text import printable
        from ..targets.secrets import hide

        print(f"deadheat: {printable(hide(str(error)), lines=True)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("deadheat: interrupted", file=sys.stderr)
        return 3
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except MemoryError:
        # Nothing can be printed until this block has let go of the frames that hold the memory.
        pass
    except Exception as error:
        import traceback

        from ..targets.secrets import hide

        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            from ..targets.disk import full_folder

            print(f"deadheat: {full_folder(Path.cwd())}", file=sys.stderr)
            return 2
        # Python's own exit code would be 1, which blames the store.
        print(
            f"{hide(traceback.format_exc())}deadheat: this is a bug in deadheat.", file=sys.stderr
        )
        return 2
    gc.collect()
    print(
        "deadheat: out of memory, so there is no verdict. Give it more, or split a history by "
        "message or chat.",
        file=sys.stderr,
    )
    return 2
