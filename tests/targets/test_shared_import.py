"""A large target is imported once, unless its actors would then be alike or share something."""

import pytest

STORE = """
import sys
from pathlib import Path
from sqlite3 import connect as open_database

for number in range(100):
    __import__(f"part{{number}}")
with open(Path(__file__).with_name("imports"), "a") as log:
    log.write(".")
{on_import}


class Leases:
    databases = ["sqlite"]

    def __init__(self, url):
        self.db = open_database(url.removeprefix("sqlite:///"), isolation_level=None, timeout=30)

    def setup(self):
        self.db.execute("create table lease (id text, holder text)")

    def claim(self, message, handle):
        if self.db.execute("select 1 from lease where id = ?", [message]).fetchall():
            return False
        self.db.execute("insert into lease values (?, ?)", [message, handle])
        return True
"""


@pytest.fixture
def imports_of(deadheat, tmp_path):
    def run(on_import):
        for number in range(100):
            (tmp_path / f"part{number}.py").touch()
        (tmp_path / "store.py").write_text(STORE.format(on_import=on_import))
        done = deadheat("check", "store.py:Leases", "--engine=explore", "--actors=2", "--json")
        assert done.violated == {"one-winner"}
        return len((tmp_path / "imports").read_text())

    return run


def test_actors_are_forked_from_one_import_and_still_stepped(imports_of):
    # The other import is the one that finds out how large it is.
    assert imports_of("") == 2


@pytest.mark.parametrize(
    "on_import",
    [
        "import uuid; WORKER = uuid.uuid4()",
        "from datetime import datetime; WORKER = datetime.now()",
        "FILE = open(__file__)",
        "import mmap; MEMORY = mmap.mmap(-1, 8)",
        "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()",
    ],
)
def test_each_actor_imports_what_forks_could_not_share(imports_of, on_import):
    assert imports_of(on_import) > 4
