"""What a command would be given, without running it."""

from types import SimpleNamespace

import click

from deadheat.harness.cli import deadheat


def parsed(argv):
    top = click.Context(deadheat, info_name="deadheat")
    name, command, rest = deadheat.resolve_command(top, list(argv))
    return SimpleNamespace(**command.make_context(name, rest, parent=top).params)
