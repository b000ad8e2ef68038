"""The examples' packages, installed once however many test processes ask."""

import fcntl
import hashlib
import os
import subprocess

from paths import ROOT
from programs import need

EXAMPLE = ROOT / "examples" / "typescript"
SQLITE_EXAMPLE = ROOT / "examples" / "sqlite"


def npm(folder, *args):
    need("Node.js")
    # Where better-sqlite3 has to be compiled, optimising it would take most of the time.
    env = {**os.environ, "CFLAGS": "-O0", "CXXFLAGS": "-O0"}
    done = subprocess.run(
        ["npm", *args], cwd=folder, env=env, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def node_modules(example=EXAMPLE):
    need("Node.js")
    installed = example / "node_modules"
    stamp = installed / ".installed-from"
    with (example / "package-lock.json").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        digest = hashlib.sha256(lock.read()).hexdigest()
        if not stamp.exists() or stamp.read_text() != digest:
            npm(example, "ci", "--include=dev", "--prefer-offline", "--no-audit", "--no-fund")
            stamp.write_text(digest)
    return installed
