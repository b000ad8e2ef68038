"""The command in a process of its own that starts with the imports done.

Hundreds of tests run it, and importing would be a quarter of their time.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

#: Not `load`, since Locust has to patch some modules before they are imported.
FORKED_COMMANDS = ("check", "race", "replay", "verify")

_CONTEXT = multiprocessing.get_context("forkserver")
# Nothing here may read the environment as it is imported, since each test has its own.
_CONTEXT.set_forkserver_preload(
    [
        "deadheat.harness.cli",
        "deadheat.harness.gate",
        "deadheat.reports.page",
        "deadheat.targets.postgres.source",
        "deadheat.targets.sqlite.source",
        "hypothesis.stateful",
        "rich.console",
        "rich.progress",
        "rich.table",
    ]
)


def run_forked(args, cwd, timeout):
    """As `subprocess.run` with captured text."""
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "stdout"), Path(folder, "stderr")
        process = _CONTEXT.Process(target=_main, args=(args, cwd, dict(os.environ), streams))
        process.start()
        try:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(args, timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, process.exitcode, *map(Path.read_text, streams))


def _main(args, cwd, environment, streams):
    from deadheat.harness.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(streams, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    sys.exit(main(args))
