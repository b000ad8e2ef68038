"""Run the reference store as an HTTP service."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...models.errors import UsageError
from ...models.profile import DEFAULT_TTL
from .protocol import DEFAULT_PORT

if TYPE_CHECKING:
    from .tokens import Signer


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        default="sqlite",
        help="a SQLite file, a sqlite:/// or postgresql:// URL, 'postgres' for a throwaway server, "
        "or 'sqlite' (the default) for deadheat.db, which is deadheat-test.db with --test-clock",
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="where to listen; any but loopback needs a secret"
    )
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, help="default %(default)s; 0 picks a free one"
    )
    parser.add_argument(
        "--ttl",
        type=float,
        default=DEFAULT_TTL,
        metavar="SECONDS",
        help="how long a claim lives (default %(default)s)",
    )
    parser.add_argument(
        "--test-clock",
        action="store_true",
        help="stop the clock and offer `advance`, for a test instance",
    )
    add_secret_option(parser)


def add_secret_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--secret-file",
        type=Path,
        metavar="FILE",
        help="the secret that signs tokens (default: the value of DEADHEAT_SECRET)",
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


def run(args: argparse.Namespace) -> int:
    from .. import Store
    from . import daemon
    from .app import Service

    signer = find_signer(args.secret_file)
    # A signal is the ordinary way to end this command, so it exits 0.
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = stack.enter_context(daemon.listen(args.host, args.port, signer is not None))
        try:
            store = Store(_database_url(args, stack), ttl=args.ttl, test_clock=args.test_clock)
        except ValueError as error:
            raise UsageError(f"--{error}.") from None
        service = Service(stack.enter_context(store), signer)
        print(daemon.address(listener), flush=True)
        daemon.serve(service, listener)
    return 0


def _database_url(args: argparse.Namespace, stack: ExitStack) -> str:
    from sqlalchemy import URL

    from ...targets.database_choice import open_databases

    name: str = args.db
    if "://" in name:
        return name
    if name in ("postgres", "postgresql"):
        print("This PostgreSQL server and its data end with the service.", file=sys.stderr)
        database = stack.enter_context(stack.enter_context(open_databases(name)).scratch())
        os.environ.update(database.environment)
        return database.url
    if name == "sqlite":
        # Two files, since a database keeps the kind of clock that it was made with.
        name = "deadheat-test.db" if args.test_clock else "deadheat.db"
    return URL.create("sqlite", database=name).render_as_string()
