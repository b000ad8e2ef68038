"""Running the command so that whatever it leaves behind can be found."""

import os
import secrets
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
from paths import DEADHEAT


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


class Yard:
    """A temporary folder of its own, and a mark in the environment of every process."""

    def __init__(self, folder):
        self.cwd, self.temp = folder / "work", folder / "tmp"
        self.mark = secrets.token_hex(8)
        self.started = []
        folder.chmod(0o755)
        for each in (self.cwd, self.temp):
            each.mkdir()
            each.chmod(0o777)

    def start(self, *args, command=DEADHEAT, env=(), **options):
        env = {**os.environ, "TMPDIR": str(self.temp), "YARD": self.mark, **dict(env)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(
            [*command, *map(str, args)], cwd=self.cwd, env=env, process_group=0, **pipes, **options
        )
        self.started.append(process)
        return process

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                # PostgreSQL overwrites its environment, but it works in its data folder.
                ours = process.cwd().startswith(str(self.temp))
                if ours or process.environ().get("YARD") == self.mark:
                    found.append(process)
        return found

    def assert_clean(self):
        wait_until(lambda: not self.processes(), 20)
        assert list(self.temp.iterdir()) == []


@contextmanager
def open_yard():
    # Not under pytest's own folder, which the user that PostgreSQL runs as cannot enter.
    folder = Path(tempfile.mkdtemp(prefix="dead héat ", dir="/tmp"))
    yard = Yard(folder)
    try:
        yield yard
    finally:
        for process in yard.started:
            process.kill()
            process.communicate()
        shutil.rmtree(folder, ignore_errors=True)


def databases(url):
    with psycopg.connect(url) as db:
        return {name for (name,) in db.execute("select datname from pg_database")}
