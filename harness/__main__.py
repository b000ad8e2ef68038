"""`python -m deadheat.harness` is the `deadheat` command."""

from .cli import main

raise SystemExit(main())
