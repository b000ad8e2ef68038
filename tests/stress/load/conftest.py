"""Starting `deadheat load`, and finding what it leaves behind."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest


@pytest.fixture
def store():
    return lambda name: f"{Path(__file__).with_name('load_stores.py')}:{name}"


@pytest.fixture
def load(deadheat):
    def run(*args):
        return deadheat("load", "--duration", 0.3, "--warmup", 0, *args)

    return run


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return found

    return wait


class Background:
    """Every descendant of what it starts inherits a mark, by which a survivor is found."""

    def __init__(self, folder, temporary):
        self.folder, self.temporary = folder, Path(temporary)
        self.mark = secrets.token_hex(8)
        self.started = []

    def start(self, *args, module="deadheat.harness", **environment):
        marks = {"LOAD_TEST_MARK": self.mark, "TMPDIR": str(self.temporary)}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, args)],
            cwd=self.folder,
            env={**os.environ, **marks, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def await_line(self, process, text):
        lines = []
        for line in process.stderr:
            if text in line:
                return line
            lines.append(line)
        pytest.fail(f"It ended without saying {text!r}:\n{''.join(lines)}")

    def survivors(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("LOAD_TEST_MARK") == self.mark:
                    found.append(process)
        return found


@pytest.fixture
def background(tmp_path):
    with tempfile.TemporaryDirectory() as temporary:
        runner = Background(tmp_path, temporary)
        yield runner
        for process in runner.started:
            process.kill()
            process.communicate()
