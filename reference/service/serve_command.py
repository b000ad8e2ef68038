"""Run the reference store as an HTTP service."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...models.errors import UsageError
from ...models.profile import DEFAULT_TTL
from .protocol import DEFAULT_PORT

if TYPE_CHECKING:
    from .tokens import Signer

SECRET_FILE = click.Option(
    ["--secret-file"],
    # Click's own check would show the name, which may be the secret itself.
    type=click.Path(path_type=Path, readable=False),
    help="Holds the secret that signs tokens. By default, the secret is DEADHEAT_SECRET.",
)


def find_signer(secret_file: Path | None) -> Signer | None:
    from .tokens import Signer

    try:
        secret = (
            os.fsdecode(secret_file.read_bytes()) if secret_file else os.getenv("DEADHEAT_SECRET")
        )
    except OSError as error:
        # The name is not shown, in case the secret itself was given for it.
        raise UsageError(f"Cannot read --secret-file: {error.strerror}. Check its path.") from None
    # An empty secret is refused as too short, so that a typo cannot switch access control off.
    return None if secret is None else Signer(secret.strip())


@click.command(params=[SECRET_FILE])
@click.option(
    "--db",
    default="sqlite",
    help="A SQLite file, a sqlite:///, postgresql:// or mysql:// URL, 'postgres' or 'mysql' for a "
    "throwaway server, or 'sqlite' for deadheat.db, which is deadheat-test.db with --test-clock.",
)
@click.option("--host", default="127.0.0.1", help="Any but loopback needs a secret.")
@click.option("--port", default=DEFAULT_PORT, help="0 picks a free one.")
@click.option(
    "--ttl", type=float, default=DEFAULT_TTL, help="Seconds that a claim or a job's attempt lives."
)
@click.option("--test-clock", is_flag=True, help="Stop the clock and offer `advance`, for tests.")
def serve(
    db: str, host: str, port: int, ttl: float, test_clock: bool, secret_file: Path | None
) -> None:
    """Run the reference store as an HTTP service."""
    from .. import Store
    from . import daemon
    from .app import Service

    signer = find_signer(secret_file)
    # A signal is the ordinary way to end this command, so it exits 0.
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = stack.enter_context(daemon.listen(host, port, signer is not None))
        try:
            store = Store(_database_url(db, test_clock, stack), ttl=ttl, test_clock=test_clock)
        except ValueError as error:
            raise UsageError(f"--{error}.") from None
        service = Service(stack.enter_context(store), signer)
        print(daemon.address(listener), flush=True)
        daemon.serve(service, listener)


def _database_url(name: str, test_clock: bool, stack: ExitStack) -> str:
    from sqlalchemy import URL

    from ...targets.database_kinds import names_a_server, open_databases
    from ...targets.variables import apply_to_this_process

    if "://" in name:
        return name
    if names_a_server(name):
        print("This database server and its data end with the service.", file=sys.stderr)
        database = stack.enter_context(stack.enter_context(open_databases(name)).scratch())
        apply_to_this_process(database.environment)
        return database.url
    if name == "sqlite":
        # Two files, since a database keeps the kind of clock that it was made with.
        name = "deadheat-test.db" if test_clock else "deadheat.db"
    return URL.create("sqlite", database=name).render_as_string()
