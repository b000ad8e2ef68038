"""The `deadheat` command."""

from __future__ import annotations

import errno
import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import click

from ..models.errors import UsageError
from .config import defaults_for
from .signals import interrupt_on_signals

COMMANDS = {
    "race": "race the requests of your web application",
    "check": "check a store against a contract",
    "init": "write a store's adapter and test to start from",
    "replay": "play a finding again; 0 once it is fixed",
    "load": "load-test a store, checking every outcome",
    "compare": "compare two load tests; 1 on a real slowdown",
    "verify": "judge a recorded history",
    "regressions": "show that each known fault is caught",
    "serve": "run the reference store as a service",
    "chat": "talk to that service",
}


class _Commands(click.Group):
    """Imports a command only when it is asked for, so that `--help` is quick."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return _command(name) if name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        assert name and command
        # The command line is first parsed alone, so that `--help` needs no valid pyproject.toml.
        given = command.make_context(name, list(rest), parent=ctx)
        ctx.default_map = {name: defaults_for(given, _command)}
        return name, command, rest


def _command(name: str) -> click.Command:
    of_service = name in ("serve", "chat")
    module = f"..reference.service.{name}_command" if of_service else f".commands.{name}"
    command: click.Command = getattr(importlib.import_module(module, __package__), name)
    return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Exit codes: 0 pass, 1 fail, 2 bad usage or target, 3 inconclusive.",
)
@click.version_option(package_name="deadheat", message="%(prog)s %(version)s")
def deadheat() -> None:
    """Find the races in SQL-backed software.

    Start with `deadheat race FILE` for a web application, or with the pytest fixture `race` for
    Python functions. To check a store of claims, jobs or transcripts, start with `deadheat init`.
    """


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    interrupt_on_signals()
    # Most objects here last until the end, so frequent collections would only cost time.
    gc.set_threshold(20_000)
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except UsageError as error:
        _complain(str(error))
    except KeyboardInterrupt:
        _complain("interrupted")
        return 3
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MemoryError:
        # Nothing can be printed until the frames that hold the memory are let go.
        traceback.clear_frames(sys.exc_info()[2])
        gc.collect()
        _complain("out of memory, so there is no verdict. Give it more, or split a history by key.")
    except Exception as error:
        from ..targets.disk import full_folder

        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _complain(full_folder(Path.cwd()))
        else:
            _complain(f"this is a bug in deadheat.\n{traceback.format_exc()}")
    # Python's own exit code would be 1, which blames the store.
    return 2


def _run(argv: list[str]) -> int:
    """Not Click's own `main`, which exits 1 after Ctrl-C or a closed pipe."""
    try:
        with deadheat.make_context("deadheat", argv) as context:
            status: int | None = deadheat.invoke(context)
            return status or 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "deadheat"
        problem = error.format_message()
        stop = "" if problem.endswith((".", "?")) else "."
        raise UsageError(f"{problem}{stop} See `{command} --help`.") from None


def _complain(text: str) -> None:
    from ..reports.text import printable
    from ..targets.secrets import hide

    print(f"deadheat: {printable(hide(text), lines=True)}", file=sys.stderr)
